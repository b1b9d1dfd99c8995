"""Profile versions, and which one each profile gives to new sessions."""

from typing import Any

import msgspec

from app.store.blocks import block_id
from app.store.tx import Tx, take
from app.values.base import Value, dumps
from app.values.epochs import Head
from app.values.profile import ProfileConfig, Skill, Version


class _Content(Value):
    config: dict[str, Any]
    static: str
    skills: tuple[Skill, ...] = ()


def _content(config: ProfileConfig, static: str, skills: tuple[Skill, ...]) -> bytes:
    return dumps(_Content(config.model_dump(mode="json", exclude_unset=True), static, skills))


def version_of(profile: str, config: ProfileConfig, static: str, skills: tuple[Skill, ...]) -> Version:
    return Version(profile, f"ver_{block_id(_content(config, static, skills))[:16]}", config, static, skills)


def put_version(tx: Tx, version: Version, now: float) -> None:
    tx.run(
        """INSERT INTO versions (profile, id, content, created_at) VALUES (:profile, :id, :content, :now)
           ON CONFLICT DO NOTHING""",
        profile=version.profile,
        id=version.id,
        content=_content(version.config, version.static, version.skills).decode(),
        now=now,
    )


def find_version(tx: Tx, profile: str, version_id: str) -> Version | None:
    sql = "SELECT content, created_at FROM versions WHERE profile = :profile AND id = :id"
    if (row := tx.one(sql, profile=profile, id=version_id)) is None:
        return None
    content = msgspec.json.decode(row["content"], type=_Content)
    config = ProfileConfig.model_validate(content.config)
    return Version(
        profile, version_id, config, content.static, content.skills, published_at=row["created_at"]
    )


def versions(tx: Tx, profile: str) -> list[tuple[str, float]]:
    """Each version's id and when it was first published, newest first."""
    sql = "SELECT id, created_at FROM versions WHERE profile = :profile ORDER BY created_at DESC, id"
    return [(row["id"], row["created_at"]) for row in tx.all(sql, profile=profile)]


def head(tx: Tx, profile: str) -> Head | None:
    sql = "SELECT default_version, default_epoch, files_version FROM profiles WHERE name = :name"
    row = tx.one(sql, name=profile)
    return None if row is None else Head(**row)


def heads(tx: Tx) -> dict[str, Head]:
    rows = tx.all("SELECT name, default_version, default_epoch, files_version FROM profiles ORDER BY name")
    return {row["name"]: take(row, Head) for row in rows}


def set_head(tx: Tx, profile: str, new: Head) -> None:
    tx.run(
        """INSERT INTO profiles (name, default_version, default_epoch, files_version)
           VALUES (:name, :default_version, :default_epoch, :files_version)
           ON CONFLICT (name) DO UPDATE SET default_version = excluded.default_version,
               default_epoch = excluded.default_epoch, files_version = excluded.files_version""",
        name=profile,
        **msgspec.structs.asdict(new),
    )
