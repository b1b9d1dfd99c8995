"""The checks that refuse a turn before it changes anything. Pure functions."""

from app.errors import SessionEnded
from app.services.conversation.conversations import Conversation
from app.services.model_calls.targets import Targets
from app.services.profiles.service import check_tenant
from app.services.tools import approvals, rounds
from app.services.turns import options
from app.services.turns.request import TurnRequest


def check_session(stored: Conversation, model: str | None, targets: Targets) -> None:
    """Refuse a session that takes no turns, or a `model` that it may not change to."""
    session, config = stored.session, stored.current_version.config
    if session.status != "open":
        raise SessionEnded
    check_tenant(stored.current_version, session.tenant)
    if model is not None:
        targets.check_model(config, session.state.kind or targets.provider(config).kind, model)


def check_input(conversation: Conversation, request: TurnRequest, targets: Targets) -> None:
    """Refuse input that does not fit the session. Only a new message may leave open calls unanswered."""
    given, state = request.input, conversation.state
    if given.approvals or (request.client.approves_calls and given.results and not given.parts):
        approvals.check(state, given.approvals)
    if given.results or (given.approvals and not given.parts):
        rounds.check_results(state, given.results)
    options.check_attachments(conversation, given.parts, targets)
    if request.options:
        options.check_model(conversation, request, targets)
