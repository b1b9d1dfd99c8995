"""A replica's folder undoes nothing that was published elsewhere, and a half-saved one publishes nothing."""

import shutil

import pytest

from tests.support.edits import NEW_RULE, OLD_RULE, edit, prompt_after_turn, settings_text, started
from tests.support.world import SOUL, ok


def another_machine(world, home, rule=NEW_RULE):
    """A replica with its own copy of the folder, which is edited there."""
    shutil.copytree(world.home / "profiles", home / "profiles")
    replica = world.replica(home=home)
    (home / "profiles/default/SOUL.md").write_text(SOUL.replace(OLD_RULE, rule))
    return replica


@pytest.mark.store
def test_old_files_do_not_undo_a_refresh_from_another_machine(world, tmp_path):
    session = started(world)
    another_machine(world, tmp_path / "ci").refresh()
    assert NEW_RULE in prompt_after_turn(world, world.session())

    world.write("SOUL.md", SOUL)  # as a new container has them: old text in a fresh file
    world.restart()
    assert NEW_RULE in prompt_after_turn(world, world.session())
    assert "older" in world.refresh()["warnings"][0]
    world.expect_break("the refresh")
    assert NEW_RULE in prompt_after_turn(world, session)

    edit(world, "Rule 7: edited here.")
    assert "edited here" in prompt_after_turn(world, world.session())


def test_a_canary_from_another_machine_is_widened_and_not_replaced(world, tmp_path):
    world.profile(toml='publish = "refresh"')
    started(world)
    canary = another_machine(world, tmp_path / "ci").refresh(percent=20)
    for percent in (50, 100):
        wider = world.refresh(percent=percent)
        assert (wider["version"], wider["previous_version"]) == (
            canary["version"],
            canary["previous_version"],
        )
    assert NEW_RULE in prompt_after_turn(world, world.session())


def test_a_refresh_that_reaches_an_unchanged_replica_loses_no_edit_on_another(world, tmp_path):
    started(world)
    edited = another_machine(world, tmp_path / "other")
    world.refresh()
    assert NEW_RULE in edited.refresh()["change"]["diff"]


def test_a_replica_without_the_folder_publishes_no_starter(world, tmp_path):
    started(world)
    bare = world.replica(home=tmp_path / "empty")
    bare.refresh()
    assert bare.turn(bare.session(), "Hello")["model"] == "claude-sonnet-5-5"
    assert OLD_RULE in world.last.system_text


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
