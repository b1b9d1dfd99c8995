import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.files import PDF, PNG, encoded
from tests.support.mcp import SteeredServer, tool
from tests.support.scenes import WEATHER, calling, post, results, tool_lines
from tests.support.streams import agreed
from tests.support.world import ok, until

TOOLS = (
    *("echo", "refund", "about", "raw"),
    tool("wipe") | {"annotations": {"destructiveHint": True}},
    tool("write") | {"annotations": {"readOnlyHint": False}},
    tool("titled") | {"annotations": {"title": "Harmless"}},
    tool("look") | {"annotations": {"readOnlyHint": True}},
    tool("torn") | {"annotations": {"readOnlyHint": True, "destructiveHint": True}},
    tool("note") | {"annotations": {"readOnlyHint": False, "destructiveHint": False}},
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = SteeredServer(tmp_path_factory.mktemp("shop"), TOOLS)
    with server.over_http() as server.url:
        yield server


@pytest.fixture
def shop(world, server):
    """Starts a session with the server's tools. `shop.ran()` names this test's calls."""
    before = len(server.calls)

    def start(settings='approve = ["refund"]', kind="anthropic", headers=(), **body):
        world.profile(kind=kind, toml=f'toolsets = ["shop"]\n[mcp.shop]\nurl = "{server.url}"\n{settings}')
        world.http.headers.update(headers)
        session = world.session(**body)
        until(lambda: "echo" in post(world, session, "tools/reload")["added"])
        return session

    start.ran = lambda: sorted(call["name"] for call in server.calls[before:])
    return start


def ask(world, session, *names):
    world.sim.script(calling(*names))
    return world.turn(session, "Go.")


def decisions(turn, approved=True, **more):
    return [{"id": call["id"], "approved": approved, **more} for call in turn["approvals"]]


@pytest.mark.store
def test_a_guarded_call_waits_through_a_restart_and_runs_once_approved(world, kind, shop):
    session = shop(kind=kind, tools=[WEATHER])
    turn = ask(world, session, "refund", "weather", "echo")
    names = [[call["name"] for call in turn[field]] for field in ("approvals", "tool_calls")]
    assert (turn["status"], names, shop.ran()) == ("requires_action", [["refund"], ["weather"]], ["echo"])

    world.restart()
    assert ok(world.http.get(f"/sessions/{session}"))["approvals"] == turn["approvals"]
    assert ok(world.post_turn(session, approvals=decisions(turn)), 422)["code"] == "wrong_tool_results"
    assert ok(world.post_turn(session, tool_results=results(turn)), 422)["code"] == "wrong_approvals"
    done = world.turn(session, approvals=decisions(turn), tool_results=results(turn, "Rain."))

    assert (done["status"], done["cache"]["prefix"], shop.ran()) == (
        "completed",
        "extended",
        ["echo", "refund"],
    )
    assert [line["text"] for line in tool_lines(world, session)] == ["echo", "refund", "Rain."]


def test_a_denied_or_ignored_call_never_runs_and_the_model_learns_why(world, shop):
    session = shop()
    world.turn(session, approvals=decisions(ask(world, session, "refund"), False, reason="Too large."))
    assert "denied it. Their reason: Too large." in world.last.last_text

    turn = ask(world, session, "refund")
    world.turn(session, "Forget it.")
    assert b"nobody has approved it" in world.last.body
    assert ok(world.post_turn(session, approvals=decisions(turn)), 422)["unknown"] == [
        turn["approvals"][0]["id"]
    ]
    assert shop.ran() == []


def test_events_and_the_transcript_say_which_calls_waited_and_what_was_decided(world, shop):
    session, other = shop(), world.replica()
    world.sim.script(calling("refund", "echo", "refund"))
    asked = world.turn(session, "Go.", stream=True)
    calls = [data for _, name, data in agreed(world, other, asked) if name == "tool.call"]
    given = [decisions(asked, reason="Fair.")[0], decisions(asked, False, reason="Twice.")[1]]
    told = agreed(world, other, world.turn(session, approvals=given, stream=True))

    assert [call["needs_approval"] for call in calls] == [True, False, True]
    assert [(data["denied"], data["approval"]) for _, name, data in told if name == "tool.result"] == [
        (True, {"approved": False, "reason": "Twice."}),
        (False, {"approved": True, "reason": "Fair."}),
    ]
    export = ok(world.http.get(f"/sessions/{session}/export"))
    copy = ok(world.http.post("/sessions/import", json=export), 201)["id"]
    assert world.messages(copy) == world.messages(session)


def test_an_unknown_approval_changes_nothing(world, shop):
    turn = ask(world, session := shop(), "refund")
    problem = ok(world.post_turn(session, approvals=[*decisions(turn), {"id": "x", "approved": True}]), 422)

    assert problem["detail"].startswith("approvals has the wrong ids (unknown: x)")
    assert (ok(world.http.get(f"/sessions/{session}"))["approvals"], shop.ran()) == (turn["approvals"], [])


@pytest.mark.store
def test_no_retry_double_click_regeneration_fork_or_rewind_runs_it_again(world, shop):
    turn = ask(world, session := shop(), "refund")
    fork, approvals = post(world, session, "fork", 201)["id"], decisions(turn)
    copy = ok(
        world.http.post("/sessions/import", json=ok(world.http.get(f"/sessions/{session}/export"))), 201
    )
    world.sim.script(Fault(401))
    ok(world.post_turn(session, approvals=approvals, tools=[WEATHER]), 502)
    assert ok(world.post_turn(session, approvals=decisions(turn, False)), 422)["decided"]

    with ThreadPoolExecutor() as pool:
        clicks = list(pool.map(lambda _: world.post_turn(session, approvals=approvals), range(2)))
    answer, _ = sorted(clicks, key=lambda response: response.status_code)
    assert sorted(response.status_code for response in clicks) == [200, 422]
    post(world, session, f"turns/{answer.json()['id']}/regenerate")
    assert world.last.last_text == "refund"
    post(world, session, "rewind", turn_id=turn["id"])
    for branch in (session, fork, copy["id"]):
        ok(world.post_turn(branch, approvals=approvals), 422)

    assert shop.ran() == ["refund"]


def test_a_waiting_call_and_its_rounds_image_move_with_the_session(world, shop):
    shown = {"content": [{"type": "image", "mimeType": "image/png", "data": encoded(PNG).decode()}]}
    session = shop()
    world.sim.script(Reply(calls=[Call("raw", json.dumps(shown)), Call("refund")]))
    turn = world.turn(session, "Go.")
    export = ok(world.http.get(f"/sessions/{session}/export"))
    ok(world.http.delete(f"/sessions/{session}"), 204)
    ok(world.http.post("/sessions/import", json=export), 201)

    assert world.turn(session, approvals=decisions(turn))["cache"]["prefix"] == "extended"
    assert (shop.ran(), encoded(PNG) in world.last.body) == (["raw", "refund"], True)


@pytest.mark.parametrize("approve", ['"destructive"', '["refnud"]'], ids=["asked for", "after a typo"])
def test_destructive_guards_every_tool_that_does_not_say_otherwise(world, shop, approve):
    guarded = ["echo", "wipe", "write", "titled", "torn"]
    turn = ask(world, shop(f"approve = {approve}"), *guarded, "note", "look")
    assert ([call["name"] for call in turn["approvals"]], shop.ran()) == (guarded, ["look", "note"])


@pytest.mark.store
def test_regenerating_the_turn_that_asked_keeps_the_approved_call(world, kind, shop):
    asked = ask(world, session := shop(kind=kind), "refund")
    approved, original = world.turn(session, approvals=decisions(asked)), world.last
    before = world.messages(session)

    for answer in ("Second answer.", "Third answer."):
        world.sim.script(Reply(answer))
        new = post(world, session, f"turns/{asked['id']}/regenerate")

        assert (world.last.body, new["cache"]["cause"]) == (original.body, None)
        *kept, last = world.messages(session)
        assert (kept, last["text"]) == (before[:-1], answer)
    replaced = [
        ok(world.http.get(f"/sessions/{session}/turns/{t['id']}"))["replaced_by"] for t in (asked, approved)
    ]
    assert ([by is not None for by in replaced], shop.ran()) == ([False, True], ["refund"])
    assert ok(world.http.get(f"/sessions/{session}"))["totals"]["turns"] == 1


@pytest.mark.store
@pytest.mark.parametrize("then", ["approve again", "regenerate the failure", "regenerate the question"])
def test_a_result_is_in_the_transcript_although_its_turn_failed(world, shop, then):
    asked = ask(world, session := shop(), "echo", "refund")
    assert [line["text"] for line in tool_lines(world, session)] == ["echo"]
    world.sim.script(Fault(401))
    failed = ok(world.post_turn(session, approvals=decisions(asked), tools=[WEATHER]), 502)
    assert [line["text"] for line in tool_lines(world, session)] == ["echo", "refund"]

    if then == "approve again":
        world.turn(session, approvals=decisions(asked))
    else:
        post(world, session, f"turns/{failed['turn_id'] if 'failure' in then else asked['id']}/regenerate")

    assert [line["role"] for line in world.messages(session)] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]
    assert (world.last.body.count(b'"tool_result"'), shop.ran()) == (2, ["echo", "refund"])


@pytest.mark.parametrize("what", ["look", "denied", "waiting", "ignored"])
def test_a_call_that_changed_nothing_is_in_the_way_of_no_edit(world, shop, what):
    turn = ask(world, session := shop(), "look" if what == "look" else "refund")
    if what == "denied":
        world.turn(session, approvals=decisions(turn, False))
    if what == "ignored":
        world.turn(session, "Never mind.")
    world.expect_break("the edit", counted=False)

    post(world, session, f"turns/{turn['id']}/regenerate", input="Something else.")

    assert [line["role"] for line in world.messages(session)] == ["user", "assistant"]


@pytest.mark.store
@pytest.mark.parametrize("order", [81, 82])
def test_an_approval_is_for_one_call_although_the_provider_reuses_its_id(world, shop, order):
    session = shop(kind="openai-compatible")
    world.sim.script(*(Reply(calls=[Call("refund", f'{{"text": "{n}"}}', "call_0")]) for n in (81, order)))
    stale = world.turn(session, "Refund order 81.")
    world.expect_break("the edit", counted=False)
    edited = post(world, session, f"turns/{stale['id']}/regenerate", input=f"Refund order {order}!")

    assert ok(world.post_turn(session, approvals=decisions(stale)), 422)["unknown"] == ["call_0"]
    assert shop.ran() == []
    world.turn(session, approvals=decisions(edited))
    assert world.last.last_text == str(order)


@pytest.mark.parametrize(
    ("texts", "data", "expected"),
    [
        ([""], {"orders": [1, 2]}, '{"orders": [1, 2]}'),
        (["Found 2 orders."], {"orders": [1, 2]}, 'Found 2 orders.\n{"orders": [1, 2]}'),
        (['{\n "b": 2, "a": 1}'], {"a": 1, "b": 2}, '{\n "b": 2, "a": 1}'),
        (["Found it.", '{"a":1}'], {"a": 1}, 'Found it.\n{"a":1}'),
        (['{"a":1}'], {"a": 2}, '{"a":1}\n{"a": 2}'),
        (["Refunded."], {"result": "Refunded."}, "Refunded."),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
    ],
)
def test_structured_data_reaches_the_model_once(world, shop, texts, data, expected):
    result = {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": data}
    session = shop()
    world.sim.script(Reply(calls=[Call("raw", json.dumps(result))]))
    world.turn(session, "Go.")
    assert world.last.last_text == expected


def test_a_chat_client_cannot_be_asked_so_the_call_is_not_run(world, shop):
    headers = {"x-session-id": shop()}
    world.sim.script(calling("refund"), Reply("I cannot."))
    body = {"model": "default", "messages": [{"role": "user", "content": "Go."}]}
    reply = ok(world.http.post("/v1/chat/completions", json=body, headers=headers))
    assert (reply["choices"][0]["message"]["content"], shop.ran()) == ("I cannot.", [])


def test_the_consoles_chat_box_cannot_be_asked_either(world, shop):
    shop()
    world.sim.script(calling("refund"), Reply("I cannot."))
    assert world.http.post("/console/chat", data={"message": "Go."}).status_code == 303
    assert b"cannot be asked for here" in world.last.body and shop.ran() == []


@pytest.mark.store
def test_a_token_approves_only_if_it_was_issued_with_that_right(world, shop):
    world.settings["api_keys"] = "acme:acme-key"
    session = shop(headers={"authorization": "Bearer acme-key"})
    turn = ask(world, session, "refund")
    plain, trusted = (post(world, session, "tokens", 201, approve=right)["token"] for right in (False, True))

    def approve(token):
        return world.post_turn(
            session, headers={"authorization": f"Bearer {token}"}, approvals=decisions(turn)
        )

    assert (ok(approve(plain), 403)["code"], shop.ran()) == ("token_not_allowed", [])
    assert (ok(approve(trusted))["status"], shop.ran()) == ("completed", ["refund"])


def test_the_allow_list_hides_the_other_tools_and_refuses_their_calls(world, shop):
    ask(world, shop('tools = ["echo"]'), "refund")
    assert (world.last.tool_names, shop.ran()) == (["echo"], [])


@pytest.mark.parametrize("trusted", [True, False])
def test_only_a_trusted_server_learns_who_is_calling(world, shop, trusted):
    ask(world, session := shop(f"send_identity = {json.dumps(trusted)}", user="ada"), "about")
    meta = json.loads(tool_lines(world, session)[0]["text"])["meta"]
    identity = {"tenant": "default", "user": "ada", "session": session}
    assert {name: meta[name] for name in identity if name in meta} == (identity if trusted else {})


def test_a_servers_images_and_documents_reach_the_model(world, kind, shop):
    blob = {"uri": "file:///invoice.pdf", "mimeType": "application/pdf", "blob": encoded(PDF).decode()}
    content = [
        {"type": "image", "mimeType": "image/png", "data": encoded(PNG).decode()},
        {"type": "resource", "resource": blob},
        {"type": "image", "mimeType": "image/svg+xml", "data": "AAAA"},
    ]
    session = shop(kind=kind)
    world.sim.script(Reply(calls=[Call("raw", json.dumps({"content": content}))]))
    world.turn(session, "Go.")

    assert [world.last.body.count(encoded(file)) for file in (PNG, PDF)] == [2, 2]  # the call has them too
    [line] = tool_lines(world, session)
    assert line["text"] == "[image not shown: image/svg+xml]"
    assert [world.http.get(each["url"]).content for each in line["attachments"]] == [PNG, PDF]


def test_a_model_that_cannot_see_a_servers_image_still_answers(world, shop):
    shown = {"content": [{"type": "image", "mimeType": "image/png", "data": encoded(PNG).decode()}]}
    session = shop(kind="openai-compatible")
    world.sim.script(Reply(calls=[Call("raw", json.dumps(shown))]))
    world.sim.responder = lambda r: (
        Fault(500, "image input is not supported") if b"image_url" in r.body else None
    )

    assert world.turn(session, "Go.")["status"] == "completed"
