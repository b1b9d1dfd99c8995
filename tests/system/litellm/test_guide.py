"""The vendors' SDKs reach the simulator through LiteLLM's proxy and the service, as the guide says."""

from itertools import pairwise
from uuid import uuid4

import anthropic
import openai
import pytest

from app.simulator import Call, Fault, Reply
from tests.support.parity import divergence
from tests.support.world import ok
from tests.system.litellm.clients import PROXY_KEY, Completions, Messages, Responses


@pytest.fixture
def user(service):
    """A new user, for whom the simulator starts with no cache and no requests."""
    service.sim.reset()
    return f"user-{uuid4().hex[:8]}"


def sessions(service, user):
    return ok(service.http.get("/sessions", params={"user": user}))["data"]


def causes(service, session):
    rows = service.sql("SELECT cause FROM calls WHERE session_id = :id ORDER BY id", id=session["id"])
    return [cause for (cause,) in rows]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("sdk", [Completions, Responses, Messages])
@pytest.mark.parametrize("model", ["support", "claude", "gpt"])
def test_a_chat_with_a_tool_call_is_one_session_that_reads_its_cache(
    service, proxy, user, model, sdk, stream
):
    call = Reply(calls=[Call("weather", '{"city": "Tromsø"}')])
    service.sim.script(Reply("Good day."), call, Reply("Take a coat."), Reply("Goodbye."))
    chat = sdk(proxy, model, user, stream=stream, headers={"X-Session-Id": f"chat-of-{user}"})
    answers = [chat.say(text) for text in ("Hello", "How is the weather?", "Thanks")]
    assert answers == ["Good day.", "Take a coat.", "Goodbye."]

    requests = service.sim.requests
    assert [request.status for request in requests] == [200] * 4
    assert "It rains in Tromsø." in str(requests[2].messages[-1])
    for earlier, later in pairwise(requests):
        # The repair respells the message that it marks, which costs no cache.
        assert model == "claude" or divergence(earlier, later) is None
        assert later.cached_tokens > 0.95 * earlier.input_tokens
    assert chat.cached == [request.cached_tokens for request in requests]
    for request in requests:
        assert PROXY_KEY not in str(request.headers) and "tenant-key" not in str(request.headers)

    (session,) = sessions(service, user)
    assert (session["tenant"], session["profile"]) == ("gateway", model)
    assert session["totals"]["cached_tokens"] == sum(chat.cached)
    assert causes(service, session) == [None] * 4


@pytest.mark.parametrize("sdk", [Completions, Messages])
def test_a_named_chat_keeps_what_its_client_trims_only_if_headers_are_forwarded(
    service, proxy, forwards, user, sdk
):
    chat = sdk(proxy, "support", user, headers={"X-Session-Id": f"chat-of-{user}"})
    service.sim.script(Reply("Noted."), Reply("Yes, we do."))
    chat.say("My order is late")
    chat.say("Do you ship to Oslo?")
    del chat.history[:2]
    chat.say("Thanks")

    assert (b"My order is late" in service.last.body) == forwards
    (session,) = sessions(service, user)
    assert causes(service, session) == [None, None, None if forwards else "history_edit"]


@pytest.mark.parametrize("sdk", [Completions, Messages])
def test_the_relay_gets_a_clients_x_headers_only_if_they_are_forwarded(service, proxy, forwards, user, sdk):
    headers = {"X-Session-Id": "ticket-81", "X-Warmprefix-User": f"named-{user}", "thread-id": "thread-5"}
    sdk(proxy, "claude", user, headers=headers).say("Hello")

    received = service.last.headers
    assert received.get("x-session-id") == ("ticket-81" if forwards else None)
    assert "thread-id" not in received
    assert received["user-agent"].startswith("litellm/")
    assert len(sessions(service, f"named-{user}" if forwards else user)) == 1


@pytest.mark.parametrize("model", ["support", "claude"])
def test_a_failure_that_litellm_retries_leaves_the_question_in_the_chat_once(service, proxy, user, model):
    chat = Completions(proxy, model, user)
    chat.say("Hello")
    # /v1 makes three attempts before LiteLLM sees the failure, and the relay makes one.
    faults = [Fault(500)] * (3 if model == "support" else 1)
    service.sim.script(*faults, Reply("At last."))
    assert chat.say("Where is my order?") == "At last."
    chat.say("Thanks")

    assert service.last.body.count(b"Where is my order?") == 1
    assert service.last.cached_tokens > 0.95 * service.last.input_tokens
    assert len(sessions(service, user)) == 1


def test_each_line_that_the_guide_warns_of_is_needed(service, proxy, user):
    with pytest.raises(anthropic.NotFoundError):
        Messages(proxy, "as-openai-for-messages", user).say("Hello")
    with pytest.raises(openai.NotFoundError):
        Responses(proxy, "as-openai-for-responses", user).say("Hello")
    assert Completions(proxy, "without-user", user).say("Hello")
    assert sessions(service, user) == []
