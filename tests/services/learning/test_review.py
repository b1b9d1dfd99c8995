"""What a review sends, when it runs, and what it reports."""

import logging
import threading

import pytest

from app.simulator import Call, Fault, Reply
from tests.services.learning.steps import (
    LEARNS,
    WEATHER,
    add,
    call,
    create,
    held_review,
    manage,
    notices,
    patch_memory,
    remember,
    remembered,
    review,
    reviews,
    skill_md,
    start_review,
    started,
    use,
)
from tests.support.parity import MARKER, divergence
from tests.support.world import KINDS, ok, until

THINKING = {
    "anthropic": 'extra = { thinking = { type = "adaptive" } }',
    "openai": 'extra = { reasoning = { effort = "high" } }',
    "openai-compatible": 'extra = { reasoning_effort = "high" }',
}


def reviewing(world, settings, **profile):
    world.profile(toml=f"{LEARNS}[review]\n{settings}\n", **profile)


@pytest.mark.parametrize("kind", KINDS)
def test_the_request_is_the_parents_last_with_its_reply_and_one_message(world, kind):
    reviewing(world, "every_turns = 2", kind=kind, provider=THINKING[kind])
    session = started(world, tools=[WEATHER], toolsets=["memory"])
    world.sim.script(
        Reply("Noted.", reasoning="They like tea."),
        Reply(reasoning="Worth keeping.", calls=[Call("weather"), add("Likes tea.")]),
        Reply("Done."),
    )
    world.turn(session, "I like tea.")
    world.settle()
    turn = world.turn(session, "Thanks.")

    _, parent, first, second, following = world.sim.requests
    assert divergence(parent, first) is None and divergence(first, second) is None
    assert first.tool_names == ["memory", "weather"]
    assert first.messages[len(parent.messages) : -1] == following.messages[len(parent.messages) : -1]
    assert b"They like tea." in first.body and "background review" in first.last_text
    assert "skill_manage" not in first.last_text
    assert b"a review may use only" in second.body
    assert min(first.cached_tokens, following.cached_tokens) >= 0.95 * parent.input_tokens
    assert (turn["cache"]["prefix"], turn["cache"]["cause"]) == ("extended", None)
    assert remembered(world) == ["Likes tea."]


def test_a_later_step_marks_and_reads_all_of_the_one_before(world):
    review(world, started(world), *(add(f"Fact {number}.") for number in range(30)))
    first, second = reviews(world.sim)
    assert "cache_control" in second.messages[len(first.messages) - 1]["content"][-1]
    assert second.cached_tokens == first.input_tokens


def test_a_review_runs_after_every_nth_completed_turn_and_only_if_configured(world):
    world.profile("quiet", toml=LEARNS)
    reviewing(world, "every_turns = 2")
    sessions = [world.session(), world.session(profile="quiet"), world.session(toolsets=[])]
    for _ in range(5):
        for session in sessions:
            world.turn(session, "More.")
        world.settle()
    assert [(r.session_id, len(r.messages)) for r in reviews(world.sim)] == [
        (sessions[0], 5),
        (sessions[0], 9),
    ]


def test_a_review_that_cannot_run_says_why(world):
    for session, code in [
        (world.session(), "nothing_to_review"),
        (started(world, toolsets=[]), "review_unavailable"),
    ]:
        assert ok(world.http.post(f"/sessions/{session}/review"), 409)["code"] == code


def test_a_review_stops_at_its_step_limit_and_is_booked_to_the_parent(world):
    reviewing(world, "max_steps = 3")
    session = started(world)
    world.sim.responder = lambda request: Reply(calls=[call("skill_view", name="absent")])
    start_review(world, session)
    world.settle()

    sent = [request.input_tokens for request in reviews(world.sim)]
    assert len(sent) == 3
    booked = world.sql("SELECT session_id, input_tokens FROM calls WHERE purpose = 'review' ORDER BY id")
    assert booked == [(session, tokens) for tokens in sent]
    assert world.metric("tokens_total", purpose="review", kind="output") > 0
    assert world.metric("cache_breaks_total") == 0


def test_a_review_during_an_open_round_leaves_the_round_open(world):
    session = world.session(user="ana", tools=[WEATHER])
    world.sim.script(Reply(calls=[Call("weather")]))
    [asked] = world.turn(session, "Is it raining?")["tool_calls"]

    review(world, session, add("Asks about rain."))

    assert remembered(world) == ["Asks about rain."]
    assert world.turn(session, tool_results=[{"id": asked["id"], "content": "Dry."}])["status"] == "completed"
    assert b"outcome is unknown" not in world.last.body


def test_the_review_is_told_what_is_saved_only_where_the_prompt_is_out_of_date(world):
    remember(world, "Likes tea.")
    session = started(world)

    def asked():
        start_review(world, session)
        world.settle()
        return world.last.last_text

    assert "saved now" not in asked()
    remember(world, "Likes cake.")
    assert "- Likes tea.\n- Likes cake." in asked()
    ok(patch_memory(world, *({"action": "remove", "old_text": text} for text in ("tea", "cake"))))
    assert "Nothing is saved now" in asked()


def test_the_review_reaches_its_tool_when_a_client_tool_has_taken_the_name(world):
    session = started(world, tools=[WEATHER | {"name": "memory"}])
    review(
        world, session, add("Refused."), call("memory_memory", target="memory", action="add", content="Kept.")
    )
    assert "With memory_memory" in reviews(world.sim)[0].last_text
    assert remembered(world) == ["Kept."]


@pytest.mark.store
def test_a_review_survives_a_restart_and_runs_on_one_replica(world):
    session = started(world)
    with held_review(world, session, add("From the first attempt.")):
        world.sim.script(Reply(calls=[add("From the second.")]), Reply("Done."))
        world.restart()
        others = [world.replica(), world.replica()]
    for replica in others:
        replica.settle()
    until(lambda: not world.sql("SELECT 1 FROM jobs"))

    assert len(reviews(world.sim)) == 3
    assert remembered(world) == ["From the second."]


@pytest.mark.store
def test_a_review_that_has_passed_to_another_replica_writes_nothing(world):
    session = started(world)
    with held_review(world, session, add("Late.")):
        world.sql("UPDATE jobs SET runner = 'another'")
    assert (remembered(world), len(reviews(world.sim))) == ([], 1)


def test_a_failed_review_keeps_what_it_had_saved_and_harms_no_turn(world):
    session = started(world)
    world.sim.script(Reply(calls=[add("Kept.")]), Fault(400))
    start_review(world, session)
    world.settle()
    turn = world.turn(session, "Again.")
    assert (remembered(world), turn["cache"]["prefix"]) == (["Kept."], "extended")
    assert [notice["text"] for notice in turn["notices"]] == ["Memory updated."]


@pytest.mark.parametrize("mode", ["off", "on", "verbose"])
def test_notices_outlive_the_review_and_the_log_holds_no_content(world, caplog, mode):
    caplog.set_level(logging.INFO, "app.services.learning")
    reviewing(world, f'notifications = "{mode}"')
    remember(world, "Old secret.", "r" * 70)
    session = started(world)
    batch = [
        {"action": "add", "content": "a" * 130},
        {"action": "replace", "old_text": "Old", "content": "New\nsecret."},
        {"action": "remove", "old_text": "rrr"},
    ]
    review(
        world,
        session,
        call("memory", target="memory", operations=batch),
        add("Is a secret agent.", "user"),
        add("Refused. " * 300),
        create("ship", description="A secret way."),
        manage("patch", "ship", old_text="one", new_text="two"),
        manage("edit", "ship", content=skill_md("ship", description="A better way.")),
        manage("delete", "ship"),
    )
    logged = [record.getMessage().partition(": ")[2] for record in caplog.records]
    world.restart()

    expected = {
        "off": [],
        "on": ["Memory updated.", "Skills updated."],
        "verbose": [
            f"Memory entry added: {'a' * 120}…",
            "Memory entry replaced: New secret.",
            f"Memory entry removed: {'r' * 60}…",
            "User profile entry added: Is a secret agent.",
            "Skill ship created: A secret way.",
            'Skill ship patched: "one" -> "two"',
            "Skill ship rewritten: A better way.",
            "Skill ship deleted.",
        ],
    }[mode]
    assert [notice["text"] for notice in world.turn(session, "Next.")["notices"]] == expected
    assert world.turn(session, "Next.")["notices"] == []
    assert notices(world, session) == expected
    assert {"memory add", "memory replace", "memory remove", "user add", "skill patch"} <= set(logged)
    assert "secret" not in caplog.text


def test_a_turns_own_writes_and_an_empty_review_make_no_notice(world):
    session = world.session(user="ana")
    use(world, session, add("Likes tea."))
    review(world, session, add("Likes tea."))
    assert notices(world, session) == []


def test_another_spelling_of_the_sessions_model_and_provider_still_replays(world):
    provider = f'kind = "anthropic"\nbase_url = "{world.sim_url}/"'
    reviewing(world, f'model = "Claude-Sonnet-5-5"\n[review.provider]\n{provider}')
    review(world, started(world), add("Likes tea."))
    assert divergence(*world.sim.requests[:2]) is None


def test_another_model_gets_the_digest_without_cache_markers(world):
    reviewing(world, 'model = "claude-haiku-5-5"\nevery_turns = 100')
    world.expect_break("the digest's two steps", times=2, purpose="review", counted=False)
    session = world.session(user="ana", tools=[WEATHER])
    world.sim.script(Reply(calls=[call("skill_view", name="old-argument")]), Reply("a" * 500))
    world.turn(session, "u" * 500)
    for number in range(12):
        world.turn(session, f"Recent {number}\nuser: " + "w" * 500)
    touched = world.sql("SELECT touched_at FROM sessions")
    world.clock.advance(10)

    review(world, session, add("Writes at length."))

    first, second = reviews(world.sim)
    lines = first.messages[0]["content"][0]["text"].splitlines()
    assert lines[:3] == [f"user: {'u' * 300}…", "assistant:  [calls skill_view]", f"assistant: {'a' * 200}…"]
    assert len(lines) == 3 + 24 and "w" * 500 in lines[3]
    assert (first.json["model"], len(first.messages)) == ("claude-haiku-5-5", 1)
    assert first.tool_names == ["memory", "skill_manage", "skill_view"]
    assert not MARKER.search(first.body + second.body) and divergence(first, second) is None
    assert remembered(world) == ["Writes at length."]
    assert world.sql("SELECT touched_at FROM sessions") == touched
    assert world.sql("SELECT DISTINCT model FROM calls WHERE purpose = 'review'") == [("claude-haiku-5-5",)]


@pytest.mark.parametrize("kind", ["openai", "openai-compatible"])
def test_another_provider_gets_a_digest_that_fits_its_window(world, kind):
    other, url = world.provider()
    other.context_window = 4000
    provider = f'kind = "{kind}"\nbase_url = "{url}/v1"\napi_key_env = "TEST_KEY"\n'
    provider += "context_window = 4000\nmax_output_tokens = 500"
    reviewing(world, f'model = "{KINDS[kind][0]}"\nevery_turns = 6\n[review.provider]\n{provider}')
    other.script(Reply(calls=[add("Pastes logs.")]), Reply("Done."))
    session = world.session(user="ana")
    for number in range(6):
        world.turn(session, f"Log {number}: " + "word " * 2000)
    world.settle()

    assert reviews(world.sim) == [] and remembered(world) == ["Pastes logs."]
    assert "Log 5" in other.requests[0].last_text and "Log 0" not in other.requests[0].last_text
    assert other.requests[0].cache_write_tokens == 0


def test_a_review_starts_while_a_turn_is_running(world):
    session, gate = started(world), threading.Event()
    world.sim.script(Reply("Slow.", gate=gate))
    turn = threading.Thread(target=world.turn, args=[session, "Take your time."])
    turn.start()
    until(lambda: len(world.sim.requests) == 2 and world.last.status)
    world.expect_break(
        "the review's two steps lack the turn that is not committed yet",
        times=2,
        purpose="review",
        counted=False,
    )
    try:
        review(world, session, add("Patient."))
    finally:
        gate.set()
        turn.join()
    assert divergence(world.sim.requests[0], reviews(world.sim)[0]) is None
    assert remembered(world) == ["Patient."]
