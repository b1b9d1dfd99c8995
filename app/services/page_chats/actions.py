"""Decides which native request stands for what a page has sent. Pure functions."""

from typing import Literal

from app.errors import Conflict, Invalid
from app.services.page_chats.view import Answer, Chat, Question
from app.services.tools import rounds
from app.services.turns import cuts
from app.values.base import Value
from app.values.messages import Part, ToolResult
from app.values.turns import Decision, Status, Turn, TurnInput


class Sent(Value):
    """The end of a page's messages, and what it asks for."""

    asks: Literal["send", "edit", "regenerate", "continue"]
    id: str
    """The id of its last message."""
    parts: tuple[Part, ...] = ()
    results: tuple[ToolResult, ...] = ()
    """Every result in its last answer. Only those of calls that are open are believed."""
    decisions: tuple[Decision, ...] = ()
    replaces: str | None = None
    """The id of the message to edit or regenerate, if the page names one."""
    discard_later: bool = False
    digest: str = ""
    """The same for every copy of the request."""

    @property
    def question_id(self) -> str:
        return (self.asks == "edit" and self.replaces) or self.id


class Action(Value):
    """A turn to start or to follow. With neither, the page has more to send before a turn can start."""

    input: TurnInput | None = None
    regenerates: str | None = None
    follows: str | None = None
    answer: Answer | None = None
    """The stored answer that the turn goes on with."""


def decide(chat: Chat, sent: Sent) -> Action:
    if sent.digest == chat.last_request and _is_repeat(chat, sent, newest := chat.turns[-1]):
        answer = chat.answer_of(newest.id)
        if answer and sent.asks == "continue":
            return Action(follows=newest.id, answer=_as_page_held_it(answer, newest, sent))
        return Action(follows=newest.id, answer=answer)
    if sent.asks == "continue":
        return _continued(chat, sent)
    if (question := chat.question(sent.question_id)) is None:
        return _new_message(chat, sent)
    return _asked_again(chat, sent, question)


def _is_repeat(chat: Chat, sent: Sent, newest: Turn) -> bool:
    """Whether a request like the one that started the newest turn is a copy of it, and no new attempt."""
    if not newest.status.finished:
        return True
    if sent.asks == "regenerate":  # asking twice is usual, but not for an answer that is gone
        return newest.status is Status.COMPLETED and sent.replaces not in (
            None,
            *(m.id for m in chat.messages),
        )
    return newest.status in (Status.COMPLETED, Status.REQUIRES_ACTION)


def _as_page_held_it(answer: Answer, turn: Turn, sent: Sent) -> Answer:
    """Return the answer as the page held it when it started that turn."""
    rows = tuple(row for row in answer.rows if row.turn_id != turn.id)
    calls = {call.id for row in rows for call in row.message.tool_calls if call.run_by == "client"}
    return Answer(answer.id, turn.id, rows, tuple(result for result in sent.results if result.id in calls))


def _answers(chat: Chat, sent: Sent) -> tuple[tuple[ToolResult, ...], tuple[Decision, ...]]:
    """Return the results and decisions that the open round waits for, of those that were sent."""
    state = chat.session.state
    results, decisions = {each.id: each for each in sent.results}, {each.id: each for each in sent.decisions}
    return (
        tuple(results[call.id] for call in state.awaited if call.id in results),
        tuple(decisions[call.id] for call in state.approvals if call.id in decisions),
    )


def _continued(chat: Chat, sent: Sent) -> Action:
    state, answer = chat.session.state, chat.messages[-1] if chat.messages else None
    results, decisions = _answers(chat, sent)
    if isinstance(answer, Answer) and answer.id == sent.id:
        answer = answer.replace(results=results, decisions=decisions)
        if len(results) < len(state.awaited) or len(decisions) < len(state.approvals):
            if results or decisions:
                return Action(answer=answer)
        elif results or decisions:
            return Action(TurnInput(results=results, approvals=decisions), answer=answer)
        elif state.round and chat.turns and not chat.unfinished:  # the tools ran, but the model did not reply
            newest, kept = chat.turns[-1], answer.kept(state)
            # The page appends to its message, so the regeneration must drop nothing of it.
            if (newest.input and newest.id == answer.turn_id) or (kept and kept.rows == answer.rows):
                return Action(TurnInput(), newest.id, answer=answer)
    detail = "The last message answers no call that is open. Regenerate it, or load the chat again."
    raise Invalid("wrong_tool_results", detail)


def _new_message(chat: Chat, sent: Sent) -> Action:
    """Send a new message, with whatever the page has answered of the open round."""
    state, (results, decisions) = chat.session.state, _answers(chat, sent)
    if results:
        awaited = {call.id for call in state.awaited}
        results = tuple(each for each in rounds.closing_results(state, results) if each.id in awaited)
    if len(decisions) < len(state.approvals):
        decisions = ()
    return Action(
        TurnInput(sent.parts, results, {}, decisions, interrupts=_unanswered_turns(chat), client_id=sent.id)
    )


def _unanswered_turns(chat: Chat) -> tuple[str, ...]:
    """Return the turns whose input is on the page and got no reply, unless that input was itself refused."""
    if not chat.turns or chat.unfinished or (newest := chat.turns[-1]).input is None:
        return ()
    if newest.error and newest.error.status in (400, 413, 422):
        return ()
    waiting = [each.turn_id for each in chat.messages if isinstance(each, Question) and each.row is None]
    return tuple(filter(None, [*waiting, newest.id if newest.input.results else None]))


def _asked_again(chat: Chat, sent: Sent, question: Question) -> Action:
    """Regenerate or edit the question. A changed one is an edit, whatever the page calls it."""
    after = chat.messages[chat.messages.index(question) + 1 :]
    if question.turn_id is None:
        raise Conflict("turn_not_in_history", "No turn sent that message. Send a new message.")
    changed = not question.says(sent.parts)
    if sent.asks == "send" and not changed and (question.row or chat.unfinished):
        return Action(follows=question.turn_id)

    later = after[1:] if after and isinstance(after[0], Answer) and after[0].turn_id else after
    tried = chat.turns[-1].input if chat.turns else None
    retries_edit = tried is not None and tried.regenerates and tried.parts and tried.client_id == sent.id
    if later and not (sent.asks == "edit" or sent.discard_later or retries_edit):
        raise cuts.LaterTurns
    editing = changed or sent.asks == "edit"
    kept = None
    if not editing and after and isinstance(answer := after[0], Answer):
        kept = answer.kept(chat.session.state.replace(round=()) if later else chat.session.state)
        if kept and kept.rows == answer.rows and answer.results and not chat.session.state.approvals:
            return Action(TurnInput(), answer.turn_id, answer=kept)  # that turn holds the page's results
    given = TurnInput(sent.parts if editing else (), client_id=sent.id)
    return Action(given, question.turn_id, answer=kept)
