"""Turns a request's steps into a plan, or refuses them, and chooses the costs to compare. Pure functions."""

from itertools import pairwise

from app.errors import InvalidField
from app.services.profiles.epochs import cohort_size
from app.values.epochs import BUCKETS
from app.values.guarded import CostBasis, Plan
from app.values.profile import ProfileConfig
from app.values.rollouts import RefreshRequest


def plan_of(request: RefreshRequest) -> Plan | None:
    """Return the guarded rollout that the request asks for, or None for a plain refresh."""
    names = ("step_turns", "step_time", "guard")
    given = {name: value for name in names if (value := getattr(request, name)) is not None}
    if (steps := request.steps) is None:
        for name in given:
            raise InvalidField(name, "goes with steps, such as [5, 25, 100].")
        return None
    sizes = [0, *map(cohort_size, steps)]
    for wrong, why in (
        (request.session_id is not None, "go with a profile, not with one session."),
        (request.percent != 100, "take the place of percent. Give one of the two."),
        (len(steps) < 2 or steps[-1] != 100, "must begin below 100 and end with 100, such as [5, 25, 100]."),
        (
            any(a >= b for a, b in pairwise(sizes)),
            f"must each add at least {100 / BUCKETS:g} percent to the one before.",
        ),
    ):
        if wrong:
            raise InvalidField("steps", why)
    return Plan(steps, **given)


def cost_basis(stable: ProfileConfig, candidate: ProfileConfig) -> CostBasis:
    """Choose the narrowest cost that holds all that the change can move.

    A wider one is less fair. Histories differ by chance, a note lengthens them, `when_cold` picks the
    sessions that pause, and a small share finds its prompt cold more often.
    """
    if (candidate.cache, candidate.compaction) != (stable.cache, stable.compaction):
        return "whole"
    return "base" if candidate == stable else "warm"
