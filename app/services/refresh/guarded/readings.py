"""Reads a guarded rollout's figures, for the guard and for the API."""

from app.services.refresh.guarded.verdict import decide
from app.store import comparison, epochs, guarded
from app.store.tx import Tx
from app.values.base import Value
from app.values.epochs import Epoch
from app.values.guarded import GuardedRollout, GuardedRolloutOut, Verdict
from app.values.replies import moment


class Reading(Value):
    rollout: GuardedRollout
    verdict: Verdict
    failed: int
    """The candidate's failed turns in the present step."""


def read(tx: Tx, rollout: GuardedRollout, now: float) -> Reading:
    """Judge a running rollout by its turns so far."""
    steps = [epoch for step in rollout.steps_taken if (epoch := epochs.find(tx, step.epoch))]
    units, step = comparison.by_unit(tx, steps, rollout.cost_basis), len(steps) - 1
    # Another replica's clock may be ahead of this one's.
    verdict = decide(rollout.plan, step, max(now - rollout.latest.at, 0), units)
    return Reading(
        rollout, verdict, sum(unit.failed for unit in units if unit.candidate and unit.step == step)
    )


def report(tx: Tx, epoch: Epoch, now: float) -> GuardedRolloutOut | None:
    """Describe the guarded rollout that the epoch belongs to, if there is one."""
    if (rollout := guarded.of_epoch(tx, epoch)) is None:
        return None
    plan, reason, turns = rollout.plan, rollout.latest.reason, None
    figures = next((each.figures for each in reversed(rollout.decisions) if each.automatic), ())
    if rollout.state == "running":
        verdict = read(tx, rollout, now).verdict
        reason, turns, figures = verdict.reason, verdict.turns, verdict.figures
        if rollout.obstacle and verdict.action != "wait":
            reason += f" The guard cannot act on that, and keeps trying: {rollout.obstacle}"
    return GuardedRolloutOut.model_validate(
        {
            "epoch": rollout.epoch,
            "state": rollout.state,
            "percent": rollout.latest.percent,
            "reason": reason,
            "version": rollout.version,
            "stable_version": rollout.stable_version,
            "steps": plan.steps,
            "step_turns": plan.step_turns,
            "step_time": plan.step_time,
            "guard": plan.guard,
            "step_started_at": moment(rollout.steps_taken[-1].at),
            "turns": turns,
            "figures": figures,
            "decisions": rollout.decisions,
        }
    )
