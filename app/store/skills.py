"""Learned skills, and the skills that an admin installed."""

import msgspec

from app.store.tx import Row, Tx
from app.values.base import dumps_text
from app.values.learning import LearnedSkill, Owner
from app.values.profile import Skill

_OWNED = "tenant = :tenant AND owner = :owner AND profile = :profile"
_NAMED = f"{_OWNED} AND name = :name"
_UNOWNED = "tenant = '' AND owner = '' AND profile = :profile"
_INSTALLED = f"{_UNOWNED} AND name = :name"
_COLUMNS = "content, revision, pinned, written_by, updated_at"
_skill = msgspec.json.Decoder(Skill).decode


def _from_row(row: Row) -> LearnedSkill:
    return LearnedSkill(
        skill=_skill(row["content"]),
        revision=row["revision"],
        pinned=bool(row["pinned"]),
        written_by=row["written_by"],
        written_at=row["updated_at"],
    )


def learned(tx: Tx, owner: Owner) -> list[LearnedSkill]:
    """Sorted here, because a database's order of names follows its locale."""
    rows = tx.all(f"SELECT {_COLUMNS} FROM skills WHERE {_OWNED}", **owner.columns)
    return sorted(map(_from_row, rows), key=lambda found: found.skill.name)


def count(tx: Tx, owner: Owner) -> int:
    return int(tx.value(f"SELECT COUNT(*) FROM skills WHERE {_OWNED}", **owner.columns))


def find(tx: Tx, owner: Owner, name: str) -> LearnedSkill | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM skills WHERE {_NAMED}", name=name, **owner.columns)
    return None if row is None else _from_row(row)


def lock(tx: Tx, owner: Owner, name: str) -> LearnedSkill | None:
    sql = f"UPDATE skills SET pinned = pinned WHERE {_NAMED} RETURNING {_COLUMNS}"
    row = tx.one(sql, name=name, **owner.columns)
    return None if row is None else _from_row(row)


def put(tx: Tx, owner: Owner, new: LearnedSkill, *, exists: bool) -> None:
    """`exists` is what `lock` found. Of two that create one name, one fails on the key and runs again."""
    if exists:
        sql = f"""UPDATE skills SET content = :content, revision = :revision, pinned = :pinned,
                      written_by = :written_by, updated_at = :at WHERE {_NAMED}"""
    else:
        sql = f"""INSERT INTO skills (tenant, owner, profile, name, {_COLUMNS})
                  VALUES (:tenant, :owner, :profile, :name, :content, :revision, :pinned, :written_by, :at)"""
    tx.run(
        sql,
        name=new.skill.name,
        content=dumps_text(new.skill),
        revision=new.revision,
        pinned=int(new.pinned),
        written_by=new.written_by,
        at=new.written_at,
        **owner.columns,
    )


def delete(tx: Tx, owner: Owner, name: str) -> bool:
    return bool(tx.run(f"DELETE FROM skills WHERE {_NAMED}", name=name, **owner.columns))


def install(tx: Tx, profile: str, skill: Skill, now: float) -> None:
    tx.run(
        f"""INSERT INTO skills (tenant, owner, profile, name, {_COLUMNS})
            VALUES ('', '', :profile, :name, :content, '', 0, 'api', :now)
            ON CONFLICT (tenant, owner, profile, name)
            DO UPDATE SET content = excluded.content, updated_at = excluded.updated_at""",
        profile=profile,
        name=skill.name,
        content=dumps_text(skill),
        now=now,
    )


def installed(tx: Tx, profile: str) -> list[Skill]:
    sql = f"SELECT content FROM skills WHERE {_UNOWNED}"
    return [_skill(content) for content in tx.values(sql, profile=profile)]


def is_installed(tx: Tx, profile: str, name: str) -> bool:
    return tx.one(f"SELECT 1 FROM skills WHERE {_INSTALLED}", profile=profile, name=name) is not None


def uninstall(tx: Tx, profile: str, name: str) -> bool:
    return bool(tx.run(f"DELETE FROM skills WHERE {_INSTALLED}", profile=profile, name=name))
