import re
import socket
import threading

from app.cli.terminal import say
from app.simulator import Fault, Reply
from tests.support.world import ok


def session_in(shown):
    return re.search(r"ses_\w+", shown)[0]


def test_each_reply_comes_with_its_cache_line(warmprefix, world):
    shown = warmprefix("chat", "--url", world.url, typed="One\n\nTwo\n").ok
    first, second = world.sim.requests
    assert "You said: One\n[prefix new; 0 of " in shown
    assert (
        f"Two\n[prefix extended; {first.input_tokens:,} of {second.input_tokens:,} tokens from cache" in shown
    )

    world.write("SOUL.md", "Changed.")
    world.refresh()
    world.expect_break("the refresh")
    resumed = warmprefix("chat", "--url", world.url, "--session", session_in(shown), typed="Three\n").ok
    assert "break: system_prompt_rebuild" in resumed


def test_a_reply_is_shown_whole_and_as_text(warmprefix, world):
    world.sim.script(Reply("[/red] a\u2028b \x1b[2J", chunks=9, usage=False))
    shown = warmprefix("chat", "--url", world.url, typed="caf\udce9\n").ok
    assert "[/red] a\u2028b \\x1b[2J\n[prefix new; cache use not reported]" in shown


def test_a_failed_turn_is_reported_and_the_chat_goes_on(warmprefix, world):
    world.sim.script(Fault(400, "Not today."))
    ran = warmprefix("chat", "--url", world.url, typed="One\nTwo\n")
    assert "Not today." in ran.error
    assert "You said: Two" in ran.out


def test_an_interrupt_cancels_the_reply_and_the_chat_goes_on(warmprefix, world, monkeypatch):
    def interrupted(text="", *arguments, **options):
        if text == "Slow":
            raise KeyboardInterrupt
        say(text, *arguments, **options)

    monkeypatch.setattr("app.cli.chat.say", interrupted)
    world.sim.script(Reply("Slow", chunks=1, gate=threading.Event()))
    shown = warmprefix("chat", "--url", world.url, typed="One\nTwo\n").ok
    turns = ok(world.http.get(f"/sessions/{session_in(shown)}/turns"))["data"]
    assert [turn["status"] for turn in turns] == ["cancelled", "completed"]
    assert "[cancelled]" in shown


def test_the_key_and_the_profile_are_sent(warmprefix, world, monkeypatch):
    world.settings["api_keys"] = "web:k1"
    world.profile("pirate", soul="Arr.")
    assert "key" in warmprefix("chat", "--url", world.url, "--api-key", "wrong").error
    monkeypatch.setenv("WARMPREFIX_KEY", "k1")
    assert "You said" in warmprefix("chat", "--url", world.url, "--profile", "pirate", typed="Hi\n").ok
    assert b"Arr." in world.last.body


def test_a_wrong_address_is_one_clear_line(warmprefix, world):
    assert "--url" in warmprefix("chat", "--url", "localhost:8000").error
    assert "not as warmprefix does" in warmprefix("chat", "--url", world.sim_url).error
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "warmprefix serve" in warmprefix("chat", "--url", url).error
