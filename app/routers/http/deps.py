"""The parameters and dependencies that routes share."""

from typing import Annotated, Literal

from fastapi import Depends, Header, Path, Query, Request

from app.errors import Invalid, Problem
from app.schemas.common import MAX_NAME_LENGTH, PRINTABLE
from app.services.container import Services
from app.values.sessions import Caller

Id = Annotated[str, Path(pattern=PRINTABLE)]
UserName = Annotated[str, Path(max_length=MAX_NAME_LENGTH, pattern=PRINTABLE)]
Filter = Annotated[str | None, Query(max_length=MAX_NAME_LENGTH, pattern=PRINTABLE)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[
    str | None, Query(max_length=256, pattern=PRINTABLE, description="The last page's `next_cursor`.")
]
Order = Annotated[Literal["asc", "desc"], Query(description="`desc` is newest first.")]
IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]
PAGE = 100
"""The default `limit`."""


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


ServicesDep = Annotated[Services, Depends(_services)]
CallerDep = Annotated[Caller, Depends(_caller)]


async def require_admin(caller: CallerDep) -> Caller:
    if caller.admin is None:
        raise Problem(403, "admin_only", "This route needs an admin key.")
    return caller


AdminDep = Annotated[Caller, Depends(require_admin)]


def numeric(cursor: str | None) -> int | None:
    """Parse the cursor of a list whose cursors are numbers."""
    if cursor is None:
        return None
    if not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 19):
        raise Invalid("invalid_request", "cursor: this is no next_cursor of this list.")
    return int(cursor)
