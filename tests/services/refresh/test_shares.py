"""One person meets one prompt in a canary, however their sessions were made."""

import json

import pytest

from app.services.profiles.epochs import bucket_of
from tests.data.write_open_canaries import ENDPOINT, FOLDER
from tests.support.edits import EXPIRED, NEW_RULE, edit, editions, progress, prompt_after_turn, started
from tests.support.ui_page import Page
from tests.support.world import ok
from tests.system.test_releases import restore


def user_in(low, high, tenant="default"):
    names = (f"user-{number}" for number in range(1000))
    return next(name for name in names if low * 100 <= bucket_of(tenant, name, "") < high * 100)


def test_every_way_to_a_session_draws_by_its_user(world, issuer):
    world.profile(toml=issuer.users_table(tenant="default"))
    started(world)
    edit(world)
    world.refresh(percent=50)

    # A draw by lineage would pass this in one run of 16,000.
    for user, inside in ((user_in(0, 50), True), (user_in(50, 100), False)):
        first = len(world.sim.requests)
        native = started(world, user=user)
        prompt_after_turn(world, ok(world.http.post(f"/sessions/{native}/fork"), 201)["id"])
        export = ok(world.http.get(f"/sessions/{world.session(user='other')}/export")) | {"user": user}
        prompt_after_turn(world, ok(world.http.post("/sessions/import", json=export), 201)["id"])
        ok(world.http.post("/turns", json={"key": user, "user": user, "input": "By key"}))
        chat = {"model": "default", "user": user, "messages": [{"role": "user", "content": user}]}
        ok(world.http.post("/v1/chat/completions", json=chat))
        Page(world, chat="by-key", user=user).send("From a backend")
        Page(world, chat="by-jwt", headers=issuer.headers(user)).send("From a page")
        signed_in = ok(world.http.post("/sessions", json={}, headers=issuer.headers(user)), 201)["id"]
        prompt_after_turn(world, signed_in)
        assert [NEW_RULE in request.system_text for request in world.sim.requests[first:]] == [inside] * 8
    assert bucket_of("acme", "ann", "") != bucket_of("rival", "ann", "")


@pytest.mark.store
def test_a_released_canary_keeps_its_draw_and_the_next_treats_a_persons_sessions_alike(
    request, world, tmp_path
):
    exportable = f"UPDATE sessions SET state = replace(state, '{ENDPOINT}', '00')"
    restore(request, world, FOLDER, tmp_path / "old.db", exportable)
    frozen = json.loads((FOLDER / "cases.json").read_text())
    world.clock.now = frozen["now"] + EXPIRED
    world.profile("widened", soul="Edition 4.", toml='publish = "refresh"\ntoolsets = []')
    names = ("idle, inside", "idle, outside", "rebuilt", "started inside", "started outside", "outside")
    sessions = [frozen["cases"][f"widened: {name}"]["session"] for name in names]
    for session in sessions[3:]:  # an export holds no draw, as those of that release held none
        export = ok(world.http.get(f"/sessions/{session}/export"))
        ok(world.http.delete(f"/sessions/{session}"), 204)
        ok(world.http.post("/sessions/import", json=export), 201)

    def sent():
        return [editions(world.last)[0] for session in sessions if world.turn(session, "Go on")]

    # Its next step, at the same share, would move a session whose draw had changed.
    step = world.refresh(profile="widened", version=frozen["versions"]["widened"]["3"], percent=50)
    pending = progress(world, step)["pending"]
    assert sent() == [3, 2, 3, 3, 2, 2]
    assert pending - progress(world, step)["pending"] == 3
    assert step["sessions"] == pending

    places = {user: bucket_of("default", user, "") for user in ("ada", "bo")}
    lower = min(places, key=places.get)
    world.refresh(profile="widened", percent=(places[lower] + 1) / 100)
    sessions += [world.session(profile="widened", user=user) for user in places]
    users = [ok(world.http.get(f"/sessions/{session}"))["user"] for session in sessions]
    assert sent() == [4 if user == lower else 2 for user in users]
    world.expect_break("the second canary", 5)
