"""The console's chat box. It talks only in sessions that it began, never in a user's."""

import hashlib

from app.errors import Conflict
from app.services.core import Core
from app.services.prefix.setup_changes import SetupChange
from app.services.profiles.service import admits
from app.services.sessions.service import NewSession
from app.services.turns.request import NATIVE, Idempotency, TurnRequest
from app.services.warming.service import NextTurn, Warmings
from app.store import blocks, insights, sessions
from app.values.base import digest, dumps
from app.values.messages import Text, text_tokens
from app.values.sessions import DEFAULT, Caller, Session, Setup
from app.values.turns import Turn, TurnInput

_METADATA = {"origin": "console"}
_LISTED = 5


def is_playground(session: Session) -> bool:
    return session.tenant == DEFAULT and session.metadata == _METADATA


def turn_request(message: str, instructions: str, nonce: str | None) -> TurnRequest:
    sent = hashlib.sha256(dumps([nonce, message, instructions])).hexdigest()
    return TurnRequest(
        TurnInput((Text(message),)),
        SetupChange(instructions=instructions),
        idempotency=Idempotency(f"console:{sent}", sent) if nonce else None,
        client=NATIVE.replace(approves_calls=False),  # the chat box has no button for that
    )


def next_turn(draft: str, instructions: str) -> NextTurn:
    return NextTurn(SetupChange(instructions=instructions), text_tokens(draft))


def _new(profile: str, change: SetupChange) -> NewSession:
    return NewSession(profile, setup=Setup(change.instructions or ""), metadata=_METADATA)


def _warming_key(nonce: str | None, change: SetupChange) -> str:
    """Name the session that a form has warmed. Other instructions get another, and so cause no break."""
    return f"console:{digest((nonce, change.instructions))[:16]}"


def _require_playground(session: Session) -> None:
    if not is_playground(session):
        raise Conflict("not_a_console_session", "The chat box writes only in sessions that it began.")


class Playground:
    def __init__(self, core: Core, warmings: Warmings) -> None:
        self._core = core
        self._warmings = warmings

    async def profiles(self) -> list[str]:
        return [
            version.profile for version in await self._core.profiles.defaults() if admits(version, DEFAULT)
        ]

    async def recent(self) -> list[Session]:
        return await self._core.database.read(
            lambda tx: insights.sessions_with_metadata(tx, DEFAULT, _METADATA, _LISTED)
        )

    async def begin(self, caller: Caller, profile: str, nonce: str | None, request: TurnRequest) -> Turn:
        if request.idempotency and (earlier := await self._core.turns.repeated(DEFAULT, request.idempotency)):
            return await earlier.result()
        key = _warming_key(nonce, request.setup_change)
        session = await self._core.database.read(lambda tx: sessions.by_key(tx, DEFAULT, profile, key))
        if session is None or session.state.length:
            session = await self._core.sessions.create(caller, _new(profile, request.setup_change))
        return await self.say(caller, session, request)

    async def say(self, caller: Caller, session: Session, request: TurnRequest) -> Turn:
        _require_playground(session)
        return await (await self._core.turns.submit(caller, session.id, request)).result()

    async def warm_new(self, caller: Caller, profile: str, nonce: str | None, coming: NextTurn) -> None:
        """Warm the session that `begin` will take for this form."""
        new = _new(profile, coming.setup_change).replace(key=_warming_key(nonce, coming.setup_change))
        await self._warmings.warm_key(caller, new, coming)

    async def warm(self, caller: Caller, session: Session, coming: NextTurn) -> None:
        _require_playground(session)
        await self._warmings.warm(caller, session.id, coming)

    async def instructions(self, session: Session) -> str:
        setup = await self._core.database.read(lambda tx: blocks.get_setup(tx, session.state.setup))
        return setup.instructions
