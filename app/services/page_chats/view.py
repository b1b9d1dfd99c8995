"""Reads a chat as a page shows it: the transcript as questions and answers, with what is still under way."""

from collections.abc import Callable, Sequence
from typing import Self

from app.services.tools import rounds
from app.services.turns import cuts, unanswered
from app.store import page_chats, sessions, transcript, turns
from app.store.tx import Tx
from app.values.base import Value
from app.values.messages import Message, Part, Role, ToolResult
from app.values.page_chats import EarlyAnswers
from app.values.sessions import Session, State, TranscriptRow
from app.values.turns import Decision, Turn, TurnInput

_READS = 3


class Question(Value):
    """A user's message. It has a `row` once it is in the transcript, and `parts` until then."""

    id: str
    turn_id: str | None
    row: TranscriptRow | None = None
    parts: tuple[Part, ...] = ()

    def says(self, parts: tuple[Part, ...]) -> bool:
        """Whether the parts have its text and as many files. A stored file comes back under another URL."""
        given = Message(Role.USER, parts)
        own = self.row.message if self.row else Message(Role.USER, self.parts)
        return (given.text, len(given.attachments)) == (own.text, len(own.attachments))


class Answer(Value):
    """All the replies and tool results that follow a question, through however many turns."""

    id: str
    """The turn that began it. Unlike a message's number, that is not used again if the reply is lost."""
    turn_id: str | None
    """Its newest turn. A message that the application added has none."""
    rows: tuple[TranscriptRow, ...] = ()
    results: tuple[ToolResult, ...] = ()
    """The results that are on their way into the transcript."""
    decisions: tuple[Decision, ...] = ()

    def kept(self, state: State) -> Self | None:
        """Return what a regeneration keeps of it: all up to the last round in which a tool had an effect."""
        if not (effects := list(rounds.effects_in(self.rows, state))):
            return None
        rows = self.rows[: cuts.end_of_round(self.rows, effects[-1][0]) + 1]
        is_open = len(rows) == len(self.rows)
        closing = rounds.closing_results(state, self.results) if is_open else ()
        shown = {opened.call.id for opened in state.round if opened.shown}
        results = tuple(result for result in closing if result.id not in shown)
        return self.replace(rows=rows, results=results, decisions=())


class Chat(Value):
    session: Session
    messages: list[Question | Answer]
    turns: list[Turn]
    """The unfinished turns and the newest one, in order."""
    last_request: str | None
    """The digest of the request that started the newest turn."""

    @property
    def unfinished(self) -> list[Turn]:
        return [turn for turn in self.turns if not turn.status.finished]

    def question(self, question_id: str) -> Question | None:
        questions = (message for message in self.messages if isinstance(message, Question))
        return next((question for question in questions if question.id == question_id), None)

    def answer_of(self, turn_id: str) -> Answer | None:
        answers = (message for message in self.messages if isinstance(message, Answer))
        return next((answer for answer in answers if answer.turn_id == turn_id), None)

    def with_early(self, early: EarlyAnswers | None) -> Self:
        """Show the early answers in the last message, unless another turn has taken over their round."""
        last, state = self.messages[-1] if self.messages else None, self.session.state
        if not (early and isinstance(last, Answer) and last.turn_id == early.turn_id and state.round):
            return self
        answered = last.replace(results=early.results, decisions=early.decisions)
        return self.replace(messages=[*self.messages[:-1], answered])


def read_all(tx: Tx, session_id: str) -> Chat:
    return _read_steadily(tx, session_id, lambda _: False)


def read_last_exchange(tx: Tx, session_id: str) -> Chat:
    """Read the last stored question and what follows it, with whatever a running turn replaces."""
    return _read_steadily(tx, session_id, lambda _: True)


def read_back_to(tx: Tx, session_id: str, question_id: str) -> Chat:
    """Read the chat from that question on, or all of it if there is no such question."""
    return _read_steadily(tx, session_id, lambda found: found == question_id)


def _read_steadily(tx: Tx, session_id: str, is_first: Callable[[str], bool]) -> Chat:
    """Read the chat's end, back to the question whose id `is_first` accepts. Retry if it changes."""
    session = sessions.get(tx, session_id, None)
    for _ in range(_READS):  # a turn may commit between two of the statements
        chat = _read(tx, session, is_first)
        if (session := sessions.get(tx, session_id, None)).revision == chat.session.revision:
            break
    return chat


def once_said(tx: Tx, session_id: str, question: Question, parts: tuple[Part, ...]) -> bool:
    """Whether the parts are an earlier wording of the question, which an edit has replaced."""
    if question.row is None or question.says(parts):
        return False
    before = next(transcript.backwards(tx, session_id, question.row.number), None)
    numbers = range(before.number + 1 if before else 1, question.row.number)
    replaced = transcript.stretch(tx, session_id, numbers, rewound=True)
    return any(row.id_for_client == question.id and question.replace(row=row).says(parts) for row in replaced)


def _read(tx: Tx, session: Session, is_first: Callable[[str], bool]) -> Chat:
    latest = page_chats.latest_turns(tx, session.id)
    found = [turn for turn_id in latest if (turn := turns.find(tx, session.id, turn_id))]
    waiting = [_chain(tx, turn) for turn in found if turn.input and turn.replaced_by is None]
    replaced = [chain[-1].outcome.message_range[0] for chain in waiting if chain[-1].outcome.message_range]

    rows, end = [], session.state.last_message_number + 1
    floor = min(replaced, default=end)
    for row in transcript.backwards(tx, session.id, end):
        rows.append(row)
        if row.message.role is Role.USER and row.number < floor and is_first(row.id_for_client):
            break
    messages = _grouped(rows[::-1])
    for chain in waiting:
        messages = _with_waiting(tx, session.state, messages, chain)
        turn, last = chain[0], messages[-1] if messages else None
        if turn is not found[-1] and isinstance(last, Question) and last.turn_id == turn.id:
            # An empty answer keeps the place, so that its stream does not land after the next question.
            messages.append(Answer(turn.id, turn.id))
    return Chat(session, messages, found, latest[found[-1].id] if found else None)


def _grouped(rows: Sequence[TranscriptRow]) -> list[Question | Answer]:
    """Group the rows into messages. System messages are the application's, and are left out."""
    groups: list[list[TranscriptRow]] = []
    for row in rows:
        role, first = row.message.role, groups[-1][0] if groups else None
        in_answer = first is not None and first.message.role is Role.ASSISTANT
        if first and in_answer and cuts.is_answer(row) and (first.turn_id or role is Role.TOOL):
            groups[-1].append(row)
        elif role in (Role.USER, Role.ASSISTANT):
            groups.append([row])
    return list(map(_message, groups))


def _message(rows: Sequence[TranscriptRow]) -> Question | Answer:
    first = rows[0]
    if first.message.role is Role.USER:
        return Question(first.id_for_client, first.turn_id, first)
    newest = next(row for row in reversed(rows) if row.message.role is Role.ASSISTANT)
    return Answer(first.turn_id or first.id, newest.turn_id, tuple(rows))


def _chain(tx: Tx, turn: Turn) -> list[Turn]:
    """Return a turn that has stored no reply, and those that it regenerates. Only the last may have one."""
    _, *others = unanswered.chain(tx, turn.session_id, turn.id)
    return [turn, *(found for other in others if (found := turns.find(tx, turn.session_id, other)))]


def _with_waiting(
    tx: Tx, state: State, messages: list[Question | Answer], chain: Sequence[Turn]
) -> list[Question | Answer]:
    """Return the messages as the turn `chain[0]` will leave them when it stores its first reply."""
    turn, origin = chain[0], chain[-1]
    said = next((each for each in chain if each.input and each.input.parts), None)
    client_id = next((each.input.client_id for each in chain if each.input and each.input.client_id), None)
    own = (
        [Question(client_id or f"{said.id}_input", said.id, parts=said.input.parts)]
        if said and said.input
        else []
    )
    if origin.outcome.message_range:
        # A regeneration that ended without a reply has replaced nothing.
        return messages if turn.status.finished else _regenerating(state, messages, turn, origin, own)

    given = origin.input or TurnInput()
    carried = unanswered.interrupted(tx, turn.session_id, given)
    earlier = [
        Question(each.client_id or f"{turn_id}_input", turn_id, parts=each.parts)
        for turn_id, each in carried.items()
        if each.parts
    ]
    if state.round and messages and isinstance(last := messages[-1], Answer):
        results = next((each.results for each in (given, *carried.values()) if each.results), ())
        decisions = () if origin.status.finished else given.approvals
        turn_id = last.turn_id if earlier or own else turn.id
        messages = [*messages[:-1], last.replace(turn_id=turn_id, results=results, decisions=decisions)]
    return [*messages, *earlier, *own]


def _regenerating(
    state: State, messages: list[Question | Answer], turn: Turn, origin: Turn, edited: list[Question]
) -> list[Question | Answer]:
    """Hide what a running regeneration of `origin` is about to replace."""
    for place, answer in enumerate(messages):
        if isinstance(answer, Answer) and any(row.turn_id == origin.id for row in answer.rows):
            if edited:
                ids = [message.id for message in messages[:place]]
                return [*messages[: ids.index(edited[0].id) if edited[0].id in ids else place - 1], *edited]
            kept = answer.kept(state if answer is messages[-1] else state.replace(round=()))
            return [*messages[:place], *([kept.replace(turn_id=turn.id)] if kept else [])]
    return messages
