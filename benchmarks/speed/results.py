"""Every round's figures, by subject (a contender or a scenario) and measure."""

import statistics
from dataclasses import dataclass, field


@dataclass
class Results:
    conditions: dict[str, object]
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def add(self, subject: str, **measures: float) -> None:
        for measure, value in measures.items():
            self.samples.setdefault(subject, {}).setdefault(measure, []).append(round(value, 4))

    def median(self, subject: str, measure: str) -> float:
        """Raises KeyError for what this run did not measure."""
        return statistics.median(self.samples[subject][measure])
