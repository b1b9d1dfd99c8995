"""Works through a rehearsal's sample, one turn at a time. Each result is stored as it comes."""

from contextlib import suppress

from app.errors import NotFound
from app.services.core import Core
from app.services.rehearsals import findings, judge, recordings
from app.services.rehearsals.calls import Calls, Stopped
from app.services.rehearsals.judge import Judge
from app.services.rehearsals.recordings import Skipped
from app.services.rehearsals.replays import Replays
from app.store import jobs, rehearsals
from app.store.jobs import Job
from app.store.rehearsals import Sampled, Tried
from app.store.tx import Tx
from app.values.profile import ProfileConfig
from app.values.rehearsals import PairOut, RehearsalOut

_MAX_TIMEOUTS = 3
"""Each may take many minutes, so a provider that never answers would hold a rehearsal for days."""


class _TakenOver(Exception):
    """Another replica has the job now."""


class Run:
    def __init__(
        self, core: Core, job: Job, report: RehearsalOut, tried: Tried, in_force: ProfileConfig
    ) -> None:
        self._core = core
        self._job = job
        self._report = report
        self._calls = calls = Calls(core, report)
        self._replays = Replays(core, calls, tried)
        self._judge = Judge(core, calls, report, tried.version, judge.settings_of(tried, in_force))
        self._timeouts = 0

    async def finish(self) -> None:
        """Deal with the turns that are left, and then record the verdict."""
        database, rehearsal_id, early = self._core.database, self._report.id, ""
        with suppress(_TakenOver):
            try:
                while sampled := await database.read(lambda tx: rehearsals.next_turn(tx, rehearsal_id)):
                    await self._deal_with(sampled)
                self._report = self._report.model_copy(update={"done": self._report.turns})
            except Stopped as stopped:
                early = f" {stopped} It dealt with {self._report.done} of {self._report.turns} turns."
            passed, reason = findings.verdict(self._report)
            ended = {"status": "completed", "passed": passed, "reason": reason + early}
            await database.write(lambda tx: self._write(tx, self._report.model_copy(update=ended)))

    async def _deal_with(self, sampled: Sampled) -> None:
        """Replay and judge one turn. Its pair is stored in between, so that no restart pays for it twice."""
        pair = PairOut.model_validate_json(sampled.pair) if sampled.pair else None
        try:
            recording = await recordings.load(self._core, sampled.session_id, sampled.turn_id)
            pair = pair or await self._replays.pair(recording)
            if self._report.judge is not None and pair.after.error is None:
                await self._save(sampled, pair, done=False)
                pair = pair.model_copy(update={"judgement": await self._judge.compare(recording, pair)})
        except (Skipped, NotFound) as why:
            reason = str(why) if isinstance(why, Skipped) else "Its session was erased."
            await self._save(sampled, None, skipped=reason)
            return
        except Stopped:
            if pair is not None:  # it is paid for, and only lacks its judgement
                await self._save(sampled, pair)
            raise
        await self._save(sampled, pair)
        self._timeouts += pair.after.error is not None and pair.after.error.code == "provider_timeout"
        if self._timeouts == _MAX_TIMEOUTS:
            raise Stopped("It stopped early, since the provider kept timing out.")

    async def _save(
        self, sampled: Sampled, pair: PairOut | None, *, done: bool = True, skipped: str = ""
    ) -> None:
        report = self._report
        if done:
            sums = report.summary
            sums = findings.with_pair(sums, pair) if pair else findings.with_skipped(sums, skipped)
            report = report.model_copy(update={"summary": sums, "done": sampled.position + 1})

        def write(tx: Tx) -> RehearsalOut:
            is_kept = rehearsals.set_pair(tx, report.id, sampled.position, pair, done=done)
            return self._write(tx, report if is_kept else self._report)

        self._report = await self._core.database.write(write)

    def _write(self, tx: Tx, report: RehearsalOut) -> RehearsalOut:
        """Store the report with what has been spent, unless another replica has taken the job over."""
        if not jobs.note_progress(tx, self._job):
            raise _TakenOver
        report = report.model_copy(update={"cost_usd": self._calls.spent(tx)})
        rehearsals.set_report(tx, report)
        return report
