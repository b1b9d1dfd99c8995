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
from app.services.titles.text import INSTRUCTION, choose_title
from app.services.tools import rounds
from app.store import jobs, titles, transcript
from app.store.jobs import Job
from app.store.tx import Tx
from app.values.calls import CallOptions, Purpose, Sampling, Stop
from app.values.turns import Turn

_JOB = Purpose.TITLE.value
_OUTPUT_TOKENS = 1024
"""Enough for brief reasoning, and a bound on a model that rambles."""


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
        """Ask the model once. The request keeps the tools, since taking them away would lose the cache."""
        state, prefix = conversation.state, conversation.pinned
        options = CallOptions(Sampling(max_output_tokens=min(_OUTPUT_TOKENS, target.max_output_tokens)))
        messages = [*rounds.closing_messages(state), INSTRUCTION]
        call = await self._core.caller.call(conversation, messages, Purpose.TITLE, options, target=target)
        rows = await self._core.database.read(
            lambda tx: transcript.page(tx, conversation.session.id, 0, state.last_message_number)
        )
        answer = "" if call.reply.calls or call.reply.stop is Stop.REFUSAL else call.reply.text
        prompt = f"{prefix.static}\n{prefix.session}"
        return choose_title(answer, [row.message for row in rows], prompt)
