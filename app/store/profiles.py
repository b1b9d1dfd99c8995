"""Profile versions, and which one each profile gives to new sessions."""

from typing import Any

import msgspec

from app.errors import NotFound
from app.store.blocks import block_id
from app.store.tx import Row, Tx
from app.values.base import Value, dumps
from app.values.epochs import Head, Standing
from app.values.profile import ProfileConfig, Skill, Version

HEAD_COLUMNS = ("default_version", "default_epoch", "files_version", "settings_version", "trials")
_HEAD = ", ".join(HEAD_COLUMNS)


class _Content(Value):
    config: dict[str, Any]
    static: str
    skills: tuple[Skill, ...] = ()


def _content(config: ProfileConfig, static: str, skills: tuple[Skill, ...]) -> bytes:
    return dumps(_Content(config.model_dump(mode="json", exclude_unset=True), static, skills))


def version_of(
    profile: str, config: ProfileConfig, static: str, skills: tuple[Skill, ...], *, listed: bool = True
) -> Version:
    """One that is not `listed` only holds settings: no session's prompt is built from it."""
    digest = block_id(_content(config, static, skills))[:16]
    return Version(profile, f"{'ver' if listed else 'set'}_{digest}", config, static, skills)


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


def get_version(tx: Tx, profile: str, version_id: str) -> Version:
    if (version := find_version(tx, profile, version_id)) is None:
        raise NotFound("version", version_id)
    return version


def versions(tx: Tx, profile: str) -> list[tuple[str, float]]:
    """Each version's id and when it was first published, newest first."""
    sql = """SELECT id, created_at FROM versions WHERE profile = :profile AND id LIKE 'ver%'
             ORDER BY created_at DESC, id"""
    return [(row["id"], row["created_at"]) for row in tx.all(sql, profile=profile)]


def head_from(row: Row) -> Head:
    trials = tuple((row["trials"] or "").split())
    return Head(
        row["default_version"], row["default_epoch"], row["files_version"], row["settings_version"], trials
    )


def head(tx: Tx, profile: str) -> Head | None:
    row = tx.one(f"SELECT {_HEAD} FROM profiles WHERE name = :name", name=profile)
    return None if row is None else head_from(row)


def heads(tx: Tx) -> dict[str, Head]:
    return {
        row["name"]: head_from(row) for row in tx.all(f"SELECT name, {_HEAD} FROM profiles ORDER BY name")
    }


def standing(tx: Tx, profile: str) -> Standing | None:
    row = tx.one(
        f"""SELECT {_HEAD}, retired_at, origin
            FROM profiles LEFT JOIN sources ON profile = name AND current = 1 WHERE name = :name""",
        name=profile,
    )
    if row is None:
        return None
    return Standing(head_from(row), pushed=row["origin"] == "push", retired=row["retired_at"] is not None)


def set_head(tx: Tx, profile: str, new: Head) -> None:
    changes = ", ".join(f"{name} = excluded.{name}" for name in HEAD_COLUMNS)
    tx.run(
        f"""INSERT INTO profiles (name, {_HEAD})
            VALUES (:name, :default_version, :default_epoch, :files_version, :settings_version, :trials)
            ON CONFLICT (name) DO UPDATE SET {changes}""",
        name=profile,
        **msgspec.structs.asdict(new) | {"trials": " ".join(new.trials)},
    )


def set_retired(tx: Tx, profile: str, at: float | None) -> None:
    tx.run("UPDATE profiles SET retired_at = :at WHERE name = :name", name=profile, at=at)
