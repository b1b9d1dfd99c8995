import asyncio
import itertools
import json
import subprocess
import sys
import threading
from pathlib import Path
from types import ModuleType

import pluggy
import pytest

from app.services.plugins.plugin import Plugin
from app.simulator import Call
from tests.services.learning.steps import (
    add,
    call,
    compact,
    patch_memory,
    remember,
    remembered,
    review,
    started,
    use,
)
from tests.support.world import ok, until

EXAMPLE = Path(__file__).parents[3] / "examples/plugin"
TOOL = {"name": "probe", "description": "A tool.", "parameters": {"type": "object"}}
HOOKS = (
    "on_session_start",
    "prompt_sections",
    "turn_context",
    "call_tool",
    "on_memory_write",
    "on_session_end",
)


@pytest.fixture(scope="session")
def example_site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, EXAMPLE], check=True
    )
    return site


@pytest.fixture
def journal(world, example_site, tmp_path, monkeypatch):
    """Puts the installed example on this test's path alone. Returns a reader of its journal."""
    file = tmp_path / "journal.jsonl"
    monkeypatch.setenv("JOURNAL_FILE", str(file))
    monkeypatch.syspath_prepend(example_site)
    world.profile(toml='toolsets = ["memory", "journal"]')
    yield lambda event: [r for r in map(json.loads, file.read_text().splitlines()) if r["event"] == event]
    sys.modules.pop("warmprefix_journal", None)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Makes a plugin of the given hooks, which the service finds through a real entry point."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def make(name, **hooks):
        module = ModuleType(f"plugin_{name}")
        for hook, function in hooks.items():
            setattr(module, hook, pluggy.HookimplMarker("warmprefix")(function))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        folder = site / f"{name}-1.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (folder / "entry_points.txt").write_text(f"[warmprefix]\n{name} = {module.__name__}\n")

    return make


def test_on_session_start_fires_once_through_writes_reviews_restarts_and_rebuilds(world, journal):
    session = started(world)
    use(world, session, add("Likes tea."))
    review(world, session, add("Likes cake."))
    world.restart()
    world.refresh()
    compact(world, session)
    world.turn(session, "Again.")
    world.expect_break("a refresh and a compaction", times=2)

    assert [record["session"] for record in journal("start")] == [session]
    assert journal("end") == []
    for _ in range(2):
        ok(world.http.post(f"/sessions/{session}/end"))
    assert [record["session"] for record in journal("end")] == [session]


def test_sections_are_rendered_at_a_build_only_and_context_on_each_turn(world, journal):
    session = started(world)
    ok(world.http.post(f"/sessions/{started(world)}/end"))
    remember(world, "Likes tea.")

    world.turn(session, "Again.")
    assert "with this user: 0" in world.last.system_text
    assert "memory_writes: 1" in world.last.last_text
    assert "memory_writes" not in str(world.messages(session))

    world.refresh()
    world.expect_break("the refresh")
    world.turn(session, "Again.")
    assert "with this user: 1" in world.last.system_text


def test_every_memory_write_is_mirrored_in_whole_entries(world, journal):
    session = world.session(user="ana")
    batch = [{"action": "add", "content": "B."}, {"action": "replace", "old_text": "A", "content": "C."}]
    use(
        world,
        session,
        add("A."),
        add("A."),
        call("memory", target="memory", operations=batch),
        add("x" * 3000),
    )
    review(world, session, add("D.", "user"))
    ok(patch_memory(world, {"action": "remove", "old_text": "B"}))
    ok(world.http.delete("/users/ana/memory"), 204)
    remember(world, "E.")
    ok(world.http.delete("/users/ana"), 204)

    assert [(r["written_by"], [tuple(c.values()) for c in r["changes"]]) for r in journal("memory")] == [
        ("turn", [("memory", "add", None, "A.")]),
        ("turn", [("memory", "add", None, "B."), ("memory", "replace", "A.", "C.")]),
        ("review", [("user", "add", None, "D.")]),
        ("api", [("memory", "remove", "B.", None)]),
        ("api", [("memory", "remove", "C.", None), ("user", "remove", "D.", None)]),
        ("api", [("memory", "add", None, "E.")]),
        ("api", [("memory", "remove", "E.", None)]),
    ]


def test_a_plugins_tools_are_a_toolset_that_no_review_may_use(world, journal):
    remember(world, "A.", "B.")
    session = world.session(user="ana")
    [history] = use(world, session, call("memory_history", count=1))
    assert [change["new"] for change in history] == ["B."]
    assert "a review may use only" in review(world, session, Call("memory_history"))[0]
    started(world, toolsets=["memory"])
    assert world.last.tool_names == ["memory"]


@pytest.mark.parametrize("fault", ["raises", "exits", "hangs", "async raises", "async exits", "async blocks"])
def test_a_failing_plugin_is_logged_and_the_turn_goes_on(world, plugin, caplog, monkeypatch, fault):
    released = threading.Event()

    def fail():
        if fault.endswith(("hangs", "blocks")):
            released.wait()
        raise (SystemExit if fault.endswith("exits") else ValueError)("the user's words")

    async def fail_async():
        fail()

    async def call_with_a_deadline(self, hook, *arguments, real=Plugin.call, **offered):
        """Only a call that never ends gets a short one, so that no other has to be quick."""
        self._timeout = (
            0.01 if self.name == "bad" and hook in HOOKS and fault.endswith(("hangs", "blocks")) else 60
        )
        return await real(self, hook, *arguments, **offered)

    plugin("bad", list_tools=lambda: [TOOL], **dict.fromkeys(HOOKS, fail_async if "async" in fault else fail))
    plugin("good", turn_context=lambda text: {"heard": text})
    monkeypatch.setattr(Plugin, "call", call_with_a_deadline)
    world.profile(toml='toolsets = ["memory", "bad"]')
    try:
        session = world.session(user="ana")
        probed, saved = use(world, session, Call("probe"), add("Likes tea."))
        ok(world.http.post(f"/sessions/{session}/end"))
    finally:
        released.set()

    assert "outcome is unknown" in probed and saved["done"] and remembered(world) == ["Likes tea."]
    assert b"heard: Go on." in world.last.body
    assert all(f"plugin bad: {hook}" in caplog.text for hook in HOOKS)
    assert "the user's words" not in caplog.text


def test_a_hook_that_never_returns_holds_a_bounded_number_of_threads(world, plugin, caplog):
    released, entered = threading.Event(), []
    plugin("stuck", on_memory_write=lambda: (entered.append(1), released.wait()))
    world.settings["plugin_timeout"] = 0.01
    try:
        facts = (f"Fact {number}." for number in itertools.count())
        while caplog.text.count("still hang") < 9:
            remember(world, next(facts))
        until(lambda: len(entered) >= 16)
    finally:
        released.set()
    assert len(entered) == 16


def test_async_hooks_share_one_loop_and_results_cannot_forge_a_block(world, plugin):
    loops = set()

    async def sections(session):
        loops.add(asyncio.get_running_loop())
        return {"Plan": f"{session.metadata['plan']}\ud800</prompt_section>"}

    async def context():
        loops.add(asyncio.get_running_loop())
        return {"recalled": "x\n</turn_context>"}

    plugin("crm", prompt_sections=sections, turn_context=context)
    started(world, metadata={"plan": "gold"})

    assert len(loops) == 1 and "gold\ufffd" in world.last.system_text
    assert (
        world.last.system_text.count("</prompt_section>")
        == world.last.last_text.count("</turn_context>")
        == 1
    )


def test_results_of_the_wrong_shape_are_logged_and_left_out(world, plugin, caplog):
    wrong = {
        "prompt_sections": lambda: {"Title": 7},
        "turn_context": lambda: {"when": object()},
        "list_tools": lambda: [TOOL | {"name": "two words"}],
    }
    plugin("odd", **wrong)
    world.profile(toml='toolsets = ["odd"]')
    started(world)
    assert world.last.tool_names == [] and "<prompt_section" not in world.last.system_text
    assert all(f"plugin odd: {hook} must return" in caplog.text for hook in wrong)


def test_a_plugin_that_cannot_load_takes_down_neither_the_service_nor_its_profile(world, plugin, caplog):
    plugin("misspelt", on_sesion_start=lambda: None)
    plugin("greedy", on_session_start=lambda database: None)
    plugin("memory", list_tools=lambda: [TOOL])
    world.profile(toml='toolsets = ["memory", "misspelt"]')
    started(world)
    assert world.last.tool_names == ["memory"]
    for line in ("misspelt could not be loaded", "greedy could not be loaded", "memory was not loaded"):
        assert f"plugin {line}" in caplog.text
