"""Profile versions, and which one each profile gives to new sessions."""

import logging
from typing import Any

import msgspec
from pydantic import ValidationError
from sqlmodel import col, select, update

from app.errors import NotFound
from app.store.blocks import block_id
from app.store.tables import ProfileRow, VersionRow
from app.store.tx import Row, Tx
from app.values.base import Value, dumps, dumps_text
from app.values.epochs import Candidate, Head, Standing
from app.values.profile import ProfileConfig, Skill, Version

logger = logging.getLogger(__name__)

HEAD_COLUMNS = Head.__struct_fields__
_HEAD = ", ".join(HEAD_COLUMNS)


class _Content(Value):
    config: dict[str, Any]
    static: str
    skills: tuple[Skill, ...] = ()


def _content(config: ProfileConfig, static: str, skills: tuple[Skill, ...]) -> bytes:
    return dumps(_Content(config.model_dump(mode="json", exclude_unset=True), static, skills))


def stored_config(stored: dict[str, Any]) -> ProfileConfig:
    """Read stored settings, and leave out with a warning those that only a later release knows."""
    try:
        return ProfileConfig.model_validate(stored)
    except ValidationError as invalid:
        config = ProfileConfig.model_validate(stored, extra="ignore")
        names = ", ".join(".".join(map(str, error["loc"])) for error in invalid.errors())
        logger.warning("this release does not know a profile's stored settings, and ignores them: %s", names)
        return config


def version_of(
    profile: str, config: ProfileConfig, static: str, skills: tuple[Skill, ...], *, listed: bool = True
) -> Version:
    """Build a version with its content's id. An unlisted one only holds settings, and builds no prompt."""
    digest = block_id(_content(config, static, skills))[:16]
    return Version(profile, f"{'ver' if listed else 'set'}_{digest}", config, static, skills)


def put_version(tx: Tx, version: Version, now: float) -> None:
    content = _content(version.config, version.static, version.skills).decode()
    row = {"profile": version.profile, "id": version.id, "content": content, "created_at": now}
    tx.orm.run(tx.orm.insert(VersionRow).on_conflict_do_nothing(), row)


def find_version(tx: Tx, profile: str, version_id: str) -> Version | None:
    if (row := tx.orm.first(select(VersionRow).filter_by(profile=profile, id=version_id))) is None:
        return None
    content = msgspec.json.decode(row.content, type=_Content)
    return Version(profile, version_id, stored_config(content.config), content.static, content.skills)


def get_version(tx: Tx, profile: str, version_id: str) -> Version:
    if (version := find_version(tx, profile, version_id)) is None:
        raise NotFound("version", version_id)
    return version


def versions(tx: Tx, profile: str) -> list[tuple[str, float]]:
    """Return each version's id and when it was first published, newest first."""
    query = (
        select(VersionRow.id, VersionRow.created_at)
        .filter_by(profile=profile)
        .where(col(VersionRow.id).like("ver%"))
    )
    return tx.orm.all(query.order_by(col(VersionRow.created_at).desc(), VersionRow.id))


def versions_since(tx: Tx, profile: str, *names: str) -> list[Version]:
    """Return the versions that were published with or after the oldest of those named."""
    published = dict(versions(tx, profile))
    start = min((published[name] for name in names if name in published), default=0)
    return [get_version(tx, profile, name) for name, at in published.items() if at >= start]


def head_from(row: Row) -> Head:
    return Head(
        row["default_version"],
        row["default_epoch"],
        row["files_version"],
        row["settings_version"],
        tuple((row["trials"] or "").split()),
        row["stable_version"],
        msgspec.json.decode(row["candidate"], type=Candidate) if row["candidate"] else None,
    )


def head(tx: Tx, profile: str) -> Head | None:
    rows = tx.orm.rows(select(ProfileRow).filter_by(name=profile))
    return head_from(rows[0]) if rows else None


def heads(tx: Tx) -> dict[str, Head]:
    return {row["name"]: head_from(row) for row in tx.orm.rows(select(ProfileRow).order_by(ProfileRow.name))}


def standing(tx: Tx, profile: str) -> Standing | None:
    row = tx.one(
        f"""SELECT {_HEAD}, retired_at, current = 1 AND folder IS NULL AS pushed
            FROM profiles LEFT JOIN sources ON profile = name AND current = 1 WHERE name = :name""",
        name=profile,
    )
    if row is None:
        return None
    return Standing(head_from(row), pushed=bool(row["pushed"]), retired=row["retired_at"] is not None)


def set_head(tx: Tx, profile: str, new: Head) -> None:
    encoded: Row = {"trials": " ".join(new.trials), "candidate": new.candidate and dumps_text(new.candidate)}
    tx.orm.put(ProfileRow(name=profile, **msgspec.structs.asdict(new) | encoded))


def set_retired(tx: Tx, profile: str, at: float | None) -> None:
    tx.orm.run(update(ProfileRow).filter_by(name=profile).values(retired_at=at))
