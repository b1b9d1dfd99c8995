"""Each break is counted once, with its cause and its cost."""

import logging

import pytest

from app.errors import StoreUnavailable
from app.providers import Traits
from app.services.model_calls import parity
from app.simulator import Fault, Reply
from app.values.calls import Usage
from app.values.parity import Baseline, Cause, Declared, Fingerprint, Segment
from tests.services.learning.steps import LEARNS, start_review
from tests.support.chat_client import Client, breaks, tool
from tests.support.edits import edit, progress
from tests.support.idle import pause
from tests.support.relay import booked
from tests.support.scenes import WEATHER, answer_briefly, post, talk
from tests.support.world import SOUL, ok, until

LONG = "Tell me more about it. " * 100


@pytest.fixture
def started(world):
    """Call it once the profile is written: a session with two turns, and the second turn."""

    def start():
        session = world.session()
        world.turn(session, LONG)
        return session, world.turn(session, LONG)

    return start


def test_every_cause_is_present_at_zero_from_the_start(world):
    assert {world.metric("cache_breaks_total", cause=cause, profile="default") for cause in Cause} == {0}


def test_a_refresh_is_one_break_that_says_where_and_how_much(world, kind, started):
    session, before = started()
    world.write("SOUL.md", SOUL.replace("Rule 3:", "Rule three:"))
    epoch = world.refresh()["epoch"]
    world.expect_break("the refresh")
    turn, after = world.turn(session, "three"), world.turn(session, "four")

    lost = turn["cache"].pop("lost_tokens")
    where = turn["cache"].pop("divergence")
    assert turn["cache"] == {
        "prefix": "changed",
        "rebuilt": True,
        "cause": "system_prompt_rebuild",
        "also": [],
    }
    assert lost == pytest.approx(before["usage"]["input_tokens"] - turn["usage"]["cached_tokens"], abs=16)
    assert where["segment"] == "system" and 0 <= where["offset"] - SOUL.index("3:") < 100
    assert (turn["epoch"], after["cache"]["cause"], after["cache"]["rebuilt"]) == (epoch, None, False)
    assert (
        world.metric("cache_breaks_total")
        == world.metric("cache_breaks_total", cause=Cause.SYSTEM_PROMPT_REBUILD)
        == 1
    )
    assert world.metric("cache_lost_tokens_total") == lost


def test_a_pause_past_the_lifetime_is_an_expiry(world, started):
    session, before = started()
    world.clock.advance(301)
    cache = world.turn(session, "three")["cache"]

    assert (cache["prefix"], cache["cause"]) == ("extended", "cache_expired")
    assert cache["lost_tokens"] == pytest.approx(before["usage"]["input_tokens"], abs=16)


def test_an_eviction_within_the_lifetime_is_the_providers_miss(world, kind, started):
    session, _ = started()
    world.sim.evict()

    assert world.turn(session, "three")["cache"]["cause"] == "provider_reported_miss"
    assert world.turn(session, "four")["cache"]["cause"] is None


def test_a_hit_on_the_system_block_alone_is_a_miss(world, kind, started):
    world.profile(kind=kind, toml="[cache]\nkeys = 1")
    session, _ = started()
    world.sim.evict()
    world.turn(world.session(), "This warms the system block.")
    turn = world.turn(session, "three")

    assert turn["usage"]["cached_tokens"] > 0
    assert turn["cache"]["cause"] == "provider_reported_miss"


def test_a_prompt_too_short_to_cache_never_misses(world, kind):
    world.profile(kind=kind, soul="Be kind.")
    session = world.session()
    for _ in range(3):
        world.turn(session, "word " * 60)

    assert world.metric("cache_breaks_total") == 0


@pytest.mark.parametrize("stream", [False, True])
def test_absent_usage_is_unknown_and_no_break(world, kind, started, stream):
    session, _ = started()
    world.sim.script(Reply("Fine.", usage=False))
    turn = world.turn(session, "three", stream=stream)

    assert set(turn["usage"].values()) == {None}
    assert (turn["cache"]["cause"], turn["cache"]["lost_tokens"]) == (None, None)
    assert world.turn(session, "four")["cache"]["cause"] is None


@pytest.mark.parametrize("stream", [False, True])
def test_the_same_usage_gives_the_same_totals_in_every_format(world, kind, stream):
    world.profile(kind=kind, toml="[prices]\ninput = 3.0\ncached = 0.3\ncache_write = 3.75\noutput = 15.0")
    world.sim.script(Reply("Hi.", usage={"input": 10_000, "cached": 8000, "write": 1500, "output": 100}))
    session = world.session()
    usage = world.turn(session, "hello", stream=stream)["usage"]

    cost = (500 * 3.0 + 8000 * 0.3 + 1500 * 3.75 + 100 * 15.0) / 1e6
    expected = {
        "input_tokens": 10_000,
        "cached_tokens": 8000,
        "cache_write_tokens": 1500,
        "output_tokens": 100,
    }
    assert usage == expected | {"cost_usd": pytest.approx(cost)}
    assert ok(world.http.get(f"/sessions/{session}"))["totals"].items() >= usage.items()
    assert world.metric("tokens_total", kind="cached", purpose="turn") == 8000
    assert world.metric("cost_usd_total") == pytest.approx(cost)


def test_a_model_switch_is_counted_once_and_stays(world, started):
    session, _ = started()
    world.expect_break("the switch")
    switched, later = world.turn(session, "three", model="claude-haiku-5-5"), world.turn(session, "four")

    assert (switched["cache"]["cause"], switched["cache"]["also"]) == ("model_switch", [])
    assert switched["cache"]["divergence"]["segment"] == "model"
    assert (later["model"], later["cache"]["cause"]) == ("claude-haiku-5-5", None)
    assert "Model: claude-haiku-5-5" in world.last.system_text


def test_a_model_that_the_provider_refuses_does_not_stay(world, started):
    session, _ = started()
    world.sim.script(Fault(404, "model: claude-typo", type="not_found_error"))
    assert world.post_turn(session, "three", model="claude-typo").status_code == 502
    world.expect_break("the refused request")
    turn = world.turn(session, "three")

    assert (turn["model"], turn["cache"]["prefix"]) == ("claude-sonnet-5-5", "extended")
    assert world.metric("cache_breaks_total") == 0


def test_new_settings_are_a_settings_change(world, started):
    session, _ = started()
    world.profile(provider='extra = { thinking = { type = "adaptive" } }')
    world.refresh()
    world.expect_break("the new setting")

    assert world.turn(session, "three")["cache"]["cause"] == "settings_change"


def test_a_break_whose_turn_failed_is_counted_by_the_next_reply(world, started):
    session, _ = started()
    world.write("SOUL.md", "New. " + SOUL)
    world.refresh()
    world.expect_break("the refresh")
    world.sim.script(Fault(401, "no"))
    assert world.post_turn(session, "three").status_code == 502
    assert world.metric("cache_breaks_total") == 0
    world.restart()

    assert world.turn(session, "three")["cache"]["cause"] == "system_prompt_rebuild"
    assert world.metric("cache_breaks_total") == 1


def test_bytes_that_change_undeclared_are_unexplained_and_logged(world, started, caplog):
    session, _ = started()
    ((fragment,),) = world.sql("SELECT fragment FROM entries WHERE position = 0")
    world.sql("UPDATE entries SET fragment = :new WHERE position = 0", new=fragment.replace(b"Tell", b"Show"))
    world.restart()
    world.expect_break("the damage")
    cache = world.turn(session, "three")["cache"]

    assert cache["cause"] == "unexplained"
    assert cache["divergence"] == {"segment": "messages", "offset": None}
    assert [session in record.message for record in caplog.records if record.levelno == logging.ERROR] == [
        True
    ]


@pytest.mark.parametrize("state", ["null", "empty"])
def test_a_lost_prompt_is_rebuilt_with_a_warning(world, started, caplog, state):
    session, _ = started()
    world.sql("UPDATE sessions SET started_at = started_at - 86400")  # so that the new prompt differs
    if state == "null":
        world.sql('UPDATE sessions SET state = replace(state, \'"prefix":"\', \'"prefix":"gone\')')
    else:
        world.sql("UPDATE blocks SET data = :empty WHERE length(data) > 5000", empty=b"")
    world.restart()
    world.expect_break("the recovery")
    turn = world.turn(session, "three")

    assert (turn["cache"]["rebuilt"], turn["cache"]["cause"]) == (True, "system_prompt_rebuild")
    assert any(session in line and f"is {state}" in line for line in caplog.messages)
    assert world.metric("prompt_restores_total", state=state) == 1
    assert len(world.last.messages) == 5
    world.restart()
    assert world.turn(session, "four")["cache"] == turn["cache"] | {
        "prefix": "extended",
        "rebuilt": False,
        "cause": None,
        "lost_tokens": 0,
        "divergence": None,
    }


def test_first_and_continuing_turns_count_their_prompt_states(world, started):
    started()

    assert [world.metric("prompt_restores_total", state=state) for state in ("missing", "present")] == [1, 1]


def test_a_clients_model_name_is_no_label(world):
    world.profile(kind="openai-compatible")
    world.turn(world.session(model="alices-secret"), "hello")

    assert "alices-secret" not in world.http.get("/metrics").text
    assert world.metric("tokens_total", model="other", kind="input") > 0


def test_a_refresh_frees_a_session_whose_prompt_outgrew_the_window(world):
    window = "context_window = 8000\nmax_output_tokens = 100"
    world.profile(provider=window)
    session = world.session(instructions=SOUL * 2)
    world.turn(session, "one")
    world.profile(provider=window, soul=SOUL * 2)
    world.refresh()
    assert ok(world.post_turn(session, "three"), 413)["code"] == "prompt_too_large"
    world.profile(provider=window)
    world.refresh()

    assert world.turn(session, "three")["cache"]["cause"] is None


def test_a_reply_without_usage_does_not_hide_the_next_miss(world, started):
    session, before = started()
    world.sim.script(Reply("Fine.", usage=False))
    world.turn(session, "three")
    world.clock.advance(900)
    cache = world.turn(session, "four")["cache"]

    assert cache["cause"] == "cache_expired"
    assert cache["lost_tokens"] == pytest.approx(before["usage"]["input_tokens"], abs=16)


@pytest.mark.parametrize(
    ("old", "new", "mode", "cause"),
    [("5m", "1h", "when_cold", "cache_expired"), ("1h", "5m", "next_turn", "system_prompt_rebuild")],
)
def test_expiry_is_judged_by_the_lifetime_that_the_entry_was_written_with(
    world, started, old, new, mode, cause
):
    world.profile(toml=f'[cache]\nlifetime = "{old}"')
    session, _ = started()
    world.profile(toml=f'[cache]\nlifetime = "{new}"', soul="New. " + SOUL)
    world.refresh(mode=mode)
    world.clock.advance(600)
    world.expect_break("the refresh")
    cache = world.turn(session, "three")["cache"]

    assert cache["cause"] == cause
    assert cache["lost_tokens"] > 1000 and "cache_expired" not in cache["also"]


def test_the_profiles_spelling_of_a_model_is_what_is_sent(world):
    world.turn(world.session(), "hello", model="Anthropic/Claude-Sonnet-5-5")

    assert world.last.json["model"] == "claude-sonnet-5-5"


def test_a_refresh_that_meets_a_cold_cache_is_free_and_the_loss_is_the_expirys(world, started):
    for count, mode in enumerate(("when_cold", "next_turn"), start=1):
        session, before = started()
        edit(world, f"Rule 7: say {mode}.")
        report = world.refresh(mode=mode)
        world.clock.advance(400)
        world.expect_break("the refresh")
        cache = world.turn(session, "three")["cache"]

        assert (cache["cause"], cache["also"]) == ("cache_expired", ["system_prompt_rebuild"])
        assert cache["lost_tokens"] == pytest.approx(before["usage"]["input_tokens"], abs=16)
        assert progress(world, report)["actual"] == {"tokens": 0, "usd": 0}
        assert breaks(world) == count
        assert ("if_warm" in booked(world, "detail")[-1]) is (mode == "next_turn")


def test_a_summary_that_misses_the_cache_has_its_own_cause(world):
    answer_briefly(world)
    for cause, change in (
        (None, lambda _: None),
        ("toolset_change", lambda session: post(world, session, "tools/reload", tools=[WEATHER])),
        ("provider_reported_miss", lambda _: world.sim.evict()),
        ("cache_expired", lambda _: world.clock.advance(400)),
    ):
        session = world.session()
        held = talk(world, session, 3)[-1]["usage"]["input_tokens"]
        change(session)
        post(world, session, "compact")
        assert booked(world, "cause, lost_tokens")[-1] == (cause, cause and held)
        assert world.turn(session, "Go on.")["cache"]["cause"] == "compression"
    world.expect_break("the compactions", 4)
    world.expect_break("the new tools", purpose="compaction")


def test_a_turn_that_compacts_a_cold_session_counts_the_expiry_once(world):
    world.profile(provider="context_window = 4000\nmax_output_tokens = 200")
    answer_briefly(world)
    session = world.session()
    talk(world, session, 3, tokens=250)
    world.clock.advance(400)
    world.expect_break("the compaction")
    world.turn(session, "word " * 600)

    assert booked(world, "purpose, cause")[-2:] == [("compaction", "cache_expired"), ("turn", "compression")]


def test_a_change_is_counted_by_the_review_that_meets_it_and_not_again(world, started):
    world.profile(toml=LEARNS)
    session, before = started()
    post(world, session, "tools/reload", tools=[WEATHER])
    start_review(world, session)
    world.settle()
    world.expect_break("the new tools", purpose="review")
    world.expect_break("the new tools", counted=False)

    assert booked(world, "cause, lost_tokens")[-1] == ("toolset_change", before["usage"]["input_tokens"])
    assert world.turn(session, "three")["cache"]["cause"] is None and breaks(world) == 1


def test_a_call_that_is_cut_counts_the_expiry_that_it_met(world, started):
    session, before = started()
    world.clock.advance(400)
    world.sim.script(Fault(cut=True))
    world.post_turn(session, "three", stream=True)
    world.turn(session, "three")

    lost = before["usage"]["input_tokens"]
    assert booked(world, "cause, lost_tokens")[2:] == [("cache_expired", lost), (None, 0)]


@pytest.mark.parametrize("retried_by", ["the client", "the service"])
def test_an_expiry_that_comes_with_a_refresh_is_not_counted_again_by_a_retry(world, started, retried_by):
    world.profile(provider=f"retries = {int(retried_by == 'the service')}")
    session, before = started()
    world.clock.advance(400)
    edit(world)
    world.refresh(mode="next_turn")
    world.sim.script(Fault(cut=True, before_output=True))
    world.post_turn(session, "three", stream=True)
    if retried_by == "the client":
        world.turn(session, "three")
    world.expect_break("the refresh")

    lost = before["usage"]["input_tokens"]
    assert booked(world, "cause, lost_tokens")[2:] == [("cache_expired", lost), (None, 0)]


@pytest.mark.parametrize("delay", ["the database is away", "the lease is lost"])
def test_a_cut_call_that_is_booked_after_its_retry_does_not_count_their_break_again(world, started, delay):
    session, _ = started()
    edit(world)
    world.refresh(mode="next_turn")
    ledger, held = world.services.ledger, []

    async def hold(*arguments):
        held.append(arguments)

    async def away(work):
        raise StoreUnavailable

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger, "book", hold)
        world.sim.script(Fault(cut=True))
        world.post_turn(session, "three", stream=True)
    world.turn(session, "three")
    with pytest.MonkeyPatch.context() as patch:
        if delay == "the database is away":
            patch.setattr(world.services.database, "write", away)
        world.run(ledger.book(*held[0]))
    world.run(ledger.catch_up())
    world.expect_break("the refresh")

    until(lambda: booked(world)[2:] == ["system_prompt_rebuild", None])
    assert breaks(world) == 1


def test_a_ping_that_misses_the_cache_is_a_break(world, started):
    world.profile(toml="[cache]\nkeep_warm_pings = 2")
    session, before = started()
    world.sim.evict()
    pause(world, 280)

    assert booked(world, "cause, lost_tokens")[-1] == (
        "provider_reported_miss",
        before["usage"]["input_tokens"],
    )
    assert world.turn(session, "three")["cache"]["cause"] is None


def test_a_tier_is_a_setting_and_a_choice_that_keeps_the_prefix_is_no_break(world):
    world.profile(kind="openai", toml='client_fields = ["service_tier"]\n[cache]\nkeep_warm_pings = 1')
    chat = Client(world, tools=[tool("weather")]).say(LONG)
    chat.say("two", tool_choice="none").say("three", service_tier="flex")
    world.clock.advance(1700)
    world.settle()
    world.sim.script(Reply("Hi.", tier="default"))
    world.sim.evict()
    chat.say("four", service_tier="flex")
    world.expect_break("the choice", counted=False)
    world.expect_break("the tier")

    assert [request.json.get("service_tier") for request in world.sim.requests[2:]] == ["flex"] * 3
    assert booked(world) == [None, None, "settings_change", None, "settings_change"]


def test_a_setting_that_keeps_the_cache_is_no_free_moment_for_a_refresh(world, started):
    session, _ = started()
    edit(world)
    world.refresh(mode="when_cold")
    world.expect_break("stating the default effort, and leaving it out again", 2, counted=False)
    for options in ({"reasoning_effort": "high"}, {}):
        turn = world.turn(session, "More.", options=options)
        assert (turn["epoch"], turn["cache"]["cause"], turn["cache"]["lost_tokens"]) == (0, None, 0)
        assert ("output_config" in world.last.json) == bool(options)

    world.expect_break("the refresh, which is booked as the effort's break", counted=False)
    cache = world.turn(session, "Think.", options={"reasoning_effort": "max"})["cache"]
    assert (cache["cause"], cache["also"]) == ("settings_change", ["system_prompt_rebuild"])


def test_changed_messages_alone_do_not_bear_out_a_stored_compaction():
    fingerprint = Fingerprint("", "", "", "", "", 0)
    last = Baseline(fingerprint, "", 0, 0, "", 0, None, None, None)

    def cause(*changed):
        comparison = parity.Comparison(
            fingerprint, changed, last=last, declared=(Declared(Cause.COMPRESSION),)
        )
        return parity.judge(comparison, moved=False, usage=Usage(), traits=Traits()).cause

    assert cause(Segment.MESSAGES) is Cause.UNEXPLAINED
    assert cause(Segment.SYSTEM, Segment.MESSAGES) is Cause.COMPRESSION
