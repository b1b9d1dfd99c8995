"""Step 1 of a turn: one transaction that records it and gives it a place in its session's queue."""

from app.errors import Conflict, Invalid
from app.services.conversation.conversations import with_tail
from app.services.runtime.leases import Leases, QueuePosition
from app.services.runtime.rates import Rates
from app.services.turns import unanswered
from app.services.turns.request import Idempotency, TurnRequest
from app.store import turns
from app.store.tx import Tx
from app.values.sessions import Caller, State
from app.values.turns import Status, Turn


class Repeated(Exception):
    """The request's idempotency key already has a turn."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn


def claim(
    tx: Tx,
    leases: Leases,
    rates: Rates,
    turn: Turn,
    caller: Caller,
    request: TurnRequest,
    cached: State | None,
) -> tuple[Turn, QueuePosition, list[str]]:
    """Record and queue the turn. Returns it, its place in the queue, and the turns that it interrupted.

    `cached` is the session's state in this replica's cache. The position brings what that log lacks.
    """
    position = leases.arrive(tx, turn.id, turn.session_id, caller.tenant)
    position.snapshot.session.require_native()
    owner, idempotency = position.snapshot.session.tenant, request.idempotency
    carried: tuple[str, ...] = ()
    if idempotency is not None and (failed := earlier_turn(tx, owner, idempotency)):
        for held in position.ahead:
            if failed.id in unanswered.chain(tx, turn.session_id, held):
                _repeat(tx, turn.session_id, held)
        turns.hand_over(tx, failed, turn.id)
        carried = failed.input.interrupts if failed.input else ()
    rates.admit(tx, rates.on_turns(tx, position.snapshot, caller), turn.id)

    interrupted = []
    if position.ahead:
        if request.on_busy == "reject" and position.rivals:
            detail = 'Another request holds this session. Wait, or send on_busy "queue" or "interrupt".'
            raise Conflict("session_busy", detail, retry_after=1)
        if request.on_busy == "interrupt":
            interrupted = leases.interrupt(tx, turn.session_id, position)
        leases.check_room(
            position.replace(ahead=tuple(held for held in position.ahead if held not in interrupted))
        )
        turn = turn.replace(status=Status.QUEUED)
    if (carried or interrupted) and request.callbacks.rewrite is None:
        turn = turn.replace(input=request.input.replace(interrupts=(*carried, *interrupted)))
    key, digest = (idempotency.key, idempotency.digest) if idempotency else (None, None)
    turns.insert(tx, turn, position.snapshot.tickets, owner, key, digest)
    return turn, position.replace(snapshot=with_tail(tx, position.snapshot, cached)), interrupted


def earlier_turn(tx: Tx, tenant: str, idempotency: Idempotency) -> Turn | None:
    """Return the key's turn if it failed unanswered, or None for a new key. Otherwise raise `Repeated`."""
    if (found := turns.by_key(tx, tenant, idempotency.key)) is None:
        return None
    turn, digest = found
    if digest != idempotency.digest:
        raise Invalid(
            "idempotency_key_reused", "This Idempotency-Key was used for another request. Use a new key."
        )
    if turn.status is Status.FAILED and turn.outcome.usage is None and turn.outcome.message_range is None:
        if turn.replaced_by:
            _repeat(tx, turn.session_id, turn.replaced_by)
        return turn
    raise Repeated(turn)


def _repeat(tx: Tx, session_id: str, turn_id: str) -> None:
    """Raise `Repeated` for the turn that took over a retry's input, so that it is not answered twice."""
    if (turn := turns.find(tx, session_id, turn_id)) is not None:
        raise Repeated(turn)
