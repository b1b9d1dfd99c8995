"""Each profile's source, and the digests of the other files that it has had."""

from typing import Any

import msgspec
from sqlmodel import col, select, update

from app.store.blocks import block_id
from app.store.orm import as_value
from app.store.profiles import stored_config
from app.store.tables import SourceRow
from app.store.tx import Tx
from app.values.base import Value, dumps
from app.values.profile import ProfileFiles, Skill
from app.values.sources import Source


class _Content(Value):
    config: dict[str, Any]
    soul: str
    context: dict[str, str]
    skills: tuple[Skill, ...]


def _content(files: ProfileFiles) -> bytes:
    config = files.config.model_dump(mode="json", exclude_unset=True)
    return dumps(_Content(config, files.soul, files.context, files.skills))


def digest_of(files: ProfileFiles) -> str:
    return block_id(_content(files))


def current(tx: Tx, profile: str) -> Source | None:
    sql = "SELECT digest, folder, number FROM sources WHERE profile = :profile AND current = 1"
    row = tx.one(sql, profile=profile)
    return None if row is None else as_value(row, Source)


def files(tx: Tx, profile: str) -> ProfileFiles:
    """Return the files of the profile's current source, which must exist."""
    [stored] = tx.orm.values(select(SourceRow.files).filter_by(profile=profile, current=1))
    content = msgspec.json.decode(stored, type=_Content)
    return ProfileFiles(stored_config(content.config), content.soul, content.context, content.skills)


def newest(tx: Tx, profile: str, **columns: str) -> Source | None:
    """Return the profile's newest files, published or not, among those with these values."""
    query = select(*SourceRow.columns("digest", "folder", "number")).filter_by(profile=profile, **columns)
    rows = tx.orm.rows(query.order_by(col(SourceRow.number).desc()).limit(1))
    return as_value(rows[0], Source) if rows else None


def next_number(tx: Tx, profile: str) -> int:
    """Return the number for files that appear now. The epoch counter must be locked."""
    last = newest(tx, profile)
    return last.number + 1 if last else 1


def put_seen(tx: Tx, profile: str, seen: Source) -> None:
    """Record files that are not the current source."""
    tx.orm.put(SourceRow(profile=profile, current=0, **msgspec.to_builtins(seen)))


def replace(tx: Tx, profile: str, source: Source, content: ProfileFiles) -> None:
    """Make this the profile's current source. The epoch counter must be locked."""
    tx.orm.run(update(SourceRow).filter_by(profile=profile, current=1).values(current=0, files=None))
    tx.orm.put(
        SourceRow(profile=profile, current=1, files=_content(content).decode(), **msgspec.to_builtins(source))
    )
