"""Asks the model for a chat's title in a durable job, which holds no lease and so delays no turn."""

from collections.abc import Callable
from functools import partial

from app.errors import StoreUnavailable
from app.providers.pings import most_output_under
from app.services.conversation import history
from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.model_calls.targets import Target
from app.services.runtime.jobs import MAX_ATTEMPTS
from app.services.titles.text import INSTRUCTION, title_in
from app.services.tools import rounds
from app.store import jobs, titles
from app.store.jobs import Job
from app.store.tx import Tx
from app.values.calls import CallOptions, Purpose, Sampling, Stop
from app.values.messages import Message, Role, ToolResult
from app.values.turns import Turn

_JOB = Purpose.TITLE.value
_FIRST_LIMIT = 512
"""The output tokens of the first try: enough for brief reasoning, and a bound on a model that rambles."""
_NO_TOOLS = rounds.not_run("only the title is wanted now.")


def _can_extend(conversation: Conversation) -> bool:
    """Return whether a request for plain text would begin with the whole of the session's last one."""
    if conversation.prefix is None or conversation.state.will_break:
        return False
    settings = conversation.prefix.settings
    return conversation.wire.for_plain_text(settings) is settings


class Titles:
    def __init__(self, core: Core) -> None:
        self._core = core
        core.hooks.turn_finishing.append(self._after_turn)
        core.jobs.handlers[_JOB] = self._run

    def _after_turn(self, tx: Tx, conversation: Conversation, turn: Turn) -> None:
        session = conversation.session
        if (
            conversation.current_version.config.auto_title
            and conversation.setup.has_frontend
            and session.title is None
            and session.title_state != "settled"  # one that was pending may have been put off meanwhile
            and _can_extend(conversation)
            and titles.mark_pending(tx, session.id)
        ):
            jobs.schedule(tx, session.id, _JOB, self._core.clock())

    async def _run(self, job: Job) -> None:
        give_up = partial(titles.settle, session_id=job.session_id, title=None)
        try:
            # The last attempt asks nothing, so that replicas which die leave no title pending for ever.
            outcome = await self._name(job.session_id) if job.attempts < MAX_ATTEMPTS else give_up
        except StoreUnavailable:
            raise  # the job runs again
        except Exception:
            await self._core.database.write(give_up)
            raise
        await self._core.database.write(outcome)

    async def _name(self, session_id: str) -> Callable[[Tx], None]:
        """Ask for the title, or leave that to a later turn. Returns the write that records the outcome."""
        conversation = await self._core.conversations.peek(session_id)
        target = await self._core.targets.of(conversation)
        if conversation.session.title_state != "pending" or not await self._is_harmless(conversation, target):
            return partial(titles.put_off, session_id=session_id)
        return partial(titles.settle, session_id=session_id, title=await self._ask(conversation, target))

    async def _is_harmless(self, conversation: Conversation, target: Target) -> bool:
        """Return whether the request will read the cache, leave it to the next turn, and run no tool."""
        core = self._core
        if not _can_extend(conversation) or await core.prefixes.shows_erased(conversation):
            return False
        # A user's message makes some models drop the reasoning that the open calls' results will follow.
        if conversation.state.round and history.without_reasoning(conversation) is not conversation:
            return False
        if most_output_under(conversation.pinned.settings, target.traits) is None:
            return False
        return not any(await core.boundaries.cache_outlook(conversation, surely=False))

    async def _ask(self, conversation: Conversation, target: Target) -> str | None:
        """Ask for the title, and once more if the model calls a tool or spends its limit on reasoning."""
        results, most = rounds.closing_messages(conversation.state), target.max_output_tokens
        for limit in (min(_FIRST_LIMIT, most), most):
            options = CallOptions(Sampling(max_output_tokens=limit))
            answer = await self._core.caller.call(
                conversation, [*results, INSTRUCTION], Purpose.TITLE, options, target=target
            )
            reply = answer.reply
            if reply.stop is Stop.REFUSAL:
                break
            if reply.entry is not None and reply.calls:  # taking the tools away would lose the cache
                conversation = conversation.extended([*answer.sent, reply.entry])
                results = [Message(Role.TOOL, tuple(ToolResult(call.id, _NO_TOOLS) for call in reply.calls))]
            elif (title := title_in(reply.text)) or reply.stop is not Stop.LENGTH or limit == most:
                return title
        return None
