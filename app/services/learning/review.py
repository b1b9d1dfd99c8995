"""The review: a fork of a conversation that saves what is worth keeping.

It works on an immutable copy and holds no lease, and a conversation cannot be saved without one.
That is why it cannot compact, refresh, reload tools, write to the log or hold up a turn.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress

from app.errors import Conflict, NotFound
from app.services import prompt
from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.learning import digest
from app.services.learning.authors import MEMORY, JobLost, Reviewer
from app.services.learning.instruction import instruction
from app.services.learning.snapshot import Snapshot, shown_in
from app.services.learning.tools import LearningTool
from app.services.model_calls.targets import Target
from app.services.profiles.service import check_tenant
from app.services.tools import rounds
from app.services.tools.toolsets import enabled
from app.store import jobs, learning_erasures, sessions, transcript
from app.store.jobs import Job
from app.store.tx import Tx
from app.values.base import Value, loads
from app.values.calls import CallOptions, Purpose, Reply
from app.values.learning import Owner
from app.values.messages import SKILL_VIEW, Message, Role, Text, Tool, ToolCall, ToolResult
from app.values.profile import BUILT_IN_TOOLSETS, ReviewConfig
from app.values.sessions import Caller
from app.values.turns import Status, Turn

logger = logging.getLogger(__name__)

KIND = "review"
_FORBIDDEN = rounds.not_run("a review may use only the memory and skill tools.")


class _Fork(Value):
    conversation: Conversation
    target: Target
    options: CallOptions
    messages: list[Message]
    """The messages that its next request adds."""


class Reviews:
    def __init__(self, core: Core, tools: Mapping[str, LearningTool]) -> None:
        self._core = core
        self._tools = tools

    def schedule_if_due(self, tx: Tx, conversation: Conversation, turn: Turn) -> None:
        review = conversation.current_version.config.review
        if (
            review is not None
            and turn.status is Status.COMPLETED
            and conversation.state.turns % review.every_turns == 0
            and self._usable(conversation)
        ):
            jobs.schedule(tx, turn.session_id, KIND, self._core.clock())

    async def request(self, caller: Caller, session_id: str) -> str:
        """Start a review of the session in the background, and return the job's id."""
        core = self._core
        self._check(await core.conversations.peek(session_id, caller.tenant))

        def schedule(tx: Tx) -> str:
            if sessions.lock(tx, session_id) is None:
                raise NotFound("session", session_id)
            return jobs.schedule(tx, session_id, KIND, core.clock())

        job_id = await core.database.write(schedule)
        await core.jobs.start_due()
        return job_id

    async def run(self, job: Job) -> None:
        core = self._core
        # In this order: a turn that wrote before the snapshot is in the copy, and a later one wins.
        stored = await core.database.read(
            lambda tx: Snapshot.read(tx, Owner.of(sessions.get(tx, job.session_id, None)))
        )
        parent = await core.conversations.peek(job.session_id)
        self._check(parent)
        parent = await core.prefixes.without_erased(parent)

        review = parent.current_version.config.review or ReviewConfig()
        revisions = {found.skill.name: found.revision for found in stored.skills}
        revisions[MEMORY] = stored.memory.revision
        reviewer = Reviewer(job, revisions, review.notifications, core.settings.lease_seconds, core.clock)
        with suppress(JobLost):
            fork = await self._fork(parent, review, stored)
            await self._converse(fork, review.max_steps, reviewer, stored.latest_erasure)

    def _check(self, conversation: Conversation) -> None:
        check_tenant(conversation.current_version, conversation.session.tenant)
        if conversation.prefix is None or not conversation.log:
            raise Conflict("nothing_to_review", "This session has no history yet. Send it a turn first.")
        if not self._usable(conversation):
            raise Conflict(
                "review_unavailable",
                "A review needs the memory or skills toolset among the session's tools. "
                "Add one to the profile's toolsets, then reload the session's tools.",
            )

    def _usable(self, conversation: Conversation) -> dict[str, Tool]:
        """The pinned tools that a review may call, by name. Empty if none of them can save anything."""
        writers = set(enabled(conversation)).intersection(BUILT_IN_TOOLSETS)
        pinned = conversation.pinned.pin.tools
        if not any(tool.source in writers for tool in pinned):
            return {}
        return {tool.name: tool for tool in pinned if tool.source in (*writers, SKILL_VIEW)}

    async def _fork(self, parent: Conversation, review: ReviewConfig, stored: Snapshot) -> _Fork:
        core, tools = self._core, list(self._usable(parent).values())
        names, sections = {tool.source: tool.name for tool in tools}, stored.sections(parent)
        target = await core.targets.of(parent)
        if not digest.runs_elsewhere(review, parent, target):
            asked = instruction(names, None if shown_in(parent.pinned, sections) else sections)
            messages = [*rounds.closing_messages(parent.state), Message.of(Role.USER, asked)]
            choices = parent.setup.choices
            if choices.tool_choice not in (None, "auto"):  # the model could not call a tool that saves
                parent = core.prefixes.with_choices(parent, choices.replace(tool_choice=None))
            return _Fork(parent, target, CallOptions(), messages)

        blank, target = await digest.blank_fork(core.targets, review, parent, tools)
        last = parent.state.last_message_number
        lines = await core.database.read(
            lambda tx: transcript.page(tx, parent.session.id, last - digest.MAX_MESSAGES, digest.MAX_MESSAGES)
        )
        text = digest.digest([line.message for line in lines if line.number <= last], target)
        message = Message(Role.USER, (Text(text), Text(instruction(names, sections))))
        return _Fork(blank, target, CallOptions(markers=False), [message])

    async def _converse(self, fork: _Fork, most_steps: int, reviewer: Reviewer, erasure: str | None) -> None:
        """Run the review's steps. An erasure after `erasure` ends it, since it holds the erased text."""
        caller, conversation, messages = self._core.caller, fork.conversation, fork.messages
        owner = Owner.of(conversation.session)
        for step in range(1, most_steps + 1):
            if await self._core.database.read(lambda tx: learning_erasures.latest(tx, owner)) != erasure:
                logger.info("review of session %s was ended by an erasure", reviewer.session_id)
                return
            answer = await caller.call(
                conversation, messages, Purpose.REVIEW, fork.options, target=fork.target
            )
            reply = answer.reply
            if reply.entry is None or not reply.calls:
                logger.info("review of session %s ended at step %d", reviewer.session_id, step)
                return
            results = [await self._dispatch(conversation, reply, call, reviewer) for call in reply.calls]
            messages = [Message(Role.TOOL, tuple(results))]
            conversation = _with_marker_at_end(conversation.extended(answer.sent)).extended([reply.entry])
        logger.info("review of session %s reached its limit of %d steps", reviewer.session_id, most_steps)

    async def _dispatch(
        self, conversation: Conversation, reply: Reply, call: ToolCall, reviewer: Reviewer
    ) -> ToolResult:
        """Run a call if a review may use its tool. The request lists all tools, to keep the cache."""
        tool = self._usable(conversation).get(call.name)
        if tool is None:
            text, is_error = _FORBIDDEN, True
        elif call.id in reply.malformed:
            text, is_error = rounds.not_run(reply.malformed[call.id]), True
        else:
            arguments = loads(call.arguments or "{}")
            text, is_error = await self._tools[tool.source].answer(conversation, arguments, reviewer)
        if is_error:
            name = tool.name if tool else "a forbidden tool"
            logger.info("review of session %s: refused a call of %s", reviewer.session_id, name)
        text = rounds.capped(text, conversation.current_version.config.max_result_chars)
        return ToolResult(call.id, prompt.escape_service_tags(text), is_error)


def _with_marker_at_end(conversation: Conversation) -> Conversation:
    """Have the next request put a cache marker at this one's end.

    A provider looks back only so far from a marker, and a round of many tool calls would exceed that.
    """
    state = conversation.state
    if state.baseline is None:
        return conversation
    return conversation.with_state(
        baseline=state.baseline.replace(generation=state.generation, length=state.length)
    )
