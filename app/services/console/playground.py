"""The console's chat box. It talks only in sessions that it began, never in a user's."""

import hashlib

from app.errors import Conflict
from app.services.core import Core
from app.services.prefix.setup_changes import SetupChange
from app.services.profiles.service import admits
from app.services.sessions.service import NewSession
from app.services.turns.request import NATIVE, Idempotency, TurnRequest
from app.store import blocks, insights
from app.values.base import dumps
from app.values.messages import Text
from app.values.sessions import DEFAULT, Caller, Session, Setup
from app.values.turns import Turn, TurnInput

_METADATA = {"origin": "console"}
_LISTED = 5


def is_playground(session: Session) -> bool:
    return session.tenant == DEFAULT and session.metadata == _METADATA


def turn_request(message: str, instructions: str, nonce: str | None) -> TurnRequest:
    digest = hashlib.sha256(dumps([nonce, message, instructions])).hexdigest()
    return TurnRequest(
        TurnInput((Text(message),)),
        SetupChange(instructions=instructions),
        idempotency=Idempotency(f"console:{digest}", digest) if nonce else None,
        client=NATIVE.replace(approves_calls=False),  # the chat box has no button for that
    )


class Playground:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def profiles(self) -> list[str]:
        return [
            version.profile for version in await self._core.profiles.defaults() if admits(version, DEFAULT)
        ]

    async def recent(self) -> list[Session]:
        return await self._core.database.read(
            lambda tx: insights.sessions_with_metadata(tx, DEFAULT, _METADATA, _LISTED)
        )

    async def begin(self, caller: Caller, profile: str, request: TurnRequest) -> Turn:
        if request.idempotency and (earlier := await self._core.turns.repeated(DEFAULT, request.idempotency)):
            return await earlier.result()
        new = NewSession(profile, setup=Setup(request.setup_change.instructions or ""), metadata=_METADATA)
        return await self.say(caller, await self._core.sessions.create(caller, new), request)

    async def say(self, caller: Caller, session: Session, request: TurnRequest) -> Turn:
        if not is_playground(session):
            raise Conflict("not_a_console_session", "The chat box writes only in sessions that it began.")
        return await (await self._core.turns.submit(caller, session.id, request)).result()

    async def instructions(self, session: Session) -> str:
        setup = await self._core.database.read(lambda tx: blocks.get_setup(tx, session.state.setup))
        return setup.instructions
