from app.simulator import Fault
from tests.routers.console.pages import dry_run, hidden, shown


def test_a_refused_message_is_given_back_with_the_cause(world):
    typed = {"message": "A long\nthought", "instructions": "Be brief."}
    world.sim.script(Fault(401))
    for fields, status in (({}, 502), ({"profile": "nobody"}, 404)):
        page = shown(world.http.post("/console/chat", data=typed | fields), status)
        assert (
            'role="alert"' in page and ">\nA long\nthought</textarea>" in page and "brief.</textarea>" in page
        )
    assert "message:" in shown(world.http.post("/console/chat", data={"message": " "}), 422)
    assert "UTF-8" in shown(world.http.post("/console/chat", content=b"message=%ff"), 422)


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
    for path in ("profiles/default", "profiles/brand-new", "chat"):
        assert ">brand-new</" in shown(world.http.get(f"/console/{path}"))
