"""A protocol's shorter spelling of a request is the same request."""

import pytest

from tests.support.relay import Agent, booked, relay_profile


@pytest.mark.parametrize("name", [None, "chat-1"])
def test_an_input_that_is_a_string_is_one_user_message(world, name):
    relay_profile(world, "responses")
    agent = Agent(world, "responses", name=name)
    agent.fields["input"] = "Hello"
    agent.say("Hello")
    agent.fields.clear()
    agent.say("More")
    assert booked(world, "prefix, cause") == [("new", None), ("extended", None)]
