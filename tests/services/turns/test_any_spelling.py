"""A turn's input is measured and stored the same way, whatever its script or letter case."""

import pytest

from tests.support.scenes import window
from tests.support.world import ok

JAPANESE = "語" * 12_000
"""36 KB, which is some 9,000 tokens. Its characters alone would fit."""


def test_an_input_is_estimated_from_its_bytes(world):
    window(world, 8000)
    assert ok(world.post_turn(world.session(), JAPANESE), 413)["code"] == "input_too_large"
    assert world.sim.requests == []


def test_a_prompt_is_estimated_from_its_bytes(world):
    window(world, 8000, soul=JAPANESE)
    assert ok(world.post_turn(world.session(), "Hello."), 413)["code"] == "prompt_too_large"


@pytest.mark.parametrize("start", ["DATA:image/png;base64,", "Data:IMAGE/PNG;BASE64,"])
def test_a_data_url_in_any_case_stays_out_of_the_transcript(world, start):
    content = [{"type": "image_url", "image_url": {"url": start + "AAAA"}}]
    world.turn(native := world.session(), content)
    chat = {"model": "default", "messages": [{"role": "user", "content": content}]}
    matched = world.http.post("/v1/chat/completions", json=chat).headers["x-session-id"]
    for session in (native, matched):
        assert [file["media_type"] for file in world.messages(session)[0]["attachments"]] == ["image/png"]
