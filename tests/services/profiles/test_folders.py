"""A replica's folder undoes nothing that was published elsewhere, and a half-saved one publishes nothing."""

import os
import shutil
import socket

import pytest

from tests.support.edits import OLD_RULE, edit, prompt_after_turn, push, settings_text, started
from tests.support.world import ok


class Machine:
    """A replica with its own copy of the folder. A letter names what its SOUL.md says."""

    def __init__(self, world, home, letter):
        self.world, self.home = world, home
        shutil.copytree(world.home / "profiles", home / "profiles")
        self.write(letter)
        self.replica = world.replica(home=home)

    def write(self, letter):
        (self.home / "profiles/default/SOUL.md").write_text(letter and f"Edition {letter}.")

    def restart(self):
        self.replica.stop()
        self.replica = self.world.replica(home=self.home)

    def serves(self):
        """Return the letter that a new session is sent."""
        self.replica.turn(self.replica.session(), "Hello")
        return self.world.last.system_text.removeprefix("Edition ")[0]

    def refresh(self):
        """Return the letter that a refresh rolls out, and its warnings."""
        warnings = self.replica.refresh()["warnings"]
        return self.serves(), " ".join(warnings)

    def publish(self, letter):
        self.write(letter)
        assert self.refresh() == (letter, "")


@pytest.fixture
def machine(world, tmp_path):
    return lambda name, letter: Machine(world, tmp_path / name, letter)


@pytest.mark.store
def test_a_rolling_deploy_takes_effect_and_no_old_copy_undoes_it(machine, monkeypatch, caplog):
    old, new = machine("old", "A"), machine("new", "B")
    assert (old.serves(), new.serves(), old.serves()) == ("B", "B", "B")

    old.write("")  # a tool writes the same text again, and is seen halfway
    assert old.serves() == "B"
    old.write("A")
    os.utime(old.home / "profiles/default/SOUL.md", (4e9, 4e9))
    assert old.serves() == "B"
    old.restart()
    assert old.serves() == "B"

    caplog.clear()
    monkeypatch.setattr(socket, "gethostname", lambda: "a-fresh-container")
    old.restart()
    letter, warning = old.refresh()
    assert letter == "B"
    assert "older files" in warning and "`warmprefix use-folder default`" in warning
    assert caplog.messages.count(warning) == 1
    ok(old.replica.http.post("/profiles/default/use-folder"))
    assert (old.serves(), new.serves()) == ("A", "A")

    new.write("C")
    os.utime(new.home / "profiles/default/SOUL.md", (1, 1))
    assert (new.serves(), old.serves()) == ("C", "C")


@pytest.mark.parametrize("publish", ["auto", "refresh"])
def test_a_folder_that_goes_back_is_obeyed_and_one_that_catches_up_is_not(world, machine, publish):
    world.profile(toml=f'publish = "{publish}"')
    one, two = machine("one", "A"), machine("two", "A")
    one.publish("B")
    one.publish("C")
    two.write("B")
    assert two.refresh()[0] == "C"

    two.write("D")
    one.publish("D")
    assert two.serves() == "D"
    two.publish("C")
    assert one.refresh()[0] == "C"

    two.write("B")  # unseen, in the folder that published last
    two.restart()
    assert two.refresh() == ("B", "")
    one.write("A")  # unseen, as when a container that was edited starts again from its image
    one.restart()
    assert one.refresh()[0] == "B"


@pytest.mark.store
def test_an_unpublished_edit_counts_until_a_later_one_is_published(world, machine):
    world.profile(toml='publish = "refresh"')
    old, second, third = machine("old", "A"), machine("second", "B"), machine("third", "C")
    letter, warning = old.refresh()
    assert letter == "A"
    assert f"newer files in {socket.gethostname()}:{third.home.as_uri()}" in warning
    assert (second.refresh()[0], third.refresh()[0]) == ("B", "C")

    third.write("D")
    third.replica.refresh(dry_run=True)
    old.publish("E")
    third.restart()
    letter, warning = third.refresh()
    assert letter == "E" and "older files" in warning

    for letter in "BE":  # a revert that is taken back leaves other copies of B old
        old.write(letter)
        old.replica.refresh(dry_run=True)
    assert second.refresh()[0] == "E"


def test_a_canary_from_another_machine_is_widened_and_not_replaced(world, machine):
    world.profile(toml='publish = "refresh"')
    started(world)
    canary = machine("ci", "B").replica.refresh(percent=20)
    for percent in (50, 100):
        wider = world.refresh(percent=percent)
        assert (wider["version"], wider["previous_version"]) == (
            canary["version"],
            canary["previous_version"],
        )
    assert prompt_after_turn(world, world.session()).startswith("Edition B.")


def test_a_refresh_says_that_a_push_stands_in_for_an_edited_folder(world):
    ok(push(world, {"SOUL.md": "Pushed."}))
    assert world.refresh()["warnings"] == []
    edit(world)
    assert "last push stands in" in world.refresh()["warnings"][0]
    assert prompt_after_turn(world, world.session()).startswith("Pushed.")


def test_a_starter_profile_replaces_nothing(world, tmp_path):
    started(world)
    bare = world.replica(home=tmp_path / "empty")
    assert "only the starter files" in bare.refresh()["warnings"][0]
    assert bare.turn(bare.session(), "Hello")["model"] == "claude-sonnet-5-5"
    assert OLD_RULE in world.last.system_text

    shutil.rmtree(world.home / "profiles")  # the machine that published last loses its disk
    world.restart()
    assert OLD_RULE in prompt_after_turn(world, world.session())


@pytest.mark.parametrize(
    ("path", "left"),
    [
        ("profile.toml", ""),
        ("profile.toml", None),
        ("profile.toml", 'model = "claude-sonnet-5-5"\n'),
        ("SOUL.md", ""),
        ("SOUL.md", None),
        ("context/terms.md", "\n"),
    ],
)
def test_a_file_in_the_middle_of_a_save_leaves_the_good_version_with_a_warning(world, caplog, path, left):
    world.profile(toml='tenants = ["default"]')
    world.write("context/terms.md", "No refunds.")
    good = prompt_after_turn(world, world.session())
    file = world.write(path, left or "")
    if left is None:
        file.unlink()

    assert (prompt_after_turn(world, world.session()), len(world.sim.requests)) == (good, 2)
    assert world.http.post("/sessions?tenant=other").status_code == 404
    assert any(path in record.message for record in caplog.records if record.levelname == "WARNING")


def test_a_refresh_refuses_empty_settings_and_publishes_a_deliberate_removal(world):
    settings = settings_text(world)
    started(world)
    world.write("profile.toml", "")
    assert "is empty" in ok(world.http.post("/refresh"), 422)["detail"]

    world.write("profile.toml", settings)
    world.write("SOUL.md", "")
    world.refresh()
    assert OLD_RULE not in prompt_after_turn(world, world.session())
