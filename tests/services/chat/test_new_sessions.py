"""The sessions that the endpoint makes without being asked."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Fault, Reply
from tests.services.learning.steps import LEARNS, add, create
from tests.support.chat_client import Client, assistant, sessions, user
from tests.support.world import ok


@pytest.mark.store
def test_a_chat_with_no_user_keeps_its_memory_and_skills_when_it_forks(world):
    world.profile(toml=LEARNS)
    world.sim.script(Reply(calls=[add("Likes tea."), create("brew")]), Reply("Saved."))
    chat = Client(world).say("remember", "two")
    fork = chat.copy(2).say("an edit").session

    document = ok(world.http.get(f"/sessions/{fork}/export"))
    assert [entry["text"] for entry in document["memory"]["memory"]] == ["Likes tea."]
    assert list(document["skills"]) == ["brew"]


@pytest.mark.store
def test_repeats_of_one_request_at_once_leave_one_session(world):
    chat = Client(world)
    world.http.get("/healthz")
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: chat.post(user("hi"), headers={"Idempotency-Key": "k"}), range(8)))
    assert [reply.headers["x-session-id"] for reply in replies] == sessions(world) * 8


@pytest.mark.parametrize("stream", [False, True])
def test_a_first_turn_that_fails_leaves_no_session(world, stream):
    world.sim.script(Fault(400, "No."))
    failed = Client(world).post(user("a"), assistant("b"), user("c"), stream=stream)

    assert "No." in failed.json()["error"]["message"]
    assert "x-session-id" not in failed.headers
    assert sessions(world) == []


def test_retries_of_a_failing_edit_share_one_fork(world):
    chat = Client(world).say("one", "two")
    world.sim.script(*[Fault(401)] * 2)
    forks = {chat.copy(2).post(user("an edit")).headers["x-session-id"] for _ in range(2)}

    assert sessions(world) == [*forks, chat.session]
    assert len(forks) == 1
