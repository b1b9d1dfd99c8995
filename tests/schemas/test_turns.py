"""A turn's body that cannot be read is refused by name."""

import pytest

from tests.support.world import ok


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b'{"input": ', 400, "line 1, column 11"),
        (b'{"input": "a", "context": {"x": NaN}}', 400, "NaN"),
        (b'{"input": "\xff"}', 400, "UTF-8"),
        (b"", 422, "body"),
        (b"{}", 422, "input"),
        (b'{"input": " \\n", "stream": true}', 422, "input"),
        (b'{"input": 5}', 422, "input"),
        (b'{"inptu": "a"}', 422, "did you mean input"),
        (b'{"input": "a", "context": {"deep": {}}}', 422, "context.deep"),
        (b'{"input": [{"type": "image", "url": "file:///etc/passwd"}]}', 422, "input.0.image.url"),
        (b'{"input": [{"type": "image", "url": "data:image/png;base64,!"}]}', 422, "base64"),
        (b'{"input": "a", "on_busy": "wait"}', 422, "on_busy"),
        (b'{"input": "a", "model": "gpt-other", "stream": true}', 422, "model"),
        (b'{"tool_results": [{"id": "call_9", "content": "x"}]}', 422, "call_9"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(world, body, status, named):
    world.profile(toml='models = ["claude-haiku-5-5"]')
    session = world.session()
    before = ok(world.http.get(f"/sessions/{session}"))
    response = world.http.post(f"/sessions/{session}/turns", content=body)

    assert named in ok(response, status)["detail"]
    assert response.headers["content-type"] == "application/problem+json"
    assert ok(world.http.get(f"/sessions/{session}")) == before
    assert ok(world.http.get(f"/sessions/{session}/turns"))["data"] == world.sim.requests == []
