"""`warmprefix keys`, against a running service and in the command's own process."""

import json

import pytest

from tests.support.keys import status_with


@pytest.fixture
def keys(warmprefix, locked, monkeypatch):
    monkeypatch.setenv("WARMPREFIX_ADMIN_KEYS", locked.settings["admin_keys"])
    return lambda *arguments: warmprefix("keys", *arguments)


@pytest.mark.parametrize("remote", [False, True])
def test_a_key_is_made_listed_and_revoked(keys, locked, remote):
    where = ("--url", locked.url, "--api-key", "admin-key") if remote else ()
    made = keys("create", "--tenant", "acme", "--name", "Shop", "--expires-in", "90d", *where)
    key, other = made.out.removesuffix("\n"), keys("create", "--tenant", "rival", "--json", *where).json
    assert (made.status, status_with(locked, key), status_with(locked, other["key"])) == (0, 200, 200)
    [listed] = keys("list", "--tenant", "acme", "--json", *where).json
    assert listed["id"] in made.err and listed["name"] == "Shop"

    assert keys("revoke", key, *where).ok == f"{listed['id']} is revoked.\n"
    keys("revoke", other["id"], *where)
    locked.clock.advance(5)

    assert (status_with(locked, key), status_with(locked, other["key"])) == (401, 401)
    assert keys("list", *where).ok == "No keys.\n"
    assert keys("list", "--revoked", *where).ok.count(" revoked\n") == 2


def test_a_command_in_its_own_process_logs_its_actions_in_the_home(keys, warmprefix, home, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "ada")
    made = keys("create", "--tenant", "acme", "--json").json
    assert keys("list").ok and warmprefix("refresh").ok and keys("revoke", "key_absent").error

    lines = list(map(json.loads, (home / "admin.log").read_text().splitlines()))
    assert [(line["admin"], line["action"], line["outcome"]) for line in lines] == [
        ("cli:ada", "POST /keys", "done"),
        ("cli:ada", "POST /refresh", "done"),
        ("cli:ada", "DELETE /keys/{key_id}", "refused"),
    ]
    assert lines[0]["target"] == {"id": made["id"], "tenant": "acme"}

    monkeypatch.setenv("WARMPREFIX_HOME", str(home / "absent"))
    assert json.loads(keys("revoke", made["id"]).err)["target"] == {"key_id": made["id"]}


def test_no_key_is_made_for_a_service_that_would_not_ask_for_it(keys, monkeypatch):
    assert keys("create", "--tenant", "acme", "--expires-in", "soon").error.startswith("error: --expires-in:")
    monkeypatch.delenv("WARMPREFIX_ADMIN_KEYS")

    assert "WARMPREFIX_ADMIN_KEYS is not set" in keys("create", "--tenant", "acme").error
    assert keys("list").ok == "No keys.\n"
