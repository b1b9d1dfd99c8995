"""A session that its provider cannot serve goes to the fallback once, and returns at a free moment."""

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.chat_client import Client, user
from tests.support.edits import edit
from tests.support.scenes import WEATHER, answer_briefly, post, results, talk
from tests.support.world import KINDS, events, ok

OUTAGE = [Fault(529)] * 3
"""The first attempt and both retries."""
THINKING = 'extra = { thinking = { type = "adaptive" } }'


def with_fallback(world, kind="openai", model=None, toml="", **options):
    """Returns the fallback's simulator."""
    spare, url = world.provider()
    usual_model, path = KINDS[kind]
    table = f'[fallback]\nmodel = "{model or usual_model}"\n'
    table += f'[fallback.provider]\nkind = "{kind}"\nbase_url = "{url}{path}"\napi_key_env = "SPARE_KEY"'
    world.environ["SPARE_KEY"] = "sk-the-spare-key"
    world.profile(toml=f"{toml}\n{table}", **options)
    return spare


def fallen(world, **body):
    session = world.session(**body)
    world.turn(session, "Hello.")
    world.sim.script(*OUTAGE)
    assert world.turn(session, "Still there?")["cache"]["cause"] == "model_switch"
    return session


@pytest.mark.parametrize("stream", [False, True])
def test_an_outage_moves_the_session_once_and_for_good(world, kind, stream):
    spare, session = with_fallback(world, kind, provider=THINKING), world.session()
    world.turn(session, "Hello.")
    world.sim.script(*OUTAGE)
    turn = world.turn(session, "Still there?", stream=stream)
    assert (turn["model"], turn["cache"]["cause"], turn["cache"]["also"]) == (
        KINDS[kind][0],
        "model_switch",
        [],
    )
    assert turn["text"].count("Still there?") == 1

    world.restart()
    assert world.turn(session, "Go on.")["cache"]["cause"] is None
    assert (len(world.sim.requests), len(spare.requests)) == (4, 2)
    last = spare.requests[-1]
    assert b"Hello." in last.body and b"signature" not in last.body and last.cached_tokens > 1000
    assert "sk-the-spare-key" in str(last.headers) and "sk-test-provider-key" not in str(last.headers)
    assert world.sql("SELECT COUNT(*) FROM calls WHERE cause IS NOT NULL")[0][0] == 1

    world.turn(world.session(), "A new session tries the provider first.")
    assert len(spare.requests) == 2


def test_a_fallback_can_be_another_model_of_the_same_provider(world):
    world.profile(toml='[fallback]\nmodel = "claude-opus-5-5"')
    world.expect_break("the move, which this provider sees")
    session = fallen(world)
    assert world.turn(session, "Go on.")["model"] == world.last.json["model"] == "claude-opus-5-5"
    assert world.metric("fallbacks_total") == world.metric("cache_breaks_total") == 1


@pytest.mark.parametrize(
    ("first", "fault", "attempts"),
    [
        ("openai", Fault(429, code="insufficient_quota"), 1),
        ("openai", Fault(code="insufficient_quota", in_stream=True, before_output=True), 1),
        ("openai-compatible", Fault(402, "Insufficient Balance"), 1),
        ("anthropic", Fault(400, "Your credit balance is too low to access the Anthropic API."), 1),
        ("anthropic", Fault(429), 3),
        ("anthropic", Fault(429, headers={"retry-after": "600"}), 1),
    ],
)
def test_a_spent_account_or_a_lasting_rate_limit_moves_the_session_once(world, first, fault, attempts):
    spare, url = world.provider()
    table = (
        f'[fallback]\nmodel = "local"\n[fallback.provider]\nkind = "openai-compatible"\nbase_url = "{url}/v1"'
    )
    world.profile(kind=first, toml=table)
    session = world.session()
    world.turn(session, "Hello.")
    world.sim.responder = lambda request: fault

    turns = [world.turn(session, text, stream=True) for text in ("Still there?", "Go on.")]
    assert [(turn["model"], turn["cache"]["cause"]) for turn in turns] == [
        ("local", "model_switch"),
        ("local", None),
    ]
    assert (len(world.sim.requests), len(spare.requests)) == (1 + attempts, 2)
    assert b"Hello." in spare.requests[0].body
    assert world.metric("fallbacks_total") == world.metric("cache_breaks_total") == 1


@pytest.mark.parametrize(
    ("faults", "status"),
    [
        ([Fault(529), Fault(429)], 200),
        ([Fault(401)], 502),
        ([Fault(400)], 400),
        ([Fault(400, "messages.0: 'Your credit balance is too low' is no role")], 400),
        ([Fault(403, "Country, region, or territory not supported")], 502),
        ([Fault(451)], 400),
        *(([Fault(status, code="data_residency_mismatch")], 502) for status in (400, 402, 429)),
        ([Fault(402, type="billing_error", code="data_residency_mismatch")], 502),
    ],
)
def test_a_passing_fault_or_a_refusal_moves_nothing(world, faults, status):
    spare, session = with_fallback(world), world.session()
    world.sim.script(*faults)
    assert (world.post_turn(session, "Hello.").status_code, spare.requests) == (status, [])


@pytest.mark.parametrize("then", [Fault(429), Fault(529), Fault(402)])
def test_a_refused_request_stays_whatever_the_search_for_its_cause_meets(world, then):
    spare, session = with_fallback(world), world.session()
    world.turn(session, "A history that is long enough to be searched. " * 100)
    world.sim.script(Fault(400))
    world.sim.responder = lambda request: then
    assert world.post_turn(session, "Go on.").status_code >= 400
    assert (len(world.sim.requests) > 2, spare.requests) == (True, [])


def test_the_providers_other_endpoints_come_before_the_fallback(world):
    second, url = world.provider()
    spare, session = with_fallback(world, url=[world.sim_url, url]), world.session()
    for sim in (world.sim, second):
        sim.script(*OUTAGE)
    world.turn(session, "Hello.")
    assert [len(sim.requests) for sim in (world.sim, second, spare)] == [3, 3, 1]


def test_streams_that_keep_breaking_move_the_next_turn(world):
    spare, session = with_fallback(world), world.session()
    for _ in range(2):
        world.sim.script(Fault(cut=True))
        *_, (_, _, turn) = events(world.post_turn(session, "Hello.", stream=True).text)
        assert (turn["status"], spare.requests) == ("failed", [])
    assert world.turn(session, "Hello.", stream=True)["model"] == KINDS["openai"][0]


@pytest.mark.store
@pytest.mark.parametrize("faults", [OUTAGE, [Fault(400)] * 9])
def test_a_fallback_that_fails_too_leaves_the_session_as_it_was(world, faults):
    spare, session = with_fallback(world, provider=THINKING), world.session()
    world.turn(session, "Hello.")
    world.sim.script(*OUTAGE)
    spare.script(*faults)
    problem = ok(world.post_turn(session, "Still there?"), 502)
    assert problem["code"] == "provider_unavailable" and "fallback failed too" in problem["detail"]

    world.restart()
    assert world.turn(session, "And now?")["cache"]["cause"] is None
    assert b"signature" in world.last.body


def test_an_outage_in_a_tool_round_keeps_the_call_and_its_result(world, kind):
    spare, session = with_fallback(world, kind), world.session(tools=[WEATHER])
    world.sim.script(Reply(calls=[Call("weather", '{"city": "Oslo"}')]), *OUTAGE)
    turn = world.turn(session, "How is Oslo?")
    assert world.turn(session, tool_results=results(turn, "Heavy rain."))["cache"]["cause"] == "model_switch"
    assert [request.tool_names for request in spare.requests if b"Heavy rain." in request.body] == [
        ["weather"]
    ]


@pytest.mark.parametrize(
    ("moment", "cause"),
    [("cold", "cache_expired"), ("compaction", "compression"), ("refresh", "system_prompt_rebuild")],
)
def test_a_session_returns_when_its_cache_is_lost_anyway(world, moment, cause):
    spare = with_fallback(world)
    answer_briefly(world)
    spare.responder = world.sim.responder
    session = fallen(world, model="claude-opus-5-5")
    talk(world, session)
    world.clock.advance(1000)
    assert world.turn(session, "Not yet.", model=KINDS["openai"][0])["model"] == KINDS["openai"][0]
    match moment:
        case "cold":
            world.clock.advance(2000)
        case "compaction":
            post(world, session, "compact")
            world.expect_break("the summary")
        case "refresh":
            edit(world)
            world.refresh()
            world.expect_break("the new prompt")
    turn = world.turn(session, "Now.")
    assert (turn["model"], turn["cache"]["cause"]) == ("claude-opus-5-5", cause)
    assert "model_switch" in turn["cache"]["also"]
    assert b"Now." in world.last.body and world.metric("cache_breaks_total") == 2
    assert world.turn(session, "Go on.")["cache"]["cause"] is None


def test_a_return_to_a_provider_that_is_still_down_costs_no_switch(world):
    spare = with_fallback(world)
    session = fallen(world)
    world.clock.advance(3000)
    world.sim.script(*OUTAGE)
    cache = world.turn(session, "Back again.")["cache"]
    assert (cache["cause"], cache["also"], len(spare.requests)) == ("cache_expired", [], 2)


def test_a_fallback_added_in_an_outage_serves_live_sessions_until_it_is_withdrawn(world):
    session = world.session(tools=[WEATHER])
    world.turn(session, "Hello.")
    spare = with_fallback(world)
    world.refresh(mode="new_sessions")
    world.sim.script(*OUTAGE)
    spare.script(Reply(calls=[Call("weather")]))
    turn = world.turn(session, "How is it?")

    world.profile()
    world.refresh(mode="new_sessions")
    turn = world.turn(session, tool_results=results(turn))
    assert (turn["model"], turn["cache"]["cause"]) == (KINDS["anthropic"][0], "model_switch")


def test_pings_and_an_imported_copy_stay_on_the_fallback(world):
    spare = with_fallback(world, toml="[cache]\nkeep_warm_pings = 1")
    session = fallen(world)
    world.clock.advance(1650)
    world.settle()
    assert spare.requests[-1].purpose == "keep_warm"

    export = ok(world.http.get(f"/sessions/{session}/export"))
    ok(world.http.delete(f"/sessions/{session}"), 204)
    ok(world.http.post("/sessions/import", json=export), 201)
    assert world.turn(session, "Again.")["cache"]["prefix"] == "extended"
    assert b"Again." in spare.requests[-1].body


def test_a_history_too_long_for_the_fallback_is_compacted_there(world):
    spare = with_fallback(world)
    answer_briefly(world)
    spare.responder = world.sim.responder
    session = world.session()
    talk(world, session)
    world.sim.script(*OUTAGE)
    spare.script(Fault(400, "prompt is too long", code="context_length_exceeded"))
    assert world.turn(session, "Still there?")["model"] == KINDS["openai"][0]
    assert [request.purpose for request in spare.requests] == ["turn", "compaction", "turn"]


def test_a_chat_client_can_edit_what_it_said_before_the_move(world):
    spare, client = with_fallback(world), Client(world, name="one")
    client.say("One.", "Two.")
    world.sim.script(*OUTAGE)
    client.say("Three.", "Four.")
    world.expect_break("the edit")
    client.history[2] = user("Zwei.")
    client.say("Five.")
    assert [request.status for request in spare.requests] == [200] * 3
    assert b"Zwei." in spare.requests[-1].body and b"One." in spare.requests[-1].body


def test_a_regeneration_falls_back_too_and_replaces_nothing_if_both_are_down(world):
    spare, session = with_fallback(world), world.session()
    world.turn(session, "Hello.")
    path = f"turns/{world.turn(session, 'Go on.')['id']}/regenerate"
    said = world.messages(session)
    world.sim.script(*OUTAGE)
    spare.script(*OUTAGE)
    post(world, session, path, 502)
    assert world.messages(session) == said

    world.sim.script(*OUTAGE)
    assert post(world, session, path)["cache"]["cause"] == "model_switch"
    assert world.turn(session, "And then?")["cache"]["cause"] is None


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("[fallback]", "needs a model, a [fallback.provider] or both"),
        ('[fallback.provider]\nkind = "openai"', "needs a model, since its provider is of another kind"),
        (
            '[fallback]\nmodel = "m"\nprovider = { kind = "openai", extra = { conversation = "c" } }',
            "fallback.provider.extra cannot be sent",
        ),
    ],
)
def test_a_fallback_that_could_not_work_is_refused_before_any_outage(world, table, cause):
    world.profile(toml=table)
    assert cause in world.http.post("/sessions", json={}).json()["detail"]
