"""Plays one seeded rollout against the guard's function, at one turn a second."""

from itertools import islice
from random import Random
from typing import NamedTuple

from app.services.refresh.guarded.verdict import decide, exceeds
from app.values.guarded import Plan, UnitSums
from benchmarks.guard.users import Candidate, Population, User, traffic

LONGEST = 400_000
"""After this many turns, a rollout counts as still waiting."""


class Scenario(NamedTuple):
    candidate: Candidate = Candidate()
    plan: Plan = Plan((5, 25, 100))
    outage: bool = False
    """Whether, for one random hour, half of all turns fail and the rest take five times as long."""


class Outcome(NamedTuple):
    state: str
    step: int
    turns: int
    met: list[int]
    """The numbers of the turns that the candidate took."""


def play(seed: str, population: Population, scenario: Scenario, *, every_turn: bool = False) -> Outcome:
    """Run a rollout to its end.

    The service reads once a second, but a run then takes a hundred times as long. So without `every_turn` the
    guard reads after the candidate's first hundred turns and all its failures, whenever a step has grown by a
    twentieth, and after every turn for as long as a good candidate is halfway to a rollback.
    """
    random, plan, closely = Random(seed), scenario.plan, False
    outage = random.uniform(-1800, 10_000) if scenario.outage else LONGEST
    step = started = read = 0
    met: list[int] = []
    earlier: list[UnitSums] = []
    units: dict[User, UnitSums] = {}
    for now, user in enumerate(islice(traffic(random, population, scenario.candidate), LONGEST), 1):
        if chosen := user.bucket < plan.steps[step]:
            met.append(now)
        before = units.get(user) or UnitSums(step, chosen, 0)
        units[user] = after = _take_turn(random, user, before, outage=0 < now - outage < 3600)
        telling = chosen and (len(met) <= 100 or after.failed > before.failed)
        if not (every_turn or closely or telling or now - started >= read * 1.05):
            continue
        read = now - started
        verdict = decide(plan, step, read, [*earlier, *units.values()])
        closely = scenario.candidate == Candidate() and any(
            exceeds(figure, 0.5) for figure in verdict.figures
        )
        if verdict.action == "roll_back":
            return Outcome("rolled_back", step, now, met)
        if verdict.action == "widen":
            earlier += units.values()
            step, started, read, units = step + 1, now, 0, {}
            if plan.steps[step] == 100:
                return Outcome("complete", step, now, met)
    return Outcome("running", step, LONGEST, met)


def _take_turn(random: Random, user: User, sums: UnitSums, *, outage: bool) -> UnitSums:
    failing, liking, cost, latency = user.on_candidate if sums.candidate else user.on_stable
    if random.random() < failing or (outage and random.random() < 0.5):
        return sums.replace(turns=sums.turns + 1, failed=sums.failed + 1)
    score = (1 if random.random() < liking else -1) if random.random() < user.scoring else 0
    return sums.replace(
        turns=sums.turns + 1,
        scored=sums.scored + abs(score),
        score=sums.score + score,
        priced=sums.priced + 1,
        cost_usd=sums.cost_usd + cost * random.lognormvariate(0, 0.6),
        timed=sums.timed + 1,
        latency_ms=sums.latency_ms + latency * random.lognormvariate(0, 0.6) * (5 if outage else 1),
    )
