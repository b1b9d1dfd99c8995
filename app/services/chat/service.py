"""Handles a Chat Completions request, from its messages to the start of its answer."""

import logging
import re
from functools import partial

from app.errors import Conflict, Invalid, NotFound, Problem
from app.services.chat import fields
from app.services.chat.digests import Chain, ChainCache
from app.services.chat.history import with_empty_replies, with_inline_system_last
from app.services.chat.request import ChatRequest
from app.services.chat.submission import Submission
from app.services.conversation import text_files
from app.services.core import Core
from app.services.profiles.service import admits
from app.services.runtime.heavy import off_loop
from app.services.turns.feeds import Feed
from app.store import chats, history_index
from app.values.base import Value
from app.values.events import ReasoningDelta, TextDelta, ToolDelta, TurnFinished
from app.values.sessions import Caller, Session
from app.values.turns import Status, Turn

logger = logging.getLogger(__name__)

_OUR_ID = re.compile(r"ses_[0-9a-v]{20}")
_IMPORTED_ID = re.compile(r"ses_[0-9a-z]{20,40}")
_FIELD_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
MAX_NAMED_FIELDS = 32
_MESSAGE_WORK = 32
"""A message's digest takes as long as this many bytes of text, however short the message is."""


class Answer(Value):
    feed: Feed
    session_id: str | None
    """None if the request failed, and left no session."""
    problem: Problem | None = None
    """Set if the turn failed early enough to be reported as an HTTP error."""
    dropped: tuple[str, ...] = ()
    """The names of the fields that the provider did not get."""


def problem_of(turn: Turn) -> Problem | None:
    """Return the error with which `/v1` reports a failed or cancelled turn, or None for any other."""
    if turn.status is Status.CANCELLED:
        return Conflict("turn_cancelled", "This turn was cancelled before it finished.")
    return turn.error.problem(turn.id) if turn.error else None


class ChatCompletions:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._dropped = core.metrics.counter(
            "chat_fields_dropped", "Fields of chat requests that the provider did not get.", "field"
        )

    async def models(self, caller: Caller) -> list[str]:
        versions = await self._core.profiles.defaults()
        return [v.profile for v in versions if caller.tenant is None or admits(v, caller.tenant)]

    async def complete(self, caller: Caller, request: ChatRequest) -> Answer:
        """Run the turn, and return when it ends. A stream returns at its first output, or after a wait."""
        text_files.check_parts(request.new_messages, self._core.settings.max_parts)
        text_files.check_files(request.file_count, self._core.settings.max_parts, "messages")
        lineage = ""
        if session := await self._named_session(caller, request):
            caller, lineage = caller.replace(tenant=session.tenant), session.lineage
            request = request.replace(user=session.user, named=session.id, by_id=True)
        if request.idempotency and (
            feed := await self._core.turns.repeated(caller.own_tenant, request.idempotency)
        ):
            if feed.turn.status is Status.FAILED:
                raise _key_spent(feed.turn)
            return Answer(feed, feed.turn.session_id, await _failure(feed, stream=request.stream))

        request, chain = await self._with_digests(caller, request)
        refused: set[str] = set()
        while True:
            submission = Submission(self._core, caller, request, chain, lineage)
            feed = await submission.start()
            problem = await _failure(feed, stream=request.stream)
            failed = problem is not None and feed.turn.status is Status.FAILED
            erased = failed and await submission.erase_new_session()
            # A field that only shapes the reply is not worth an error, where a host turns out not to know it.
            if not (problem and (suspects := fields.to_try_without(feed.turn, submission.optional))):
                break
            refused |= suspects
            request = request.replace(fields={k: v for k, v in request.fields.items() if k not in suspects})
        if submission.absorbs:
            self._core.metrics.absorbed.labels(session.profile if session else request.profile).inc()
        dropped = self._report_dropped(submission.dropped | (set() if problem else refused))
        return Answer(feed, None if erased else feed.turn.session_id, problem, dropped)

    async def _named_session(self, caller: Caller, request: ChatRequest) -> Session | None:
        """Return the session whose id the request gives, or None for a name, which may begin like an id."""
        if request.named is None or not _IMPORTED_ID.fullmatch(request.named):
            return None
        try:
            session = await self._core.sessions.get(caller, request.named)
        except NotFound:
            if not _OUR_ID.fullmatch(request.named):
                return None
            # Retention can take a chat's first session, whose id still names the chat.
            read = partial(chats.session_ids, chat=request.named, tenant=caller.tenant, limit=1)
            if not (newest := await self._core.database.read(read)):
                raise
            return await self._named_session(caller, request.replace(named=newest[0]))
        if request.user not in (None, session.user) and session.user is not None:
            raise NotFound("session", session.id)
        if request.profile != session.profile:
            detail = f"This session's profile is {session.profile!r}. Send that as `model`, or no id."
            raise Conflict("wrong_profile", detail)
        session.require_native()
        return session

    async def _with_digests(self, caller: Caller, request: ChatRequest) -> tuple[ChatRequest, Chain]:
        """Put the request's messages in their usual form, and compute their digests."""
        scope = (caller.own_tenant, request.user, request.profile, request.chat_name)
        messages, cache = with_inline_system_last(request.messages), request.chain_cache or ChainCache()
        work = _MESSAGE_WORK * len(messages)
        chain = await off_loop(work, cache.chain, scope, messages)
        # An empty reply counts only if a model gave it. Clients drop those, and add one for a failure.
        if possible := chain.empty_replies | chain.dropped_reply:
            known = await self._core.database.read(lambda tx: history_index.known_digests(tx, list(possible)))
            messages = with_inline_system_last(with_empty_replies(messages, {possible[d] for d in known}))
            if messages != chain.messages:
                chain = await off_loop(work, cache.chain, scope, messages)
        return request.replace(messages=messages), chain

    def _report_dropped(self, dropped: set[str]) -> tuple[str, ...]:
        """Count the dropped fields, and return as many names as a header can hold, restricted ones first."""
        restricted, others = sorted(dropped & fields.RESTRICTED), sorted(dropped - fields.RESTRICTED)
        for name in restricted:
            self._dropped.labels(name).inc()
            logger.warning(
                "the field %s was dropped, since the profile's client_fields does not list it", name
            )
        if others:
            self._dropped.labels("other").inc(len(others))
        names = (*restricted, *others)[:MAX_NAMED_FIELDS]
        return tuple(name if _FIELD_NAME.fullmatch(name) else "?" for name in names)


async def _failure(feed: Feed, *, stream: bool) -> Problem | None:
    """Wait for the turn's failure, if any. A stream waits a while too, as clients retry only HTTP errors."""
    if not stream:
        return problem_of(await feed.result())
    after = 0
    while batch := await feed.read(after):
        after = batch[-1][0]
        for _, event in batch:
            if isinstance(event, TextDelta | ReasoningDelta | ToolDelta):
                return None
            if isinstance(event, TurnFinished):
                return problem_of(event.turn)
    return None


def _key_spent(turn: Turn) -> Problem:
    cause = turn.error.detail if turn.error else ""
    detail = (
        "The request with this Idempotency-Key failed after the profile's tools had run, so that key "
        f"is spent. Under a new key, it goes on from their results. It failed with: {cause}"
    )
    return Invalid("idempotency_key_spent", detail, turn_id=turn.id)
