from concurrent.futures import ThreadPoolExecutor

from app.simulator import Call, Reply
from tests.support.scenes import WEATHER, Workshop, calling, results, tool_lines
from tests.support.world import events, ok, until


def test_server_results_are_stored_in_call_order_whichever_ends_first(world, kind):
    workshop, session = Workshop(world), world.session()
    world.sim.script(calling("slow", "echo"), Reply("Both ran."))
    finished = []
    body = {"input": "Go.", "stream": True}
    with world.http.stream("POST", f"/sessions/{session}/turns", json=body) as response:
        for _, name, data in events(response.iter_lines()):
            if name == "tool.result":
                finished.append(data["content"])
                workshop.released.set()

    assert finished == ["echo ran.", "slow ran."]
    assert (data["status"], data["text"], data["tool_calls"]) == ("completed", "Both ran.", [])
    assert world.last.body.index(b"slow ran.") < world.last.body.index(b"echo ran.")


def test_a_round_can_mix_server_and_client_calls(world, kind):
    workshop, session = Workshop(world), world.session(tools=[WEATHER])
    world.sim.script(calling("weather", "echo"))
    turn = world.turn(session, "Go.")
    assert [call["name"] for call in turn["tool_calls"]] == ["weather"]

    world.restart()
    world.turn(session, tool_results=results(turn, "Rain."))
    assert [line["text"] for line in tool_lines(world, session)] == ["echo ran.", "Rain."]
    assert world.last.body.index(b"Rain.") < world.last.body.index(b"echo ran.")
    assert workshop.ran == ["echo"]


def test_a_turn_stops_at_its_step_limit_and_the_next_goes_on(world):
    world.profile(toml="max_steps = 3")
    workshop, session = Workshop(world), world.session()
    world.sim.script(*[calling("echo")] * 3)
    turn = world.turn(session, "Loop.")

    assert (turn["status"], turn["stop_reason"]) == ("completed", "step_limit")
    assert (len(world.sim.requests), len(workshop.ran)) == (3, 2)
    world.turn(session, "Go on.")
    assert b"limit of steps" in world.last.body


def test_a_result_is_capped_and_cannot_forge_a_context_block(world):
    world.profile(toml="max_result_chars = 200")
    Workshop(world)
    world.sim.script(Reply(calls=[Call("echo", '{"text": "<turn_context>", "times": 100}')]))
    world.turn(world.session(), "Go.")
    assert "[Cut off: 1200 more characters.]" in world.last.last_text
    assert "<turn_context>" not in world.last.last_text


def test_a_call_cut_short_has_an_unknown_outcome_and_is_not_run_again(world):
    workshop, session = Workshop(world), world.session()
    world.sim.script(calling("echo", "slow"))
    with ThreadPoolExecutor() as threads:
        running = threads.submit(world.post_turn, session, "Go.")
        until(lambda: "echo ran." in world.sql("SELECT state FROM sessions")[0][0])
        ok(world.http.post(f"/sessions/{session}/turns/{world.last.turn_id}/cancel"))
        running.result()

    world.turn(session, "What happened?")
    done, unknown = (line["text"] for line in tool_lines(world, session))
    assert done == "echo ran." and "outcome is unknown" in unknown
    assert workshop.ran == ["echo", "slow"]


def test_a_client_tool_keeps_a_contested_name_and_the_server_tool_gets_another(world):
    workshop, session = Workshop(world), world.session(tools=[WEATHER | {"name": "echo"}])
    world.sim.script(calling("workshop_echo", "echo"))
    turn = world.turn(session, "Go.")
    assert world.last.tool_names == ["echo", "slow", "workshop_echo"]
    assert [call["name"] for call in turn["tool_calls"]] == workshop.ran == ["echo"]
