"""Admits the files of a native turn: fetches those that it names by path, and refuses unreadable ones."""

import re
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby

from app.errors import InvalidField, NotFound, Problem
from app.services.conversation.text_files import open_all, opened
from app.services.runtime.heavy import off_loop
from app.services.turns.feeds import Feed
from app.services.turns.request import TurnRequest
from app.services.turns.service import Turns
from app.settings import MIB, Settings
from app.store import sessions, transcript
from app.store.database import Database
from app.store.tx import Tx
from app.values.attachments import PATH, Attached
from app.values.messages import Attachment, Message, Part, Role, Text
from app.values.sessions import Caller
from app.values.turns import TurnInput

MAX_DOCUMENT_BYTES = 20 * MIB


class Attachments:
    def __init__(self, database: Database, turns: Turns, settings: Settings) -> None:
        self._database = database
        self._turns = turns
        self._settings = settings

    async def admit(
        self,
        caller: Caller,
        session_id: str | None,
        request: TurnRequest,
        fields: Sequence[str],
        submit: Callable[[TurnRequest], Awaitable[Feed]],
    ) -> Feed:
        """Submit the request once its files are read. `fields` names each file's place in the body."""
        if not fields:
            return await submit(request)
        paths = [found for part in _files(request.input) if (found := PATH.fullmatch(part.url))]
        if paths:
            # A regeneration that has run took the message that it names out of the history.
            if feed := await self._turns.repeated(caller.own_tenant, request.idempotency):
                return feed
            stored = await self._fetch(caller, session_id, paths)
            given = await off_loop(sum(a.size for a in stored.values()), _with_stored, request.input, stored)
            request = request.replace(input=given)
        await open_all(files := _files(request.input))
        for field, part in zip(fields, files, strict=True):
            _check(field, part)
        return await submit(request)

    async def _fetch(
        self, caller: Caller, session_id: str | None, paths: list[re.Match[str]]
    ) -> dict[str, Attached]:
        """Return the stored attachments by path. Together they may be as large as a body could hold."""
        stored: dict[str, Attached] = {}
        room = limit = self._settings.max_body_bytes * 3 // 4

        def message_of(path: re.Match[str]) -> tuple[str, int]:
            return path["session"], int(path["number"])

        for (source, number), named in groupby(sorted(paths, key=message_of), message_of):
            if caller.browser and source != session_id:
                raise NotFound("session", source)
            attachments = await self._database.read(lambda tx: _of_message(tx, caller, source, number))  # noqa: B023
            for path in named:
                index = int(path["index"])
                if index >= len(attachments) or attachments[index].url:
                    raise NotFound("attachment", path[0])
                stored[path[0]] = attachments[index]
                if (room := room - attachments[index].size) < 0:
                    detail = f"The attachments that are named by path pass the limit of {limit:,} bytes."
                    raise Problem(413, "body_too_large", detail)
        return stored


def _of_message(tx: Tx, caller: Caller, session_id: str, number: int) -> tuple[Attached, ...]:
    sessions.get(tx, session_id, caller.tenant)
    message = transcript.whole(tx, session_id, number)
    return message.attachments if message else ()


def _files(given: TurnInput) -> list[Attachment]:
    return Message(Role.USER, (*given.parts, *given.results)).attachments


def _with_stored(given: TurnInput, stored: dict[str, Attached]) -> TurnInput:
    def inline(part: Part) -> Part:
        if isinstance(part, Text) or (attached := stored.get(part.url)) is None:
            return part
        return attached.replace(name=part.name or attached.name).part()

    results = (
        each if isinstance(each.content, str) else each.replace(content=tuple(map(inline, each.content)))
        for each in given.results
    )
    return given.replace(parts=tuple(map(inline, given.parts)), results=tuple(results))


def _check(field: str, part: Attachment) -> None:
    file = opened(part)
    fault, attached = file.fault, file.attached
    if attached.type == "document" and attached.size > MAX_DOCUMENT_BYTES:
        fault = f"holds {attached.size:,} bytes, and a document has 1 to {MAX_DOCUMENT_BYTES:,}"
    if fault:
        message = f'the file "{attached.name}" {fault}' if attached.name else f"the file {fault}"
        raise InvalidField(field, message)
