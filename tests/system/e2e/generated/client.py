"""Ordinary calls, written as a user of openapi-python-client would."""

import json
import sys

from warmprefix_client import AuthenticatedClient, Client
from warmprefix_client.api.sessions import create_session, get_attachment, get_session, list_messages
from warmprefix_client.api.tokens import create_token
from warmprefix_client.api.turns import create_turn, get_turn, give_feedback, regenerate_turn
from warmprefix_client.models import (
    DocumentIn,
    FeedbackIn,
    OptionsIn,
    RegenerateIn,
    SessionIn,
    TokenIn,
    TurnIn,
)

with Client(sys.argv[1]) as client:
    session = create_session.sync(client=client, body=SessionIn(user="ada")).id
    file = DocumentIn(type_="document", url="data:text/plain,notes")
    body = TurnIn(input_=[file], options=OptionsIn(max_output_tokens=100))
    first = create_turn.sync(session, client=client, body=body)
    second = regenerate_turn.sync(session, first.id, client=client, body=RegenerateIn())
    scored = give_feedback.sync(session, second.id, client=client, body=FeedbackIn(score=1))
    message = list_messages.sync(session, client=client).data[0]
    content = get_attachment.sync_detailed(session, message.id, 0, client=client).content
    missing = get_session.sync("nothing", client=client)
    token = create_token.sync(session, client=client, body=TokenIn()).token

with AuthenticatedClient(sys.argv[1], token) as browser:
    shown = get_turn.sync(session, second.id, client=browser)

kinds = [type(turn).__name__ for turn in (second, shown)]
print(json.dumps([first.text, second.text, scored.feedback.score, content.decode(), missing.code, *kinds]))
