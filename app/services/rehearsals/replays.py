"""Has a version answer a recorded turn, with the recorded results in place of its tools."""

from app.errors import NotFound, Problem, StoreUnavailable
from app.providers import Failure, ProviderError
from app.services import prompt
from app.services.conversation.conversations import Conversation
from app.services.conversation.hooks import Hooks
from app.services.core import Core
from app.services.learning.snapshot import still_enabled
from app.services.model_calls.result import CallResult
from app.services.prefix import instructions
from app.services.prefix.boundary import BoundaryResult
from app.services.prefix.builder import Prefixes
from app.services.prefix.compaction import check_fits
from app.services.rehearsals import findings
from app.services.rehearsals.calls import Calls
from app.services.rehearsals.recordings import Recording, Skipped
from app.services.runtime.heavy import off_loop
from app.services.tools.pin import DISCOVERY_SECONDS, current_tools, with_skill_view
from app.services.tools.rounds import capped, pinned_tools
from app.services.tools.toolsets import ToolUse
from app.services.turns import endings
from app.services.turns.prepared_input import PreparedInput, with_update
from app.store.rehearsals import Tried
from app.values.base import loads
from app.values.calls import Purpose, Stop
from app.values.diff import shared_length
from app.values.json_access import member
from app.values.messages import SKILL_VIEW, Entry, Tool, ToolResult
from app.values.rehearsals import PairOut
from app.values.sessions import OpenCall


class Replays:
    def __init__(self, core: Core, calls: Calls, tried: Tried) -> None:
        self._core = core
        self._calls = calls
        self._tried = tried
        self._last_sent: tuple[Entry, ...] = ()

    async def pair(self, recording: Recording) -> PairOut:
        """Return the old and the new answer. Whatever would have failed a real turn fails the new one."""
        made: list[CallResult] = []
        try:
            await self._answer(recording, made)
        except (NotFound, StoreUnavailable):
            raise
        except Problem as problem:
            too_long = isinstance(problem, ProviderError) and problem.failure is Failure.OVERFLOW
            if too_long and recording.before.log:
                raise Skipped("Its history would have to be compacted first.") from None
            return findings.pair(recording.answered, made, problem)
        return findings.pair(recording.answered, made, None)

    async def _answer(self, recording: Recording, made: list[CallResult]) -> None:
        """Call the model until it answers or parts from the recording. Each call is added to `made`."""
        conversation, forced = recording.before, recording.unlogged.forced_choice
        choices = conversation.setup.choices
        if forced:
            setup = conversation.setup.replace(choices=choices.replace(tool_choice=forced))
            conversation = conversation.replace(setup=setup)
        conversation = await self._on_version(conversation)
        prepared = await self._input(recording, conversation)
        target = await self._core.targets.of(conversation)
        check_fits(conversation, target, 0)
        for _ in range(conversation.current_version.config.max_steps):
            messages = await off_loop(
                prepared.work, prepared.messages, conversation, system_messages=target.traits.system_messages
            )
            marked = self._with_cache_marker(conversation)
            made.append(
                call := await self._calls.send(recording, marked, messages, Purpose.REHEARSAL, target)
            )
            self._last_sent = conversation.log + call.sent
            results = findings.recorded_round(recording.answered, [each.reply for each in made])
            if not (results or (call.reply.stop is Stop.PAUSED and not call.reply.calls)):
                return
            entries = endings.exchange(
                conversation.wire, call.sent + call.hidden, call.reply, goes_on=True, withholds=False
            )
            results = tuple([await self._with_own_skill(recording, conversation, each) for each in results])
            conversation, prepared = conversation.extended(entries).with_state(round=results), PreparedInput()
            conversation = self._core.prefixes.with_choices(conversation, choices)  # a forced call is made

    async def _with_own_skill(self, recording: Recording, moved: Conversation, done: OpenCall) -> OpenCall:
        """Answer a call that loads one of the profile's skills with the version's text, and not the old.

        That text is part of the version, so reading it runs nothing. Any other call keeps its result.
        """
        call, tool = done.call, pinned_tools(moved).get(done.call.name)
        if tool is None or tool.source != SKILL_VIEW:
            return done
        try:
            arguments = loads(call.arguments)
        except ValueError:
            return done
        skills = (*recording.before.pinned_version.skills, *self._tried.version.skills)
        if member(arguments, "name") not in [skill.name for skill in skills]:
            return done
        use = ToolUse(moved, recording.answered.turn.id, call.name, arguments)
        text, is_error = await self._core.toolsets.always_on[SKILL_VIEW].call(use)
        assert isinstance(text, str)
        text = capped(text, moved.current_version.config.max_result_chars)
        return done.replace(result=ToolResult(call.id, text, is_error=is_error))

    async def _on_version(self, old: Conversation) -> Conversation:
        """Move the conversation to the version as a refresh would, but with the memory that it had then."""
        moved = old.replace(pinned_version=self._tried.version, current_version=self._tried.settings)
        moved = self._core.boundaries.with_served_model(moved.with_state(applied_epoch=old.state.epoch + 1))
        shown = prompt.sections_in(old.pinned.session.removeprefix(old.setup.instructions.strip()))

        async def as_they_were(conversation: Conversation) -> list[prompt.Section]:
            return still_enabled(conversation, shown)

        prefixes = Prefixes(self._core.targets, Hooks(sections=[as_they_were]))
        tools = await self._tools(old, moved)
        return await prefixes.rebuild(instructions.taken(moved), tools, refreshed=True, on_fallback=False)

    async def _tools(self, old: Conversation, moved: Conversation) -> tuple[Tool, ...]:
        """Keep the tools that the turn had, unless the version has other sources of tools."""
        then, now = old.pinned_version.config, moved.current_version.config
        if (then.toolsets, then.mcp, then.client_tools) == (now.toolsets, now.mcp, now.client_tools):
            return await with_skill_view(self._core.toolsets, moved, old.tools)
        return await current_tools(self._core.toolsets, moved, DISCOVERY_SECONDS)

    async def _input(self, recording: Recording, moved: Conversation) -> PreparedInput:
        """Return the input with the version's clock, and with a note if earlier ones must be superseded."""
        prepared, at = recording.prepared, recording.answered.turn.created_at
        then, now = (prompt.clock_facts(c.pinned_version.config, at) for c in (recording.before, moved))
        if prepared.input.parts and then != now:
            prepared = prepared.replace(block=prompt.with_clock(prepared.block, now))
        prepared = prepared.replace(has_trailing_system=bool(recording.unlogged.trailing_system))
        return await with_update(prepared, BoundaryResult(moved), self._core.profiles)

    def _with_cache_marker(self, conversation: Conversation) -> Conversation:
        """Have a cache marker put where the rehearsal's last request ended, if this one goes on from it."""
        shared = shared_length(self._last_sent, conversation.log)
        # The baseline stays for the size that the provider counted, which a reservation builds on.
        baseline = conversation.state.baseline and conversation.state.baseline.replace(generation=-1)
        return conversation.with_state(baseline=baseline, cached_length=shared)
