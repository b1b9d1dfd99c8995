"""The SQL that counts sessions agrees with the function that moves each one."""

import random
from itertools import product

import pytest

from app.services.profiles.epochs import dues, taken
from app.store import epochs, rollouts, sessions
from app.values.epochs import Epoch, Mode
from app.values.sessions import State
from tests.support.edits import started

VERSIONS = ("ver_a", "ver_b", "ver_c", "ver_d")


def history(draw, profile, first):
    """Six canaries, refreshes for everyone and rollbacks of either, as the service would record them."""
    stable, candidate = VERSIONS[0], ()
    for number in range(first, first + 6):
        version, percent = draw.choice(VERSIONS), draw.choice([20, 60, 60, 100])
        epoch = Epoch(number, profile, None, version, stable, draw.choice(list(Mode)), percent, 0, "maria", 0)
        if draw.random() < 0.4:
            version = stable if candidate and percent < 100 else version
            withdrawn = tuple({stable, *candidate} - {version})
            yield epoch.replace(version=version, rolls_back=number - 1, withdrawn=withdrawn)
            stable, candidate = version, ()
        elif percent == 100:
            yield epoch.replace(withdrawn=tuple({*candidate} - {version}))
            stable, candidate = version, ()
        else:
            yield epoch.replace(withdrawn=tuple({*candidate, version} - {stable}))
            candidate = tuple({version} - {stable})


@pytest.mark.store
def test_pending_and_overdue_count_the_sessions_that_move(world):
    original = started(world)

    def compare(tx, seed):
        profile, recorded, moving = f"profile-{seed}", [], []
        for epoch in history(random.Random(seed), profile, 1 + 6 * seed):
            epochs.insert(tx, epoch, None)
            recorded.append(epoch)
        like = sessions.get(tx, original, None).replace(profile=profile)
        for bucket, version, noted in product((0, 4000, 9000), VERSIONS, (None, "ver_b")):
            state = State(like.state.setup, version=version, noted_version=noted)
            session = like.replace(id=f"{seed}-{len(moving)}", bucket=bucket, state=state)
            sessions.insert(tx, session)
            due = dues(recorded, session)
            moving.append(taken(due, 0, due[-1].number) if due else [])
        counted = [rollouts.waiting(tx, epoch) for epoch in recorded]
        late = rollouts.overdue(tx, active_since=0, grace=0, default_deadline=0).get(profile, 0)
        assert counted == [sum(epoch.number in got for got in moving) for epoch in recorded], recorded
        assert late == sum(map(bool, moving)), recorded

    for seed in range(8):
        world.run(world.services.database.write(lambda tx, seed=seed: compare(tx, seed)))
