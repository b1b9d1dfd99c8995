"""Finds the input of turns that ended before any reply, so that a later turn can send it."""

from collections.abc import Sequence

from app.errors import Conflict
from app.services.conversation.conversations import Conversation
from app.services.turns.request import Rewrite
from app.store import turns
from app.store.database import Database
from app.store.tx import Tx
from app.values.messages import Message, Role
from app.values.turns import Turn, TurnInput


async def carried(database: Database, given: TurnInput, stored: Conversation) -> Rewrite:
    """Return the rewrite that sends the input of the interrupted turns before this turn's own."""
    return await database.read(lambda tx: _after_interrupted(tx, given, stored))


def chain(tx: Tx, session_id: str, turn_id: str) -> list[str]:
    """Return the turn's id, and those of the turns that it regenerates through unanswered regenerations."""
    found = [turn_id]
    while (turn := turns.find(tx, session_id, found[-1])) and turn.input and turn.input.regenerates:
        found.append(turn.input.regenerates)
    return found


def input_again(tx: Tx, turn: Turn, given: TurnInput) -> TurnInput:
    """Return the input for regenerating an unanswered turn. Its approvals are not applied again."""
    if not _is_unanswered(turn) or turns.is_followed(tx, turn.session_id, turn.id):
        raise Conflict("turn_not_in_history", "That turn has no reply, and the conversation has gone on.")
    old = turn.input or TurnInput()
    return old.edited(given).replace(approvals=())


def sent_again(tx: Tx, turn: Turn, given: TurnInput, stored: Conversation, tried: Sequence[str]) -> Rewrite:
    """Return the rewrite that replaces an unanswered `turn`, and the regenerations that have `tried` to."""
    again = input_again(tx, turn, given)
    rewrite = _after_interrupted(tx, again, stored)
    if not (again.parts or rewrite.earlier or stored.state.round):
        raise Conflict("turn_not_in_history", "That turn has no input that is still to be answered.")
    return rewrite.replace(replaced=(*rewrite.replaced, *tried, turn.id))


def interrupted(tx: Tx, session_id: str, given: TurnInput) -> dict[str, TurnInput]:
    """Return the inputs that `given` carries, oldest first, by the ids of their turns."""
    found: dict[str, TurnInput] = {}
    left = list(given.interrupts)
    while left:
        turn = turns.find(tx, session_id, left.pop())
        if turn and turn.input and turn.id not in found and _is_unanswered(turn):
            found[turn.id] = turn.input
            left += turn.input.interrupts
    return {turn_id: found[turn_id] for turn_id in sorted(found)}


def _after_interrupted(tx: Tx, given: TurnInput, stored: Conversation) -> Rewrite:
    found = interrupted(tx, stored.session.id, given)
    inputs = list(found.values())
    awaited = {call.id for call in stored.state.awaited}
    answers = (each.results for each in inputs if {result.id for result in each.results} == awaited)
    context = {name: fact for each in (*inputs, given) for name, fact in each.context.items()}
    return Rewrite(
        stored,
        input=given.replace(results=given.results or next(answers, ()), context=context),
        earlier=tuple(
            Message(Role.USER, each.parts, client_id=each.client_id) for each in inputs if each.parts
        ),
        replaced=tuple(found),
    )


def _is_unanswered(turn: Turn) -> bool:
    return turn.status.finished and turn.outcome.message_range is None and turn.replaced_by is None
