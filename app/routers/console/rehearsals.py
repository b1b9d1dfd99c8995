"""A rehearsal's page, with each old reply beside the new one."""

from typing import Literal

from fastapi import Request, Response

from app.routers.console.pages import page_router, render
from app.routers.http.deps import Id, ServicesDep

router = page_router()


@router.get("/console/rehearsals/{rehearsal_id}")
async def rehearsal(
    request: Request,
    services: ServicesDep,
    rehearsal_id: Id,
    only: Literal["", "failed", "tools", "worse", "better"] = "",
) -> Response:
    found = await services.rehearsals.get(rehearsal_id)
    judged = [(pair, pair.judgement.verdict) for pair in found.data if pair.judgement]
    kinds = {
        "": ("All", found.data),
        "failed": ("Failed or refused", [p for p in found.data if p.after.error or p.after.refused]),
        "tools": ("Other tool calls", [pair for pair in found.data if pair.tool_calls_changed]),
        "worse": ("Judged worse", [pair for pair, verdict in judged if verdict == "before"]),
        "better": ("Judged better", [pair for pair, verdict in judged if verdict == "after"]),
    }
    return render(request, "rehearsal.html", rehearsal=found, kinds=kinds, only=only)
