"""The results as Markdown: the contenders side by side, then each target and whether it holds."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.results import Results
from benchmarks.speed.stored_bytes import DATABASES, HABITS

COLUMNS = {
    "cpu_ms": "CPU per turn, ms",
    "streamed_cpu_ms": "Streamed, ms",
    "turns_per_second": "Turns a second",
    "added_p50_ms": "Added p50, ms",
    "added_p99_ms": "Added p99, ms",
    "added_first_token_ms": "Added first token, ms",
    "memory_mb": "Memory, MB",
    "start_seconds": "Start, s",
}
AGENT_COLUMNS = {
    "agent_cpu_ms": "An agent's request, CPU ms",
    "agent_streamed_cpu_ms": "Streamed, ms",
    "agent_first_token_ms": "Added first token, ms",
}
PACED_COLUMNS = {"paced_cpu_ms": "200 chunks, 5 ms apart, CPU ms"}
COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}

Figure = Callable[[Results], float]


@dataclass(frozen=True)
class Target:
    title: str
    figure: Figure
    comparison: str
    limit: float
    unit: str = " times"


def median(subject: str, measure: str) -> Figure:
    return lambda results: results.median(subject, measure)


def growth(subject: str, large: str, small: str) -> Figure:
    return lambda results: results.median(subject, large) / results.median(subject, small)


def relative_to(other: str, measure: str, subject: str = "warmprefix") -> Figure:
    return lambda results: results.median(subject, measure) / results.median(other, measure)


def lead_over_faster_peer(measure: str) -> Figure:
    return lambda results: min(1 / relative_to(peer, measure)(results) for peer in ("litellm", "agno"))


def bytes_beyond_twice_the_text(results: Results) -> float:
    stored = max(results.median("size", f"{half}_half_bytes") for half in ("first", "second"))
    return stored - 2 * results.median("size", "text_bytes")


def most_stream_errors(results: Results) -> float:
    return max(results.samples["streams"]["errors"])


RELAY, V1 = "warmprefix-relay", "warmprefix-v1"
TARGETS = [
    Target(
        "An agent's request: the relay's CPU over SMG's",
        relative_to("smg", "agent_cpu_ms", RELAY),
        "at most",
        0.6,
    ),
    Target("An agent's request: /v1's CPU over SMG's", relative_to("smg", "agent_cpu_ms", V1), "at most", 1),
    Target(
        "The same streamed: the relay", relative_to("smg", "agent_streamed_cpu_ms", RELAY), "at most", 0.6
    ),
    Target("The same streamed: /v1", relative_to("smg", "agent_streamed_cpu_ms", V1), "at most", 1),
    Target(
        "Added first token: the relay over SMG",
        relative_to("smg", "agent_first_token_ms", RELAY),
        "at most",
        1,
    ),
    Target(
        "The relay's CPU, 6 MB over 0.6 MB", growth("bodies", "large_cpu_ms", "small_cpu_ms"), "at most", 10
    ),
    Target("The relay's added memory, over a body of 6 MB", median("bodies", "large_memory"), "at most", 4),
    Target(
        "Chunks 5 ms apart: ours over the bare route", relative_to("bare", "paced_cpu_ms"), "at most", 1.2
    ),
    Target(
        "The same through the AI SDK's route, with a JWT",
        relative_to("bare", "paced_cpu_ms", "warmprefix-ai-sdk"),
        "at most",
        1.4,
    ),
    Target(
        "Chunks 5 ms apart: the relay over it", relative_to("bare", "paced_cpu_ms", RELAY), "at most", 1.15
    ),
    Target(
        "Two replicas on PostgreSQL over SQLite",
        relative_to("warmprefix", "cpu_ms", "warmprefix-replicas"),
        "at most",
        2.5,
    ),
    Target("CPU per turn: LiteLLM over ours", relative_to("warmprefix", "cpu_ms", "litellm"), "at least", 8),
    Target("CPU per turn: the faster peer over ours", lead_over_faster_peer("cpu_ms"), "at least", 6),
    Target("CPU per turn: ours over the bare route", relative_to("bare", "cpu_ms"), "at most", 1.7),
    Target("Streamed: the faster peer over ours", lead_over_faster_peer("streamed_cpu_ms"), "at least", 6),
    Target(
        "1,000 turns over 10, warm", growth("history", "warm_long_cpu_ms", "warm_short_cpu_ms"), "at most", 2
    ),
    Target(
        "1,000 turns over 10, cold", growth("history", "cold_long_cpu_ms", "cold_short_cpu_ms"), "at most", 5
    ),
    Target("Stored per turn, beyond twice its text", bytes_beyond_twice_the_text, "at most", 2000, " bytes"),
    Target(
        "Stored per turn, late over early",
        growth("size", "second_half_bytes", "first_half_bytes"),
        "at most",
        1.1,
    ),
    *(
        Target(
            f"Stored bytes over content on {title}: a client that {does}",
            median(f"storage-{database}", habit),
            "at most",
            4,
        )
        for database, title in DATABASES.items()
        for habit, does in HABITS.items()
    ),
    Target("1,000 open streams: errors in the worst round", most_stream_errors, "at most", 0, ""),
    Target("1,000 open streams: memory", median("streams", "memory_mb"), "under", 400, " MB"),
    Target(
        "100,000 sessions over 1,000: turn", growth("sessions", "many_turn_ms", "few_turn_ms"), "at most", 1.3
    ),
    Target(
        "100,000 sessions over 1,000: list", growth("sessions", "many_list_ms", "few_list_ms"), "at most", 1.3
    ),
    # An upper bound on the time for which recording an epoch holds the writer.
    Target(
        "100,000 sessions: slowest write during a refresh",
        median("sessions", "many_write_during_refresh_ms"),
        "under",
        50,
        " ms",
    ),
    Target("Start to ready: ours over LiteLLM's", relative_to("litellm", "start_seconds"), "at most", 0.25),
]


def markdown(results: Results) -> str:
    def side_by_side(columns: dict[str, str]) -> str:
        rows = (
            [contender.title, *(number(results.median(name, measure)) for measure in columns)]
            for name, contender in CONTENDERS.items()
            if columns.keys() <= results.samples.get(name, {}).keys()
        )
        return table(["", *columns.values()], rows)

    sections = [
        "; ".join(f"{name}: {value}" for name, value in results.conditions.items()),
        *map(side_by_side, (COLUMNS, AGENT_COLUMNS, PACED_COLUMNS)),
        table(["Measure", "Result", "Target", "Holds"], (judge(target, results) for target in TARGETS)),
    ]
    return "\n\n".join(sections) + "\n"


def judge(target: Target, results: Results) -> list[str]:
    wanted = f"{target.comparison} {target.limit:,g}{target.unit}"
    try:
        figure = target.figure(results)
    except KeyError:
        return [target.title, "not measured", wanted, ""]
    verdict = "yes" if COMPARISONS[target.comparison](figure, target.limit) else "**no**"
    # A scaled-down run has not met the sizes that the targets name.
    return [
        target.title,
        number(figure) + target.unit,
        wanted,
        verdict if results.conditions["scale"] == 1 else "",
    ]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
