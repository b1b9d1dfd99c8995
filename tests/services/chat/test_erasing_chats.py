"""A chat on /v1 can have many sessions, and is erased as one."""

from importlib import import_module

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations

from app.simulator import Reply
from tests.services.data.test_erasure import DAY, traces
from tests.support.chat_client import Client, assistant, sessions, user
from tests.support.world import ok


def erase(world, session):
    ok(world.http.delete(f"/sessions/{session}"), 204)


@pytest.mark.store
@pytest.mark.parametrize(("name", "by"), [(None, -1), (None, 0), ("by id", 2), ("chat-17", -1)])
def test_any_of_a_chat_s_ids_erases_all_of_it_and_no_other_chat(world, name, by):
    other = Client(world).say("OKAPI")
    chat = Client(world, name=None if name == "by id" else name).say("ZEBRA", "two")
    chat.name = chat.session if name == "by id" else name
    branches = [chat, chat.copy(2).say("two"), chat.copy(2).say("ZEBRA, edited")]
    branches.append(branches[-1].copy(2).say("A title, please"))
    if name:
        branches += chat.copy(0).say("ZEBRA"), chat.copy(0, system=None).say("A title for: ZEBRA")
    assert len(sessions(world)) == len(branches) + 1

    erase(world, branches[by].session)
    assert (sessions(world), traces(world, "ZEBRA")) == ([other.session], set())


def test_a_fork_made_on_purpose_is_a_chat_of_its_own(world):
    chat = Client(world).say("one", "two")
    forks = [ok(world.http.post(f"/sessions/{chat.session}/fork"), 201)["id"] for _ in range(2)]
    erase(world, forks[0])
    assert sessions(world) == [forks[1], chat.session]

    erase(world, chat.copy(2).say("two").session)
    assert sessions(world) == [forks[1]]


def test_a_chat_that_began_or_ends_alike_stays(world):
    world.sim.script(Reply("Hello!"))
    chat, stranger = Client(world).say("hi"), Client(world)
    stranger.send(*chat.history, user("And?"), assistant("Said elsewhere."), user("Who am I?"))
    twin = Client(world).say("hi")
    erase(world, stranger.session)
    erase(world, twin.session)
    assert sessions(world) == [chat.session]


def test_another_tenant_erases_nothing_of_a_chat(world):
    world.settings["api_keys"] = "web:web-key-0123456789,app:app-key-0123456789"
    world.http.headers["Authorization"] = "Bearer web-key-0123456789"
    chat = Client(world).say("one", "two")
    fork = chat.copy(2).say("two").session
    ok(world.http.delete(f"/sessions/{fork}", headers={"Authorization": "Bearer app-key-0123456789"}), 404)
    assert sessions(world) == [fork, chat.session]


@pytest.mark.store
def test_retention_takes_an_old_branch_alone_and_its_id_still_names_the_chat(world):
    chat = Client(world).say("one", "two")
    chat.name = first = chat.session
    world.clock.advance(2 * DAY)
    branches = [chat.copy(2).say(text) for text in ("two", "an edit")]
    assert world.run(world.services.eraser.erase_idle(DAY)) == 1

    assert branches[0].copy().say("three").session == branches[0].session
    erase(world, first)
    assert sessions(world) == []


@pytest.mark.store
def test_the_migration_finds_the_forks_of_regenerations_and_edits(world):
    chat = Client(world).say("one", "two")
    edited = chat.copy(2).say("an edit", "more")
    newest = edited.copy(4).say("more").session
    kept = ok(world.http.post(f"/sessions/{chat.session}/fork"), 201)["id"]
    assert Client(world, name=kept).say("On purpose").session == kept

    world.sql("DROP TABLE chats")
    engine = world.services.database.engine
    with engine.begin() as connection, Operations.context(MigrationContext.configure(connection)):
        import_module("app.store.migrations.versions.0009_recorded_facts")._add_chats()
    erase(world, newest)
    assert sessions(world) == [kept]
