"""Draws a rehearsal's sample, and keeps its report and its pairs of replies."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlmodel import col, func, or_, select, true, update

from app.store.calls import IS_WARMING, OF_A_TURN, turn_sums
from app.store.comparison import ANSWERED
from app.store.orm import as_value, given
from app.store.profiles import stored_config
from app.store.tables import CallRow, JobRow, RehearsalRow, RehearsedTurnRow, SessionRow, TurnRow
from app.store.tx import Tx
from app.values.base import Value
from app.values.profile import Version
from app.values.rehearsals import PairOut, RehearsalOut, RehearsedUsageOut

RECENT_SESSIONS = 2000
_ANSWERED = col(TurnRow.status).in_(ANSWERED)


class Tried(Value):
    """What a rehearsal tries."""

    version: Version
    settings: Version
    """The version whose addresses and permissions would be in force with it."""


class Sampled(Value):
    position: int
    session_id: str
    turn_id: str
    pair: str | None = None
    """The pair as JSON, once the turn is replayed. It may still have to be judged."""


def _recent(profile: str, tenants: Sequence[str] | None) -> Any:
    """Return the condition that a turn belongs to one of the profile's most recently active sessions."""
    query = select(SessionRow.id).filter_by(profile=profile, kind="native")
    if tenants is not None:
        query = query.where(col(SessionRow.tenant).in_(tenants))
    newest = query.order_by(col(SessionRow.updated_at).desc(), col(SessionRow.id).desc())
    return col(TurnRow.session_id).in_(newest.limit(RECENT_SESSIONS))


def sample(tx: Tx, profile: str, tenants: Sequence[str] | None, size: int) -> list[Sampled]:
    """Draw answered turns: those with feedback first, and the newest of each session before its others.

    They are returned with each conversation and its forks together, oldest first, so that a request finds
    the one before it in the cache.
    """
    unscored = col(TurnRow.score).is_(None)
    age = func.row_number().over(
        partition_by=(col(TurnRow.session_id), unscored), order_by=col(TurnRow.ticket).desc()
    )
    drawn = tx.orm.all(
        select(SessionRow.lineage, TurnRow.session_id, TurnRow.ticket, TurnRow.id)
        .join(SessionRow, col(SessionRow.id) == TurnRow.session_id)
        .where(_recent(profile, tenants), _ANSWERED, col(TurnRow.checkpoint).is_not(None))
        .order_by(unscored, age, col(TurnRow.id).desc())
        .limit(size)
    )
    return [Sampled(at, session, turn) for at, (_, session, _, turn) in enumerate(sorted(drawn))]


def failure_rate(tx: Tx, profile: str, tenants: Sequence[str] | None, codes: Sequence[str]) -> float:
    """Return the share of recent turns that failed with one of these codes, of those and the answered."""
    failed = or_(*[col(TurnRow.error).contains(f'"code":"{code}"') for code in codes])
    counts = select(func.count().filter(failed), func.count()).select_from(TurnRow)
    [(failures, total)] = tx.orm.all(counts.where(_recent(profile, tenants), _ANSWERED | failed))
    return failures / total if total else 0


def usage_of(tx: Tx, session_id: str, turn_id: str) -> RehearsedUsageOut:
    """Return what the ledger has for a real turn's own calls, with its warming."""
    sums: dict[str, Any] = turn_sums(CallRow, true()) | {
        "output_tokens": func.sum(CallRow.output_tokens).filter(~IS_WARMING),
        "cost_usd": func.sum(CallRow.cost_usd),
        "uncached_cost_usd": func.sum(CallRow.uncached_cost_usd).filter(~IS_WARMING),
    }
    query = select(*[each.label(name) for name, each in sums.items()]).select_from(CallRow)
    query = query.filter_by(session_id=session_id, turn_id=turn_id).where(OF_A_TURN)
    return RehearsedUsageOut(**tx.orm.rows(query)[0])


def insert(tx: Tx, report: RehearsalOut, tried: Tried, turns: Sequence[Sampled]) -> None:
    """Store a new rehearsal. It leaves out the turns of a session that was erased after the draw."""
    version = msgspec.json.encode(tried, enc_hook=lambda c: c.model_dump(mode="json", exclude_unset=True))
    stored = {"report": report.model_dump_json(), "version": version.decode()}
    tx.orm.add(RehearsalRow(id=report.id, profile=report.profile, **stored))
    drawn = tx.orm.among(SessionRow.id, [turn.session_id for turn in turns])
    left = set(tx.orm.all(select(SessionRow.id).where(drawn)))
    rows = [asdict(turn) | {"rehearsal_id": report.id} for turn in turns if turn.session_id in left]
    tx.orm.add_many(RehearsedTurnRow, ("rehearsal_id", "position", "session_id", "turn_id"), rows)


def tried(tx: Tx, rehearsal_id: str) -> Tried:
    [stored] = tx.orm.all(select(RehearsalRow.version).filter_by(id=rehearsal_id))
    return msgspec.json.decode(stored, type=Tried, dec_hook=lambda _, data: stored_config(data))


def page(
    tx: Tx, limit: int, *, profile: str | None = None, before: str | None = None, only: str | None = None
) -> list[tuple[RehearsalOut, bool]]:
    """Return reports, newest first, each with whether a job still has it in hand."""
    has_job = select(JobRow.id).where(JobRow.session_id == RehearsalRow.id).exists()
    query = select(RehearsalRow.report, has_job).filter_by(**given(profile=profile, id=only))
    if before is not None:
        query = query.where(RehearsalRow.id < before)
    rows = tx.orm.all(query.order_by(col(RehearsalRow.id).desc()).limit(limit))
    return [(RehearsalOut.model_validate_json(report), bool(in_hand)) for report, in_hand in rows]


def set_report(tx: Tx, report: RehearsalOut) -> None:
    tx.orm.run(update(RehearsalRow).filter_by(id=report.id).values(report=report.model_dump_json()))


def next_turn(tx: Tx, rehearsal_id: str) -> Sampled | None:
    left = select(RehearsedTurnRow).filter_by(rehearsal_id=rehearsal_id, done=0)
    row = tx.orm.first(left.order_by(col(RehearsedTurnRow.position)).limit(1))
    return None if row is None else as_value(row, Sampled)


def set_pair(tx: Tx, rehearsal_id: str, position: int, pair: PairOut | None, *, done: bool) -> bool:
    """Store what became of a sampled turn. Return False, and store nothing, if its session was erased."""
    row = update(RehearsedTurnRow).filter_by(rehearsal_id=rehearsal_id, position=position)
    return bool(tx.orm.run(row.values(pair=pair and pair.model_dump_json(), done=int(done))))


def pairs(tx: Tx, rehearsal_id: str) -> tuple[PairOut, ...]:
    finished = select(RehearsedTurnRow.pair).filter_by(rehearsal_id=rehearsal_id, done=1)
    stored = tx.orm.all(finished.order_by(col(RehearsedTurnRow.position)))
    return tuple(PairOut.model_validate_json(pair) for pair in stored if pair)
