import threading

import pytest

from app.simulator import Call, Fault, Reply
from tests.routers.http.test_tokens import signed_in
from tests.support.scenes import THINKING, WEATHER, Workshop, calling, post, results
from tests.support.world import KINDS, events, ok, until

AUTO = "auto_title = true\n"
QUESTION = "My spade is bent, can I return it?"
TITLE = "My spade is bent, can I"
"""What the simulator makes of the question."""


def asked(world, session):
    return [each for each in world.sim.requests if (each.session_id, each.purpose) == (session, "title")]


def shown(world, session, **headers):
    found = ok(world.http.get(f"/sessions/{session}", headers=headers))
    return found["title"], found["title_pending"]


def named(world, session, *replies, **turn):
    """Take a turn whose request and title get these replies, and return the title."""
    world.sim.script(*replies)
    world.turn(session, QUESTION, **turn)
    world.settle()
    title, pending = shown(world, session)
    assert not pending
    return title


def while_asking(world, session):
    """Take a turn, and hold the request for its title at the provider until the result is set."""
    gate = threading.Event()
    world.sim.script(Reply("Yes."), Reply("Made up", gate=gate))
    world.turn(session, QUESTION)
    world.run(world.services.jobs.start_due())
    until(lambda: any(request.status for request in asked(world, session)))
    return gate


def test_one_request_from_cache_names_the_chat_and_leaves_no_trace_in_it(world):
    for kind in KINDS:
        seen, read = [], []
        for toml in ("", AUTO):
            sim, url = world.provider()
            world.profile(kind=kind, toml=toml, url=url + KINDS[kind][1])
            session = world.session(tools=[WEATHER])
            sim.responder = lambda request: Reply("Yes.") if request.purpose == "turn" else None
            first = world.turn(session, QUESTION, context={"plan": "gold"})
            world.settle()
            second = world.turn(session, "How?")
            world.settle()
            texts = [message["text"] for message in world.messages(session)]
            seen.append((texts, second["cache"], len(sim.requests[-1].body)))
            read.append(second["usage"]["cached_tokens"])
        assert seen[0] == seen[1]
        # A cache without markers has the reply too, once the request for the title has sent it.
        assert read[1] >= read[0] if kind == "openai-compatible" else read[1] == read[0]

        turn, title, _ = sim.requests
        assert (title.purpose, shown(world, session)) == ("title", (TITLE, False))
        assert title.cached_tokens >= first["usage"]["input_tokens"] - 16
        assert (title.json["tools"], len(title.messages)) == (turn.json["tools"], 3)
        usage = ok(world.http.get(f"/usage?session={session}&purpose=title"))["total"]
        assert (usage["calls"], usage["input_tokens"]) == (1, title.input_tokens)
    assert world.metric("tokens_total", purpose="title") > 0
    assert not world.metric("cache_breaks_total")


@pytest.mark.store
def test_what_a_person_does_meanwhile_stands(world):
    world.profile(toml=AUTO)
    assert named(world, given := world.session(title="Mine")) == "Mine"
    assert not asked(world, given)

    for title in ("Mine", None):
        gate = while_asking(world, session := world.session(user="ann"))
        assert shown(world, session, **signed_in(world, "ann")) == (None, True)
        world.turn(session, "No turn waits for it.")
        fork = post(world, session, "fork", 201)["id"]
        ok(world.http.patch(f"/sessions/{session}", json={"title": title}))
        gate.set()
        assert (named(world, session), len(asked(world, session))) == (title, 1)
        assert (shown(world, fork), named(world, fork)) == ((None, False), TITLE)

    cleared = ok(world.http.get(f"/sessions/{session}/export"))
    assert named(world, post(world, session, "fork", 201)["id"]) is None
    ok(world.http.delete(f"/sessions/{session}"), 204)
    assert named(world, ok(world.http.post("/sessions/import", json=cleared), 201)["id"]) is None

    gate = while_asking(world, erased := world.session())
    ok(world.http.delete(f"/sessions/{erased}"), 204)
    gate.set()
    world.settle()
    for table, column in (("sessions", "id"), ("jobs", "session_id"), ("calls", "session_id")):
        assert not world.sql(f"SELECT 1 FROM {table} WHERE {column} = :id", id=erased)


def test_a_model_is_asked_once_and_the_users_words_stand_in_for_an_answer_that_is_no_title(world):
    world.profile(toml=AUTO, provider="retries = 1")
    workshop = Workshop(world)
    for replies, title in (
        ([Reply("Let me look.", calls=[Call("echo")])], QUESTION),
        ([Reply(reasoning="Hmm.", stop="length")], QUESTION),
        ([Reply("I cannot", stop="refusal")], QUESTION),
        ([Reply("margin: 40%")], QUESTION),
        ([Reply("A known fraudster")], QUESTION),
        ([Fault(), Fault()], None),
    ):
        session = world.session(instructions="A known fraudster.")
        assert named(world, session, Reply("Yes."), *replies, context={"margin": "40%"}) == title
        assert world.turn(session, "And?")["cache"]["prefix"] == "extended"
        world.settle()
        assert [request.json["max_tokens"] for request in asked(world, session)] == [1024] * len(replies)
    assert (workshop.ran, world.metric("cache_breaks_total")) == ([], 0)


def test_a_miss_that_a_title_meets_first_is_counted_once(world):
    """This model drops its earlier thinking at a user's message, which costs the tool round's cache."""
    thinking = 'extra = {thinking = {type = "enabled", budget_tokens = 2000}}'
    world.profile(toml=AUTO, model="claude-haiku-4-5", provider=thinking, soul="Be kind. " * 2000)
    Workshop(world)
    looking = Reply(reasoning="Hm. " * 300, calls=[Call("echo", '{"text": "%s"}' % ("x" * 4000))])
    assert named(world, session := world.session(), looking, Reply("Yes.")) == TITLE
    assert world.turn(session, "And?")["cache"]["cause"] is None
    assert world.metric("cache_breaks_total") == 1
    world.sim.evict()
    assert world.turn(session, "And?")["cache"]["cause"] == "provider_reported_miss"


def test_a_first_reply_of_any_kind_leads_to_one_title(world):
    old = world.session()
    assert named(world, old) is None
    world.profile(toml=AUTO)
    waiting = world.session(tools=[WEATHER])
    assert named(world, old) == named(world, waiting, calling("weather")) == TITLE
    call = ok(world.http.get(f"/sessions/{waiting}"))
    turn = world.turn(waiting, tool_results=results(call))
    ok(world.http.post(f"/sessions/{waiting}/turns/{turn['id']}/regenerate", json={}))

    stopped = world.session()
    world.sim.script(Reply("Yes, you can.", gate=threading.Event()))
    body = {"input": QUESTION, "stream": True}
    with world.http.stream("POST", f"/sessions/{stopped}/turns", json=body) as response:
        stream = events(response.iter_lines())
        turn = next(stream)[2]
        next(event for event in stream if event[1] == "text.delta")
        post(world, stopped, f"turns/{turn['id']}/cancel")
    world.settle()
    assert shown(world, stopped) == (TITLE, False)

    chat = {"model": "default", "messages": [{"role": "user", "content": QUESTION}]}
    ok(world.http.post("/v1/chat/completions", json=chat))
    world.settle()
    titled = [request.session_id for request in world.sim.requests if request.purpose == "title"]
    assert titled == [old, waiting, stopped]


def test_a_title_that_would_disturb_the_cache_waits_for_a_later_turn(world):
    world.profile(toml=AUTO, model="claude-sonnet-5")
    forced = world.session(tools=[WEATHER])
    assert named(world, forced, calling("weather"), options={"tool_choice": "required"}) is None
    world.expect_break("the forced choice ends")
    assert named(world, forced) == TITLE

    world.profile(toml=AUTO, provider=THINKING)
    reasoned = world.session(tools=[WEATHER])
    assert named(world, reasoned, calling("weather")) is None
    assert named(world, reasoned) == TITLE
    assert len(asked(world, forced)) == len(asked(world, reasoned)) == 1


@pytest.mark.store
def test_a_title_outlasts_its_replica_unless_the_cache_is_cold_by_then(world):
    world.profile(toml=AUTO)
    for pause, title in ((0, TITLE), (400, None)):
        while_asking(world, session := world.session())
        world.stop()
        world.clock.advance(pause)
        world.restart()
        world.settle()
        assert shown(world, session) == (title, False)
    assert named(world, session) == TITLE

    while_asking(world, session := world.session())
    world.sql("UPDATE jobs SET attempts = 2")  # as after a second replica that died
    world.restart()
    world.settle()
    assert (shown(world, session), len(asked(world, session))) == ((None, False), 1)


def test_a_title_counts_against_the_budget_and_leaves_room_for_a_turn(world):
    world.profile(toml=f"{AUTO}[budget]\nsession_usd = 1")
    dear = Reply("A spade", usage={"input": 2000, "cached": 2000, "output": 1_000_000})
    assert named(world, session := world.session(), Reply("Yes."), dear) == "A spade"
    assert ok(world.post_turn(session, "And?"), 402)["code"] == "budget_exceeded"

    first = world.turn(world.session(), QUESTION)["usage"]["cost_usd"]
    world.settle()
    world.profile(toml=f"{AUTO}[budget]\nsession_usd = {first * 1.01}")
    assert named(world, session := world.session()) is None
    assert world.turn(session, "And?")["status"] == "completed"
