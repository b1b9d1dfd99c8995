"""How long a sign-in to the console lasts."""

import pytest

from tests.routers.console.pages import sign_in


@pytest.fixture
def keyed(world):
    world.settings["admin_keys"] = "ops:admin-key,eve:other-key"
    return world


def holding(world, token):
    return world.http.get("/", headers={"cookie": f"warmprefix_console={token}"}).status_code


@pytest.mark.store
def test_a_sign_in_outlives_a_restart_but_not_its_key(keyed):
    ops, eve = (sign_in(keyed, key).cookies["warmprefix_console"] for key in ("admin-key", "other-key"))
    keyed.restart(admin_keys="ops:a-new-key,eve:other-key")
    assert (holding(keyed, ops), holding(keyed, eve)) == (401, 200)


def test_a_sign_in_ends_on_signing_out_or_after_twelve_hours(keyed):
    other_browser = sign_in(keyed).cookies["warmprefix_console"]
    keyed.http.cookies.clear()
    tabs = [sign_in(keyed).cookies["warmprefix_console"] for _ in range(2)]
    keyed.http.post("/console/sign-out")
    assert [holding(keyed, token) for token in (other_browser, *tabs)] == [200, 401, 401]
    keyed.clock.advance(12 * 3600)
    assert holding(keyed, other_browser) == 401
