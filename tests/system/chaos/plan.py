"""The size of a run, and the order of its faults."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    turns: int
    kills: int
    pauses: int
    silences: int
    lease_seconds: float
    turns_between_refreshes: int
    provider_fault_share: float
    shutdown_delay: float
    long_reply_seconds: float
    """How far into a replica's drain the replies go on that it has under way."""
    talkers_of_a_kind: int = 3
    clients: int = 16
    shoppers: int = 6
    turns_per_session: int = 20

    def faults(self, database, seed):
        own = "fill_disk" if database == "sqlite" else "restart_database"
        faults = (
            ["kill"] * self.kills + ["pause"] * self.pauses + ["silence_database"] * self.silences + [own]
        )
        random.Random(seed).shuffle(faults)
        return faults


FULL = Plan(
    10_000,
    kills=50,
    pauses=3,
    silences=3,
    lease_seconds=3,
    turns_between_refreshes=150,
    provider_fault_share=0.05,
    shutdown_delay=15,
    long_reply_seconds=40,
)
SHORT = Plan(
    300,
    kills=2,
    pauses=1,
    silences=1,
    lease_seconds=1,
    turns_between_refreshes=40,
    provider_fault_share=0.1,
    shutdown_delay=2,
    long_reply_seconds=4,
)
