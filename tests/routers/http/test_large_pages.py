"""A page of large rows ends early, and its cursor leads to the rest."""

import pytest

from app.values import pages
from tests.support.world import ok

pytestmark = pytest.mark.store


def walk(world, path, **query):
    found, cursor = [], {}
    while True:
        page = ok(world.http.get(path, params=query | cursor))
        found.append([row["id"] for row in page["data"]])
        if page["next_cursor"] is None:
            return found
        cursor = {"cursor": page["next_cursor"]}


def test_each_list_gives_every_row_once_in_short_pages(world, monkeypatch):
    filler = {"filler": "a" * 5000}
    session, *_ = (world.session(metadata=filler) for _ in range(6))
    for number in range(5):
        world.turn(session, f"{number}" * 5000, metadata=filler)
    fork = ok(world.http.post(f"/sessions/{session}/fork"), 201)["id"]
    lists = [("/sessions", order) for order in ("created", "activity")]
    for path in (f"/sessions/{session}/turns", f"/sessions/{session}/messages", f"/sessions/{fork}/messages"):
        lists += [(path, "asc"), (path, "desc")]
    whole = [walk(world, path, order=order) for path, order in lists]

    monkeypatch.setattr(pages, "PAGE_CHARACTERS", 9000)

    for (path, order), [rows] in zip(lists, whole, strict=True):
        short = walk(world, path, order=order)
        assert [row for page in short for row in page] == rows, (path, order)
        assert len(short) >= 2, (path, order)
