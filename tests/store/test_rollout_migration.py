"""A rollout that is under way at an upgrade goes on, with the history that the ledger can give."""

from importlib import import_module

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations

from tests.support.edits import NEW_RULE, edit, progress, started
from tests.support.world import SOUL

migration = import_module("app.store.migrations.versions.0005_rollouts")


@pytest.mark.store
def test_the_migration_finds_who_got_each_epoch_and_which_canary_is_running(world):
    world.profile(toml='publish = "refresh"')
    got, tries, _idle = (started(world) for _ in range(3))
    edit(world)
    for_all = world.refresh(mode="append")
    world.turn(got, "Again")
    world.clock.advance(1)
    started(world)
    other, url = world.provider()
    world.profile(toml='publish = "refresh"', soul=SOUL + NEW_RULE, url=url)
    canary = world.refresh(session_id=tries)
    world.turn(tries, "Again")

    world.sql("DELETE FROM uptakes")
    world.sql("UPDATE profiles SET trials = NULL")
    engine = world.services.database.engine
    with engine.begin() as connection, Operations.context(MigrationContext.configure(connection)):
        migration._find_uptakes()
        migration._find_trials()

    assert [
        (found["applied"], found["pending"]) for found in (progress(world, for_all), progress(world, canary))
    ] == [(1, 1), (1, 0)]
    world.turn(tries, "Still at the canary's address")
    assert len(other.requests) == 2
