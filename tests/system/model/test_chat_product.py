"""A chat product's operations against a real KV cache, and a model that reads only text."""

import pytest

from tests.support.files import document, image, text
from tests.support.scenes import post
from tests.support.world import KINDS, ok


@pytest.fixture(params=KINDS)
def session(request, world, llama):
    wire = request.param
    soul = "".join(f"Chat rule {number} of {wire}: be brief.\n" for number in range(10))
    world.profile(
        kind=wire,
        model="local-model",
        soul=soul,
        url=llama + KINDS[wire][1],
        provider="max_output_tokens = 8",
    )
    return world.session()


def test_an_edit_new_instructions_and_added_messages_read_the_real_cache(world, session):
    first = world.turn(session, "Name a colour.")["usage"]
    old = world.turn(session, "Name another.")

    edited = post(world, session, f"turns/{old['id']}/regenerate", input="Name a river.")["usage"]
    ok(world.http.patch(f"/sessions/{session}", json={"instructions": "Answer in French."}))
    post(world, session, "messages", 201, role="assistant", text="This is Kim.")
    following = world.turn(session, [text("Read this."), document(b"Rhine, Seine", "text/csv")])["usage"]

    assert edited["cached_tokens"] >= 0.98 * first["input_tokens"]
    assert following["cached_tokens"] >= 0.98 * edited["input_tokens"]
    assert world.metric("cache_breaks_total") == 0


def test_content_that_the_model_cannot_read_is_named_and_the_session_goes_on(world, session):
    world.turn(session, "Name a colour.")
    # llama.cpp's Messages route skips a document without a word.
    speaks_messages = ok(world.http.get(f"/sessions/{session}/prompt"))["settings"]["kind"] == "anthropic"
    for part in (image(),) if speaks_messages else (image(), document()):
        problem = ok(world.post_turn(session, [text("What is this?"), part]), 400)
        assert problem["detail"].startswith(f"input: the model cannot take this {part['type']}")
    assert world.turn(session, "Name another.")["cache"]["cause"] is None
