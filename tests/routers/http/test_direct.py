"""A route that is called directly answers as it does through FastAPI's solver."""

import pytest

BAD_ID, LONG_KEY = "a%01b", {"Idempotency-Key": "k" * 256}


@pytest.mark.parametrize(
    ("method", "path", "headers", "body"),
    [
        ("POST", "/sessions/s/turns", {}, b""),
        ("POST", "/sessions/s/turns", {}, b"null"),
        ("POST", "/sessions/s/turns", {}, b"[]"),
        ("POST", "/sessions/s/turns", {}, b'{"inptu": "Hi"}'),
        ("POST", "/sessions/s/turns", {"Idempotency-Key": ""}, b'{"input": "Hi"}'),
        ("POST", f"/sessions/{BAD_ID}/turns", LONG_KEY, b'{"input": 1, "stream": "maybe"}'),
        ("POST", f"/sessions/{BAD_ID}/turns", LONG_KEY, b""),
        ("POST", "/sessions/s/turns/t/regenerate", {}, b""),
        ("POST", "/sessions/s/turns/t/regenerate", {}, b"null"),
        ("GET", "/sessions/s/turns/t/events", {"Last-Event-ID": "soon"}, b""),
        ("GET", "/sessions/s/turns/t/events", {"Last-Event-ID": "3"}, b""),
    ],
)
def test_a_bad_request_gets_the_same_error_either_way(world, method, path, headers, body):
    # Any query sends a request through the solver.
    answers = [
        world.http.request(method, path + query, headers=headers, content=body)
        for query in ("", "?tenant=default")
    ]
    assert answers[0].status_code == answers[1].status_code in (404, 422)
    assert answers[0].json() == answers[1].json()


def test_a_turn_does_without_the_solver(world, monkeypatch):
    session = world.http.post("/sessions", json={}).json()["id"]
    monkeypatch.delattr("fastapi.routing.solve_dependencies")
    assert world.http.post(f"/sessions/{session}/turns", json={"input": "Hi"}).json()["status"] == "completed"
