"""Simulated users, each with habits that make their turns alike, and the versions that they may meet."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

FAILING = 0.01
"""The share of turns that fail on stable."""
SCORING = 0.2
LIKING = 0.7
"""The share of stable's scores that are +1. The others are -1."""


class Population(NamedTuple):
    at_once: int
    """How many visits are under way at any time."""
    tail: float
    shortest: int
    """A visit's turns follow a Pareto law with this `tail`, from `shortest` up to a thousand."""
    returning: float
    """The share of visits by someone who has been before. Frequent visitors are likelier to return."""
    alike: float
    """The sum of the parameters of the beta laws of users' habits. The smaller, the more users differ."""
    spread: float
    """The standard deviation of the logarithm of a user's cost, and twice that of their latency."""


POPULATIONS = {
    "chat": Population(at_once=30, tail=1.5, shortest=2, returning=0.3, alike=5, spread=0.8),
    "regulars": Population(at_once=12, tail=1.3, shortest=3, returning=0.6, alike=2, spread=1.2),
    "helpdesk": Population(at_once=20, tail=1.2, shortest=1, returning=0.45, alike=3, spread=1),
}


class Candidate(NamedTuple):
    failing: float = FAILING
    score_fall: float = 0
    cost_factor: float = 1


class User:
    def __init__(self, random: Random, population: Population, candidate: Candidate) -> None:
        def habit(mean: float) -> float:
            alike = population.alike
            return random.betavariate(mean * alike, (1 - mean) * alike) if 0 < mean < 1 else mean

        self.bucket = random.uniform(0, 100)
        self.scoring = habit(SCORING)
        failing, liking = habit(FAILING), habit(LIKING)
        cost = random.lognormvariate(-5, population.spread)
        latency = random.lognormvariate(7.5, population.spread / 2)
        self.on_stable = failing, liking, cost, latency
        self.on_candidate = (
            failing + (1 - failing) * habit((candidate.failing - FAILING) / (1 - FAILING)),
            liking * (1 - candidate.score_fall / 2 / LIKING),
            cost * candidate.cost_factor,
            latency,
        )


def traffic(random: Random, population: Population, candidate: Candidate) -> Iterator[User]:
    """Yield the user of each turn, for ever."""
    visitors: list[User] = []
    visits: list[list[User]] = [[] for _ in range(population.at_once)]
    while True:
        if not (visit := random.choice(visits)):
            returns = visitors and random.random() < population.returning
            visitors.append(random.choice(visitors) if returns else User(random, population, candidate))
            turns = min(int(population.shortest * random.paretovariate(population.tail)), 1000)
            visit += visitors[-1:] * turns
        yield visit.pop()
