import os
import shutil
import stat
import subprocess

import pytest

from app.errors import StartupError
from app.settings import Settings
from app.store.backup import backup


def restored(request, file):
    if request.config.getoption("--database") == "sqlite":
        return f"sqlite:///{file}"
    url = request.getfixturevalue("postgres").new_database()
    subprocess.run([shutil.which("pg_restore"), "--no-owner", f"--dbname={url}", file], check=True)
    return url


@pytest.mark.store
def test_a_backup_of_a_running_service_continues_its_sessions(request, world, tmp_path):
    session, file = world.session(), tmp_path / "backups" / "copy"
    file.parent.mkdir()
    world.turn(session, "Hello")

    backup(Settings(**world.settings), file)

    assert (os.listdir(file.parent), stat.S_IMODE(file.stat().st_mode)) == (["copy"], 0o600)
    world.restart(database_url=restored(request, file))
    assert world.turn(session, "Again")["cache"]["prefix"] == "extended"


@pytest.mark.store
def test_the_service_and_its_backup_take_the_url_as_given(request, world, tmp_path):
    if request.config.getoption("--database") != "postgresql":
        pytest.skip("needs --database postgresql")
    world.settings["database_url"] += (
        "?options=-c%20statement_timeout%3D77s%20-c%20work_mem%3D5MB&application_name=a%20%27b"
    )
    settings = "SELECT current_setting('statement_timeout'), current_setting('application_name')"
    assert world.sql(settings) == [("77s", "a 'b")]

    backup(Settings(**world.settings), tmp_path / "copy")

    assert (tmp_path / "copy").read_bytes().startswith(b"PGDMP")


def test_a_backup_that_fails_says_why_and_leaves_no_file(tmp_path, monkeypatch):
    (tmp_path / "old").write_text("An earlier backup")
    (tmp_path / "warmprefix.db").write_text("Not a database. " * 100)
    monkeypatch.setenv("PATH", str(tmp_path))

    for settings, name, cause in (
        ({}, "old", "exists already"),
        ({}, "missing/new", "could not be written"),
        ({}, "new", "not a database"),
        ({"home": tmp_path / "typo"}, "new", "no database at"),
        ({"database_url": "postgresql:///unused"}, "new", "needs pg_dump"),
    ):
        with pytest.raises(StartupError, match=cause):
            backup(Settings(**{"home": tmp_path} | settings), tmp_path / name)

    assert sorted(os.listdir(tmp_path)) == ["old", "warmprefix.db"]
    assert (tmp_path / "old").read_text() == "An earlier backup"
