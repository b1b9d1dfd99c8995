"""How a turn's options are spelled."""

from tests.support.scenes import WEATHER
from tests.support.world import ok


def test_a_default_that_is_spelled_out_is_not_sent_and_breaks_no_cache(world, kind):
    world.turn(session := world.session(tools=[WEATHER]), "One")
    fields = world.last.json.keys()
    options = {"tool_choice": "auto", "response_format": {"type": "text"}, "stop": []}

    assert world.turn(session, "Two", options=options)["cache"]["prefix"] == "extended"
    assert world.last.json.keys() == fields


def test_one_stop_text_needs_no_list(world):
    world.turn(world.session(), "Hello", options={"stop": "END"})
    assert world.last.json["stop_sequences"] == ["END"]


def test_an_option_outside_its_range_or_shape_is_refused_by_name(world):
    session = world.session()
    for name, value in (
        ("temperature", 2.1),
        ("top_p", -0.1),
        ("seed", 2**63),
        ("stop", ""),
        ("max_output_tokens", 0),
        ("response_format", {"type": "json_schema"}),
        ("response_format", {"type": "json_object", "json_schema": {"schema": {}}}),
    ):
        assert f"options.{name}" in ok(world.post_turn(session, "Hi", options={name: value}), 422)["detail"]
    assert world.sim.requests == []
