"""Reads and writes guarded rollouts. Whoever writes one holds the epoch counter's lock."""

import msgspec
from sqlmodel import col, func, select

from app.store.orm import given
from app.store.tables import GuardedRolloutRow
from app.store.tx import Tx
from app.values.base import dumps_text
from app.values.epochs import Epoch
from app.values.guarded import GuardedRollout

_RUNNING = select(GuardedRolloutRow.profile).filter_by(state="running")
"""Built once, since every replica polls with it."""


def put(tx: Tx, rollout: GuardedRollout) -> None:
    rollbacks = (each.at for each in rollout.decisions if each.automatic and each.action == "roll_back")
    row = GuardedRolloutRow(
        epoch=rollout.epoch,
        profile=rollout.profile,
        state=rollout.state,
        rolled_back_at=next(rollbacks, None),
        record=dumps_text(rollout),
    )
    tx.orm.put(row)


def running_profiles(tx: Tx) -> list[str]:
    return tx.orm.values(_RUNNING)


def newest(
    tx: Tx, profile: str, *, state: str | None = None, up_to: int | None = None
) -> GuardedRollout | None:
    """Return the profile's newest rollout that has this state and began no later than the epoch `up_to`."""
    query = select(GuardedRolloutRow.record).filter_by(profile=profile, **given(state=state))
    query = query.where(up_to is None or GuardedRolloutRow.epoch <= up_to)
    record = tx.orm.first(query.order_by(col(GuardedRolloutRow.epoch).desc()).limit(1))
    return None if record is None else msgspec.json.decode(record, type=GuardedRollout)


def of_epoch(tx: Tx, epoch: Epoch) -> GuardedRollout | None:
    """Return the rollout of which this epoch is a step or the rollback."""
    rollout = newest(tx, epoch.profile, up_to=epoch.number)
    own = [each.epoch for each in rollout.decisions if each.action != "supersede"] if rollout else []
    return rollout if epoch.number in own else None


def last_automatic_rollbacks(tx: Tx) -> dict[str, float]:
    """Return when the guard last rolled back each profile for which it ever did."""
    at = col(GuardedRolloutRow.rolled_back_at)
    query = select(GuardedRolloutRow.profile, func.max(at)).where(at.is_not(None))
    return {profile: last for profile, last in tx.orm.all(query.group_by(GuardedRolloutRow.profile)) if last}
