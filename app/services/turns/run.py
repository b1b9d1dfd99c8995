"""Runs one turn, from its claim to its answer."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from app.errors import Problem
from app.providers import ProviderError
from app.services.conversation.conversations import Conversation
from app.services.model_calls.result import CallResult
from app.services.prefix.compaction import check_fits
from app.services.prefix.plan import BoundaryKind
from app.services.runtime.heavy import off_loop
from app.services.runtime.leases import Cancelled, Lease
from app.services.tools import approvals, rounds
from app.services.tools.running import RunningCalls
from app.services.turns import checks, options, refusals
from app.services.turns.endings import MAX_FAILED_ROUNDS, none_can_run
from app.services.turns.feeds import LiveFeed
from app.services.turns.output import StepOutput
from app.services.turns.overflow import InputTooLarge
from app.services.turns.prepared_input import PreparedInput, incoming_tokens, prepare_input
from app.services.turns.progress import Progress, after_reply, reply_number, with_held, with_round
from app.services.turns.recovery import Recovery
from app.services.turns.replay import announced, events_of
from app.services.turns.request import Rewrite, TurnRequest
from app.services.turns.steps import Steps
from app.services.turns.stopwatch import Stopwatch
from app.store.session_queue import SessionSnapshot
from app.values.calls import CallOptions, Delta, Purpose
from app.values.events import StepStarted
from app.values.messages import ToolCall
from app.values.sessions import OpenCall, message_id
from app.values.turns import Status, Turn, Unlogged


class TurnRun:
    def __init__(
        self, steps: Steps, lease: Lease, request: TurnRequest, feed: LiveFeed, stopwatch: Stopwatch
    ) -> None:
        self._steps = steps
        self._lease = lease
        self._request = request
        self._feed = feed
        self._stopwatch = stopwatch
        self._rewrite: Rewrite | None = None
        self._used_ids: frozenset[str] = frozenset()
        self._failed_rounds = 0
        self._was_refused = False
        """Whether the step's first error was a refusal, and no outage. Only an outage moves to a fallback."""
        self._announced = 0
        """The highest message number that a stream has been given."""
        self.turn = feed.turn.replace(status=Status.RUNNING)
        """The turn as it was last committed."""

    async def run(self, claim: SessionSnapshot, accepted: Callable[[], None]) -> Turn:
        """Run the turn, whose claim (step 1) gave it the lease. `accepted` is called once it is valid."""
        loaded = await self.check(claim)  # 2. Load
        accepted()
        try:
            prepared = await self._cross_boundary()  # 3. Boundary
            if self._request.input.approvals:
                await self._run_approved()
            steps_left = self._conversation.current_version.config.max_steps
            while not self.turn.status.finished:
                steps_left -= 1
                await self._step(prepared, last_step=steps_left == 0)
                if not self.turn.status.finished:
                    await self._run_tools()
                prepared = PreparedInput()
        except Exception as error:
            await self._take_back(loaded, error)
            if isinstance(error, ProviderError) and self._request.client.has_native_fields:
                raise refusals.explained(error, self._request) from None
            raise
        return self.turn

    async def check(self, claim: SessionSnapshot) -> Conversation:
        """Load and return the conversation, or raise if it cannot take this turn. This stores nothing."""
        self._conversation = stored = await self._steps.conversations.load(claim)
        request, targets = self._request, self._steps.targets
        if request.callbacks.guard is not None:
            request.callbacks.guard(stored)
        checks.check_session(stored, request.setup_change.model, targets)
        if request.callbacks.rewrite is not None:
            self._rewrite = rewrite = await request.callbacks.rewrite(stored)
            if rewrite.conversation is not stored:
                self._conversation = rewrite.conversation.replace(replaces=stored)
            if rewrite.input is not None:
                request = request.replace(input=rewrite.input)
                self._request = request = request.with_extra(earlier=rewrite.earlier)
        checks.check_input(self._conversation, request, targets)
        if request.stream and request.client.is_frontend:
            await self._steps.authoriser.check_unspent(
                stored.current_version, stored.session, self._steps.clock()
            )
        if request.client.approves_calls and approvals.may_be_stale(self._conversation):
            self._used_ids = await self._steps.turn_records.approval_ids(stored.session.id)
        return stored

    async def _cross_boundary(self) -> PreparedInput:
        steps, request = self._steps, self._request
        incoming = await incoming_tokens(request)
        boundary_kind = BoundaryKind.TURN if request.input.parts else BoundaryKind.TOOL_ROUND
        change = request.setup_change.replace(has_frontend=request.client.is_frontend)
        boundary = await steps.boundaries.before_turn(
            self._lease, self._conversation, change, incoming, boundary_kind
        )
        self._conversation = boundary.conversation
        self._conversation = crossed = await steps.fallbacks.at_boundary(
            self._lease, self._conversation, boundary_kind
        )
        state = crossed.state
        version = state.noted_version if state.noted_epoch > state.applied_epoch else state.version
        self.turn = self.turn.replace(version=version, newest_epoch=crossed.newest_epoch)
        if request.options:
            options.check_tools(crossed)
        choices = crossed.setup.choices
        forced = choices.tool_choice if request.options and options.forces_a_call(choices) else None
        if (unlogged := Unlogged(request.sampling, request.extra.trailing_system, forced)) != Unlogged():
            self.turn = self.turn.replace(outcome=self.turn.outcome.replace(unlogged=unlogged))
        check_fits(crossed, await steps.targets.of(crossed), incoming)
        prepared = await prepare_input(boundary, request, steps.hooks, steps.profiles, steps.clock())
        if prepared.noted is not None:
            self.turn = self.turn.replace(version=prepared.noted[1])
        return prepared

    async def _step(self, prepared: PreparedInput, *, last_step: bool) -> None:
        number = reply_number(self._conversation, prepared, self._rewrite)
        started = StepStarted(message_id(number), message_id(number - 1) if prepared.ends_with_user else None)
        if self._request.stream and not self._request.client.resends_history:
            self._announced = number
        self._output = StepOutput(self._feed, self._request.client, started, after_text=bool(self.turn.text))
        with closing(self._output):
            sent, call_result = await self._ask(prepared)  # 4. Assemble, 5. Send, 6. Settle
            async with self._steps.ledger.booking(call_result.settled):
                await self._commit(sent, prepared, call_result, last_step=last_step)  # 7. Commit

    async def _ask(self, prepared: PreparedInput) -> tuple[Conversation, CallResult]:
        """Ask the session's provider, and then its fallback. The move is undone if that fails too."""
        try:
            return await self._ask_provider(prepared)
        except ProviderError as error:
            outage, before = error.detached(), self._conversation
            moved = (
                None if self._was_refused else await self._steps.fallbacks.after(error, self._lease, before)
            )
            if moved is None:
                raise
        self._conversation = moved
        try:
            return await self._ask_provider(prepared)
        except Exception as error:
            self._conversation = await self._steps.conversations.save(self._lease, self._conversation, before)
            if isinstance(error, ProviderError) and not error.output_began:
                outage.detail += f" Its fallback failed too. {error.detail}"
                raise outage.detached() from None
            raise

    async def _ask_provider(self, prepared: PreparedInput) -> tuple[Conversation, CallResult]:
        """Call the model until it replies or nothing is left to try. Returns the conversation as sent too."""
        call_options = CallOptions(
            self._request.sampling, stream=self._request.stream, used_ids=self._used_ids
        )
        stored = self._conversation
        try:
            return stored, await self._call(stored, prepared, Purpose.TURN, call_options)
        except ProviderError as error:
            self._was_refused = not error.failure.lasting
            recovery = Recovery(
                self._steps, self._lease, self._request, self.turn, self._call, stored, prepared
            )
            try:
                return await recovery.reply(error, call_options)
            finally:
                self._conversation = recovery.stored

    async def _call(
        self, conversation: Conversation, prepared: PreparedInput, purpose: Purpose, options: CallOptions
    ) -> CallResult:
        self._lease.check()
        target = await self._steps.targets.of(conversation)
        messages = await off_loop(
            prepared.work, prepared.messages, conversation, system_messages=target.traits.system_messages
        )
        on_delta = partial(self._pass_on, conversation) if options.stream else None
        with self._stopwatch.waiting("provider"):
            return await self._steps.caller.call(
                conversation,
                messages,
                purpose,
                options,
                turn_id=self.turn.id,
                on_delta=on_delta,
                trailing_system=self._request.extra.trailing_system,
                lease=self._lease,
            )

    async def _commit(
        self, before: Conversation, prepared: PreparedInput, call_result: CallResult, *, last_step: bool
    ) -> None:
        """Store the input and the reply together."""
        now = self._steps.clock()
        last_try = self._failed_rounds + 1 == MAX_FAILED_ROUNDS
        progress = after_reply(
            before,
            self.turn,
            prepared,
            call_result,
            now,
            last_step=last_step,
            last_try=last_try,
            rewrite=self._rewrite,
            client=self._request.client,
            reasoning=self._output.reasoning or call_result.reply.reasoning,
        )
        reply_at = len(progress.rows) - 1
        if progress.conversation.state.round:
            held = await approvals.held(
                self._steps.toolsets, progress.conversation, may_ask=self._request.client.approves_calls
            )
            progress = with_held(progress, held, now)
        await self._save(progress)
        self._failed_rounds = self._failed_rounds + 1 if none_can_run(self._conversation.state.round) else 0
        self._rewrite = None
        self._output.committed(progress.rows[reply_at:], self._conversation.state.round)

    async def _run_tools(self) -> None:
        """Run the server's calls. They are stored first, so a crash can lose a result but repeats no call."""
        calls = [opened.call for opened in self._conversation.state.round if opened.runs_now]
        await self._run(calls)
        lifted = options.after_a_call(self._conversation) if self._request.options else None
        if lifted and calls and not self.turn.status.finished:
            boundary = await self._steps.boundaries.before_turn(
                self._lease, self._conversation, lifted, 0, BoundaryKind.TOOL_ROUND
            )
            self._conversation = boundary.conversation

    async def _run_approved(self) -> None:
        """Store a person's decisions, and then run the calls that were approved."""
        calls, approved = approvals.decided(self._conversation.state, self._request.input.approvals)
        self._lease.check()
        await self._save_round(calls)
        await self._run(approved)
        self._lease.check()

    async def _run(self, calls: Sequence[ToolCall]) -> None:
        """Run the calls, and store each result as it comes. If the turn is stopped, each still gets one."""
        conversation = self._conversation
        most_chars = conversation.current_version.config.max_result_chars
        if (window := (await self._steps.targets.of(conversation)).window) is not None:
            most_chars = min(most_chars, window)  # about a quarter of the window
        running = RunningCalls(self._steps.toolsets, conversation, calls, self.turn.id, most_chars)
        try:
            while running.pending:
                answers = await self._next_answers(running)
                await self._save_round(rounds.with_answers(self._conversation.state.round, answers))
        finally:
            running.stop()

    async def _next_answers(self, running: RunningCalls) -> list[OpenCall]:
        try:
            self._lease.check()
            with self._stopwatch.waiting("tools"):
                await self._lease.unless_stopped(running.wait())
        except (Cancelled, Problem) as stop:
            if isinstance(stop, Cancelled) and self.turn.outcome.message_range is not None:
                self.turn = self.turn.replace(status=Status.CANCELLED)
            return running.stop()
        return running.take()

    async def _save_round(self, calls: Sequence[OpenCall]) -> None:
        progress = with_round(Progress(self._conversation, self.turn), calls, self._steps.clock())
        if self.turn.outcome.message_range is None:
            self._conversation = await self._steps.commits.save_round(
                self._lease, self._conversation, progress
            )
        else:
            await self._save(progress)
        for event in events_of(announced(progress.rows, self.turn)):
            self._feed.emit(event)

    async def _save(self, progress: Progress) -> None:
        progress = progress.replace(turn=progress.turn.replace(timing=self._stopwatch.read()))
        self._conversation, self.turn = await self._steps.commits.save(
            self._lease, self._conversation, progress, self._request.callbacks.finishing
        )

    async def _take_back(self, loaded: Conversation, error: Exception) -> None:
        """Undo a failed turn's change of model or tools, and any compaction that did not help it.

        The ids that its stream gave out stay taken, since a page may still show messages under them.
        """
        restored = now = self._conversation
        in_vain = isinstance(error, InputTooLarge) and now is not loaded
        if now.replaces is not None:
            restored = now = now.replaces
        elif self.turn.outcome.message_range is None and (in_vain or now.setup is not loaded.setup):
            kept = (now if self._request.input.approvals else loaded).state  # a decision stands
            restored = loaded.with_state(
                started=now.state.started, round=kept.round, last_message_number=kept.last_message_number
            )
        # After any other error the commit may have gone through, and this write would undo it.
        if isinstance(error, ProviderError | Cancelled) and self._announced > now.state.last_message_number:
            restored = restored.with_state(last_message_number=self._announced)
        if restored is not now:
            await self._steps.conversations.save(self._lease, now, restored)

    def _pass_on(self, conversation: Conversation, delta: Delta) -> None:
        self._stopwatch.see_token()
        self._output.pass_on(conversation, delta)
