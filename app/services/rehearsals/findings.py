"""Compares an old and a new answer, adds up the pairs, and gives the verdict. Pure functions."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from app.errors import Problem
from app.services.model_calls.result import CallResult
from app.services.rehearsals.recordings import Answered
from app.services.tools.rounds import capped
from app.values.base import loads
from app.values.calls import Reply, Stop
from app.values.messages import ToolCall
from app.values.rehearsals import (
    JudgementOut,
    JudgeSumsOut,
    PairOut,
    RehearsalOut,
    RehearsalSummaryOut,
    RehearsedCallOut,
    RehearsedUsageOut,
    SideErrorOut,
    SideOut,
    SideSumsOut,
)
from app.values.sessions import OpenCall
from app.values.turns import BETWEEN_REPLIES

OUTAGES = ("provider_unavailable", "provider_timeout", "provider_rate_limited")
"""The failures that come and go, whichever version asks."""
_INPUT_CHARS = 10_000


def _meaning(call: ToolCall) -> tuple[str, str]:
    """Return a call's name and its arguments in one spelling, whatever their order and spacing."""
    try:
        arguments = json.loads(json.dumps(loads(call.arguments or "{}")), parse_float=_number)
        return call.name, json.dumps(arguments, sort_keys=True)
    except (ValueError, RecursionError):
        return call.name, call.arguments


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _rounds(calls: Iterable[Sequence[ToolCall]]) -> list[Counter[tuple[str, str]]]:
    """Return what each round asked for. The calls of one round have no order."""
    return [Counter(map(_meaning, each)) for each in calls if each]


def recorded_round(answered: Answered, replies: Sequence[Reply]) -> tuple[OpenCall, ...]:
    """Return the last reply's calls with the recorded results, or nothing if the replay ends here.

    It ends where the calls differ, and where the real turn did not go on either.
    """
    went_on = [reply.tool_calls for reply in answered.replies[:-1] if reply.tool_calls]
    last, new = replies[-1], _rounds(reply.calls for reply in replies)
    if not last.calls or last.stop.voids_calls or last.stop is Stop.LENGTH:
        return ()
    if new != _rounds(went_on)[: len(new)]:
        return ()
    results = defaultdict(list)
    for call in went_on[len(new) - 1]:
        results[_meaning(call)].append(answered.results[call.id])
    return tuple(
        OpenCall(call, result=results[_meaning(call)].pop(0).replace(id=call.id)) for call in last.calls
    )


def pair(answered: Answered, made: Sequence[CallResult], problem: Problem | None) -> PairOut:
    turn, new = answered.turn, [each.reply for each in made]
    old_calls, new_calls = [reply.tool_calls for reply in answered.replies], [reply.calls for reply in new]
    entries = [each.settled.entry for each in made]
    usages = [RehearsedUsageOut(**e.usage.figures(), uncached_cost_usd=e.uncached_cost_usd) for e in entries]
    stop = new[-1].stop.value if new and problem is None else None
    after = _side([reply.text for reply in new], new_calls, stop, usages)
    return PairOut(
        session_id=turn.session_id,
        turn_id=turn.id,
        input=capped(answered.input, _INPUT_CHARS),
        version=turn.version or answered.checkpoint.version or "",
        score=turn.feedback.score if turn.feedback else None,
        comment=turn.feedback.comment if turn.feedback else None,
        before=_side([turn.text], old_calls, turn.outcome.stop_reason, [answered.usage]),
        after=after.model_copy(update={"error": problem and SideErrorOut.model_validate(problem)}),
        tool_calls_changed=problem is None and _rounds(old_calls) != _rounds(new_calls),
    )


def _side(
    texts: Sequence[str],
    calls: Sequence[Sequence[ToolCall]],
    stop: str | None,
    usages: Sequence[RehearsedUsageOut],
) -> SideOut:
    return SideOut(
        text=BETWEEN_REPLIES.join(filter(None, texts)),
        tool_calls=tuple(RehearsedCallOut.model_validate(call) for each in calls for call in each),
        stop_reason=stop,
        refused=stop == Stop.REFUSAL,
        **_total(usages),
    )


def _total(usages: Sequence[RehearsedUsageOut]) -> dict[str, Any]:
    """Add up each figure over those that have it."""
    known = {
        name: [figure for usage in usages if (figure := getattr(usage, name)) is not None]
        for name in RehearsedUsageOut.model_fields
    }
    return {name: sum(figures) for name, figures in known.items() if figures}


def with_pair(sums: RehearsalSummaryOut, new: PairOut) -> RehearsalSummaryOut:
    error = new.after.error
    changes = {
        "compared": sums.compared + 1,
        "tool_calls_changed": sums.tool_calls_changed + new.tool_calls_changed,
        "outages": sums.outages + (error is not None and error.code in OUTAGES),
        "before": _with_side(sums.before, new.before),
        "after": _with_side(sums.after, new.after),
        "judge": sums.judge and _with_judgement(sums.judge, new.judgement),
    }
    return sums.model_copy(update=changes)


def with_skipped(sums: RehearsalSummaryOut, why: str) -> RehearsalSummaryOut:
    return sums.model_copy(update={"skipped": sums.skipped | {why: sums.skipped.get(why, 0) + 1}})


def _with_side(sums: SideSumsOut, side: SideOut) -> SideSumsOut:
    return SideSumsOut(
        failures=sums.failures + (side.error is not None),
        refusals=sums.refusals + side.refused,
        tool_calls=sums.tool_calls + len(side.tool_calls),
        characters=sums.characters + len(side.text),
        **_total([sums, side]),
    )


def _with_judgement(sums: JudgeSumsOut, judgement: JudgementOut | None) -> JudgeSumsOut:
    if judgement is None:
        return sums
    names = {"after": "better", "before": "worse", "tie": "ties", None: "disagreed"}
    name = "unreadable" if None in judgement.answers else names[judgement.verdict]
    return sums.model_copy(update={name: getattr(sums, name) + 1})


def verdict(report: RehearsalOut) -> tuple[bool, str]:
    """Return whether the version passes, and why.

    Every sampled turn was answered once, so a failure counts against the version. An outage may strike any
    version, so outages count only where they are more frequent than in real turns.
    """
    sums, judge = report.summary, report.summary.judge
    if not sums.compared:
        return False, "No turn was compared." if report.turns else "There is no answered turn to replay."
    failed = f"It failed on {sums.after.failures} of {sums.compared} turns that were answered before."
    if sums.after.failures > sums.outages or sums.outages / sums.compared > sums.usual_outage_rate:
        return False, f"The version fails more often. {failed}"
    if skipped := sum(sums.skipped.values()):
        failed += f" It could not be tried on {skipped} more."
    if sums.outages:
        failed += " The provider was down or overloaded, but no more often than in real turns."
    if judge is None:
        return True, f"The version does not fail more often. {failed}"
    if not judge.better + judge.worse + judge.ties + judge.disagreed:
        return False, "The judge gave no readable answer on any pair."
    counted = f"The judge found {judge.better} better and {judge.worse} worse (model-labelled)."
    if undecided := judge.disagreed + judge.unreadable:
        counted += f" It gave no verdict on {undecided}."
    if judge.worse > judge.better:
        return False, f"The version is judged worse. {counted}"
    return True, f"The version does not fail more often, and is not judged worse. {failed} {counted}"
