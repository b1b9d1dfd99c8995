from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Fault
from tests.routers.console.pages import hidden, marked, rows, shown, tiles
from tests.support.world import SOUL


def begin(world, **fields):
    response = world.http.post("/console/chat", data={"message": "Hello", **fields})
    assert response.status_code == 303, response.text
    return response.headers["location"]


def dry_run(world, **fields):
    return shown(world.http.post("/console/refresh", data=fields))


@pytest.mark.store
def test_the_chat_box_breaks_the_cache_only_when_its_instructions_change(world):
    world.expect_break("new instructions")
    chat = begin(world, instructions="Be brief.\r\nBe kind.")
    assert chat in shown(world.http.get("/console/chat"))
    assert "Be brief.\nBe kind.</textarea>" in shown(world.http.get(chat))
    world.http.post(chat, data={"message": "Again", "instructions": "Be brief.\r\nBe kind."})
    assert tiles(shown(world.http.get(chat)))["Breaks"] == "0"
    world.http.post(chat, data={"message": "Once more", "instructions": ""})
    assert b"Be brief" not in world.last.body
    assert tiles(shown(world.http.get(chat)))["Breaks"] == "1"


def test_a_chat_form_that_is_sent_twice_runs_once(world):
    first = hidden(shown(world.http.get("/console/chat")))
    chat = begin(world, **first)
    assert begin(world, **first) == chat
    second = hidden(shown(world.http.get(chat)))
    for _ in range(2):
        assert world.http.post(chat, data={"message": "Hello", **second}).status_code == 303
    assert len(world.sim.requests) == 2


def test_the_chat_box_cannot_write_in_a_users_session(world):
    path = f"/console/sessions/{world.session()}"
    assert 'name="message"' not in shown(world.http.get(path))
    assert "only in sessions that it began" in shown(world.http.post(path, data={"message": "Hi"}), 409)
    assert world.sim.requests == []


def test_a_refused_message_is_given_back_with_the_cause(world):
    typed = {"message": "A long thought", "instructions": "Be brief."}
    world.sim.script(Fault(401))
    for fields, status in (({}, 502), ({"profile": "nobody"}, 404)):
        page = shown(world.http.post("/console/chat", data=typed | fields), status)
        assert 'role="alert"' in page and 'value="A long thought"' in page and "Be brief.</textarea>" in page
    assert "message:" in shown(world.http.post("/console/chat", data={"message": " "}), 422)
    assert "UTF-8" in shown(world.http.post("/console/chat", content=b"message=%ff"), 422)


def test_a_refresh_is_recorded_only_after_its_dry_run_and_then_shows_progress(world):
    world.expect_break("the refresh")
    sessions = [world.session(), world.session()]
    for session in sessions:
        world.turn(session, "Hello")
    world.write("SOUL.md", "Be warm.\n" + SOUL)
    preview = dry_run(world)
    assert tiles(preview)["Sessions"] == "2" and marked(preview, "ins") == ["+Be warm."]
    assert world.sql("SELECT number FROM epochs") == []

    progress = world.http.post("/console/refresh", data=hidden(preview)).headers["location"]
    lost = world.turn(sessions[0], "Again")["cache"]["lost_tokens"]
    assert b"Be warm." in world.last.body
    page = shown(world.http.get(progress))
    assert (tiles(page)["Applied"], tiles(page)["Pending"]) == ("1", "1") and f"{lost:,} tokens" in page
    assert rows(shown(world.http.get("/console/refresh")), "Newest refreshes")[0][0] == "Refresh 1"


def test_the_options_of_the_dry_run_are_the_ones_recorded(world):
    world.settings["admin_keys"] = "ops:admin-key"
    world.profile(toml='publish = "refresh"')
    world.http.post("/console/sign-in", data={"key": "admin-key"})
    preview = dry_run(world, mode="when_cold", deadline="2h", percent="25")
    world.http.post("/console/refresh", data=hidden(preview))
    assert world.sql("SELECT mode, due_at - created_at, percent, requested_by FROM epochs") == [
        ("when_cold", 7200, 25, "ops")
    ]


def test_an_edit_after_the_dry_run_is_shown_before_it_is_rolled_out(world):
    preview = dry_run(world)
    world.write("SOUL.md", "Unseen.\n" + SOUL)
    again = shown(world.http.post("/console/refresh", data=hidden(preview)), 409)
    assert marked(again, "ins") == ["+Unseen."]
    assert world.sql("SELECT number FROM epochs") == []


def test_a_refused_refresh_names_the_cause_and_keeps_the_form(world):
    page = shown(world.http.post("/console/refresh", data={"mode": "append", "deadline": "soon"}), 422)
    assert "deadline: must be a duration" in page and 'value="soon"' in page and '"append" checked' in page
    assert "percent:" in shown(world.http.post("/console/refresh", data={"percent": "nan"}), 422)
    world.write("profile.toml", "model = ")
    assert "profile.toml, line 1" in shown(world.http.post("/console/refresh"), 422)


def test_a_field_that_changes_after_the_dry_run_gets_a_dry_run_of_its_own(world):
    world.profile(toml='publish = "refresh"')
    again = shown(world.http.post("/console/refresh", data=hidden(dry_run(world)) | {"percent": "20 %"}), 409)
    assert "20% of the sessions" in again and world.sql("SELECT number FROM epochs") == []
    cleared = shown(world.http.post("/console/refresh", data=hidden(again) | {"percent": ""}), 409)
    assert "100% of the sessions" in cleared
    world.http.post("/console/refresh", data=hidden(again) | {"percent": "20 %"})
    assert world.sql("SELECT percent FROM epochs") == [(20,)]


@pytest.mark.store
def test_a_confirmation_that_reaches_two_replicas_at_once_records_one_epoch(world):
    confirmation, replicas = hidden(dry_run(world)), [world, world.replica()] * 2
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda one: one.http.post("/console/refresh", data=confirmation), replicas))
    assert [answer.headers["location"] for answer in answers] == ["/console/refresh/1"] * 4
    assert world.sql("SELECT number FROM epochs") == [(1,)]
    assert world.refresh(mode="append")["epoch"] == 2
    assert "was refreshed after" in shown(world.http.post("/console/refresh", data=confirmation), 409)


def test_forms_take_what_people_really_type(world):
    session = world.session()
    world.turn(session, "Hello")
    for typed in (f" {session} ", session[-8:]):
        world.http.post("/console/refresh", data=hidden(dry_run(world, session_id=typed)))
    assert world.sql("SELECT session_id FROM epochs") == [(session,)] * 2
    for path, fields, said in (
        ("chat", {"message": " "}, "type something to send"),
        ("chat", {"message": ""}, "type something to send"),
        ("refresh", {"percent": "a fifth"}, "must be a number, such as 20"),
    ):
        assert said in shown(world.http.post(f"/console/{path}", data=fields), 422)
    world.profile("brand-new")
    for path in ("refresh", "chat"):
        assert ">brand-new</option>" in shown(world.http.get(f"/console/{path}"))
