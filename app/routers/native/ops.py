"""Probes and metrics. They hold no user's data, and need no key inside the operator's network."""

from ipaddress import ip_address

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from app.errors import Problem
from app.routers.http.deps import ServicesDep
from app.routers.http.routing import bearer

router = APIRouter(tags=["operations"], generate_unique_id_function=lambda route: route.name)

_PASSED_ON = ("forwarded", "x-forwarded-for", "x-real-ip", "origin")
"""The headers which show that a request came through a proxy or from a web page."""


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """Check that the process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(services: ServicesDep) -> dict[str, str]:
    """Check that the database takes a write within two seconds, and the replica is not shutting down."""
    await services.check_ready()
    return {"status": "ready"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request, services: ServicesDep) -> Response:
    """Get Prometheus metrics. Through a proxy, from a web page or a public address, it needs an admin key."""
    if _from_outside(request) and (await services.access.identify(bearer(request))).admin is None:
        raise Problem(403, "admin_only", "From outside the service's network, this route needs an admin key.")
    await services.observe()
    return Response(generate_latest(services.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _from_outside(request: Request) -> bool:
    if any(name in request.headers for name in _PASSED_ON):
        return True
    try:
        return request.client is not None and ip_address(request.client.host).is_global
    except ValueError:  # not a network's peer
        return False
