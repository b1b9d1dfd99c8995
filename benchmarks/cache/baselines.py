"""Two clients that keep their own history and call the provider directly. Both set cache markers."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import httpx
import msgspec

from benchmarks.cache import workload
from benchmarks.cache.provider import Provider
from benchmarks.cache.workload import Edit, Turn

Json = dict[str, Any]
_MARKER = {"cache_control": {"type": "ephemeral"}}


async def replay(events: Iterable[Turn | Edit], *, clock_in_prompt: bool) -> Provider:
    """Either client takes an edit at its next turn. Without the clock, nothing else changes its prefix."""
    provider, edits = Provider(), 0
    histories: dict[int, list[Json]] = defaultdict(list)
    known: dict[int, int] = {}
    prompts = [workload.prompt(count) for count in range(len(workload.EDITS) + 1)]
    transport = httpx.ASGITransport(provider.simulator.app)
    async with httpx.AsyncClient(transport=transport, base_url="http://simulator") as http:
        for event in events:
            if isinstance(event, Edit):
                edits += 1
                continue
            provider.now, provider.calls_tool = event.at, event.uses_tool
            system = [{"type": "text", "text": prompts[edits], **_MARKER}]
            if clock_in_prompt:
                system.append({"type": "text", "text": f"Now: {datetime.fromtimestamp(event.at, UTC):%F %T}"})
            history = histories[event.session]
            said = {"type": "text", "text": workload.text(f"Session {event.session}:", event.tokens)}
            reply = await _ask(http, event.session, system, history, said)
            provider.read_meter(declared=known.get(event.session, edits) != edits)
            known[event.session] = edits
            if event.uses_tool:
                found = workload.text("Found:", workload.RESULT)
                result = {"type": "tool_result", "tool_use_id": reply["id"], "content": found}
                await _ask(http, event.session, system, history, result)
                provider.read_meter()
    return provider


async def _ask(
    http: httpx.AsyncClient, session: int, system: list[Json], history: list[Json], block: Json
) -> Json:
    history.append({"role": "user", "content": [block]})
    body = {
        "model": workload.MODEL,
        "max_tokens": 4096,
        "tools": [workload.TOOL],
        "system": system,
        **_MARKER,
    }
    response = await http.post(
        "/v1/messages",
        content=msgspec.json.encode(body | {"messages": history}),
        headers={"anthropic-version": "2023-06-01", "x-client-request-id": f"{session}.-.turn"},
    )
    content: list[Json] = response.raise_for_status().json()["content"]
    history.append({"role": "assistant", "content": content})
    return content[-1]
