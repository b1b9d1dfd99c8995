"""Sends, warms, reads, resumes and stops a page's chat. The native services hold the rules about turns."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from app.errors import Conflict, NotFound
from app.services.core import Core
from app.services.page_chats import actions, view
from app.services.page_chats.actions import Sent
from app.services.page_chats.view import Answer, Chat
from app.services.prefix.setup_changes import SetupChange
from app.services.sessions.service import NewSession
from app.services.turns.attachments import Attachments
from app.services.turns.cuts import Consent
from app.services.turns.feeds import Feed
from app.services.turns.request import Idempotency, TurnRequest
from app.services.turns.service import Create
from app.services.warming.service import NextTurn, Warmed, Warmings
from app.store import page_chats, transcript, turns
from app.store.tx import Tx
from app.values.attachments import PATH, attachment_url
from app.values.base import Value, digest
from app.values.messages import Part, Text
from app.values.page_chats import ChatEntry, ChatName, EarlyAnswers, Ending
from app.values.prefix import Choices
from app.values.sessions import Caller

T = TypeVar("T")

_ATTEMPTS = 3
_SETUP_CHANGE = SetupChange(choices=Choices())


class Stream(Value):
    """What a page is sent of one answer: its stored part, and then a turn's events."""

    session_id: str
    answer: Answer | None
    feed: Feed | None
    """None if the page has more to send before a turn can start."""


class PageChats:
    def __init__(self, core: Core, attachments: Attachments, warmings: Warmings) -> None:
        self._core = core
        self._database = core.database
        self._attachments = attachments
        self._warmings = warmings

    async def send(self, caller: Caller, name: ChatName, sent: Sent, files: Sequence[str]) -> Stream:
        """Act on the end of a page's messages. `files` names each file's place in the body."""
        if sent.decisions and caller.browser and not caller.browser.may_approve:
            if sent.asks == "continue":
                caller.browser.require_approver()
            sent = sent.replace(decisions=())  # a new message leaves the waiting calls undecided
        return await _until_found(lambda: self._send(caller, name, sent, files))

    async def warm(self, caller: Caller, name: ChatName, input_tokens: int) -> Warmed:
        """Warm the chat's session, which is made if the chat has not begun."""

        async def warm() -> Warmed:
            if entry := await self._find(name):
                session_id = entry.session_id
            else:
                draft = await self._core.sessions.draft(caller, _new(name).replace(for_warming=True))
                await self._database.write(draft.insert)
                session_id = draft.session.id
            return await self._warmings.warm(caller, session_id, NextTurn(_SETUP_CHANGE, input_tokens))

        return await _until_found(warm)

    async def history(self, name: ChatName) -> tuple[Chat, dict[str, Ending]] | None:
        """Return the whole chat, and how each turn went. During a turn, count the reader for `resume`."""
        if (entry := await self._find(name)) is None:
            await self._core.profiles.default(name.profile, name.tenant)
            return None
        session_id = entry.session_id
        chat, endings = await self._database.read(
            lambda tx: (view.read_all(tx, session_id), page_chats.endings(tx, session_id))
        )
        await self._add_resumes_due(session_id, 1 if chat.unfinished else -entry.resumes_due)
        return chat.with_early(entry.early_answers), endings

    async def resume(self, caller: Caller, name: ChatName) -> list[Stream]:
        """Return the unfinished turns' answers, or the one that has ended since a page read the history."""
        if (entry := await self._find(name)) is None:
            return []
        session_id, is_due = entry.session_id, entry.resumes_due > 0
        chat = await self._database.read(lambda tx: view.read_last_exchange(tx, session_id))
        await self._add_resumes_due(session_id, -1 if is_due else 0)
        return [
            Stream(
                session_id,
                chat.answer_of(turn.id),
                await self._core.turns.follow(caller, session_id, turn.id),
            )
            for turn in chat.unfinished or (chat.turns if is_due else ())
        ]

    async def stop(self, caller: Caller, name: ChatName) -> None:
        if entry := await self._find(name):
            latest = await self._database.read(lambda tx: page_chats.latest_turns(tx, entry.session_id))
            await self._cancel(caller, entry.session_id, list(latest))

    async def _find(self, name: ChatName) -> ChatEntry | None:
        return await self._database.read_by_key(lambda tx: page_chats.find(tx, name))

    async def _open(self, caller: Caller, name: ChatName, sent: Sent) -> tuple[Chat, Create | None]:
        """Read the chat for `sent`. A new one comes with the step that stores it with its first turn."""
        if entry := await self._find(name):
            await self._add_resumes_due(entry.session_id, -entry.resumes_due)
            return await self._database.read(lambda tx: _read(tx, entry.session_id, sent)), None
        draft = await self._core.sessions.draft(caller, _new(name))
        return Chat(draft.session, [], [], None), draft.insert

    async def _add_resumes_due(self, session_id: str, change: int) -> None:
        if change:
            await self._database.write(lambda tx: page_chats.add_resumes_due(tx, session_id, change))

    async def _cancel(self, caller: Caller, session_id: str, turn_ids: Sequence[str]) -> None:
        """Cancel the turns, the last first, so that none starts when the one before it ends."""
        await asyncio.gather(*(self._core.turns.cancel(caller, session_id, each) for each in turn_ids[::-1]))

    async def _send(self, caller: Caller, name: ChatName, sent: Sent, files: Sequence[str]) -> Stream:
        chat, create = await self._open(caller, name, sent)
        core, session_id = self._core, chat.session.id
        action = actions.decide(chat, sent)
        if action.regenerates and chat.unfinished:
            await core.turns.check_rate(caller, session_id)
            # The page has thrown that work away. What it stores as it stops decides what is kept.
            await self._cancel(caller, session_id, [turn.id for turn in chat.unfinished])
            chat = await self._database.read(lambda tx: _read(tx, session_id, sent))
            action = actions.decide(chat, sent)
        if action.follows:
            feed = await core.turns.follow(caller, session_id, action.follows)
            return Stream(session_id, action.answer, feed)
        if action.input is None:
            if answer := action.answer:
                early = EarlyAnswers(answer.turn_id, answer.results, answer.decisions)
                await self._database.write(lambda tx: page_chats.set_early_answers(tx, session_id, early))
            return Stream(session_id, answer, None)

        if action.input.parts and not action.regenerates:
            key = _first_key(session_id, sent)
        else:  # copies of a request that arrive together have read the same turns
            key = digest((session_id, sent.digest, [turn.id for turn in chat.turns]))
        given = action.input
        if files and given.parts:
            given = given.replace(parts=await self._database.read(lambda tx: _in_chat(tx, chat, sent)))
        request = TurnRequest(given, _SETUP_CHANGE, stream=True, idempotency=Idempotency(key, sent.digest))

        async def submit(request: TurnRequest) -> Feed:
            if action.regenerates is None:
                return await core.turns.submit(caller, session_id, request, create)
            consent = Consent(later=sent.discard_later, added=False)
            return await core.regeneration.submit(caller, session_id, action.regenerates, request, consent)

        feed = await self._attachments.admit(
            caller, session_id, request, files if action.input.parts else (), submit
        )
        return Stream(session_id, action.answer, feed)


async def _until_found(act: Callable[[], Awaitable[T]]) -> T:
    """Act on a chat, and again if another request has made it first, or erased it."""
    for _ in range(_ATTEMPTS):
        try:
            return await act()
        except NotFound as missing:
            if missing.code != "session_not_found":
                raise
    raise Conflict("session_busy", "This chat keeps being replaced. Try again.", retry_after=1)


def _new(name: ChatName) -> NewSession:
    return NewSession(name.profile, name.user, chat_id=name.id)


def _first_key(session_id: str, sent: Sent) -> str:
    """Return the idempotency key of the turn that first sends a message."""
    return digest((session_id, sent.question_id))


def _read(tx: Tx, session_id: str, sent: Sent) -> Chat:
    """Read as much of the chat as `sent` concerns, which for a new message is only the last exchange."""
    chat, wanted = view.read_last_exchange(tx, session_id), sent.question_id
    if sent.asks == "continue":
        return chat
    first, _ = turns.by_key(tx, chat.session.tenant, _first_key(session_id, sent)) or (None, None)
    if chat.question(wanted) is None and (first or sent.asks != "send"):
        chat = view.read_back_to(tx, session_id, wanted)
    if (question := chat.question(wanted)) is None:
        is_stale = first is not None and first.outcome.message_range is not None
    else:
        is_stale = sent.asks != "edit" and view.once_said(tx, session_id, question, sent.parts)
    if is_stale:
        raise Conflict("turn_not_in_history", "That message was edited or removed. Load the chat again.")
    return chat


def _in_chat(tx: Tx, chat: Chat, sent: Sent) -> tuple[Part, ...]:
    """Return the message's parts, with each stored file at its present path.

    A regeneration stores its question under a new number, while the page keeps the path that it loaded.
    """
    session_id, question = chat.session.id, chat.question(sent.question_id)
    row = question.row if question else None
    paths = {
        each.digest: attachment_url(session_id, row.id, index, each)
        for index, each in enumerate(row.message.attachments if row else ())
        if row
    }

    def moved(part: Part) -> Part:
        if isinstance(part, Text) or not (path := PATH.fullmatch(part.url)):
            return part
        if path["session"] != session_id:  # even for an API key, whose backend passes on what a page wrote
            raise NotFound("attachment", path[0])
        number, index = int(path["number"]), int(path["index"])
        then = transcript.stretch(tx, session_id, range(number, number + 1), rewound=True)
        files = then[0].message.attachments[index:] if then else ()
        return part.replace(url=paths.get(files[0].digest, part.url)) if files else part

    return tuple(map(moved, sent.parts))
