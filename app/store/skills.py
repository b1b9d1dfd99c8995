"""Learned skills, and the skills that an admin installed."""

import msgspec
import sqlmodel
from sqlmodel import col, func, select

from app.store.orm import as_value
from app.store.tables import SkillRow
from app.store.tx import Tx
from app.values.base import dumps_text
from app.values.learning import LearnedSkill, Owner
from app.values.profile import Skill

_UNOWNED = {"tenant": "", "owner": ""}
_skill = msgspec.json.Decoder(Skill).decode


def _from_row(row: SkillRow) -> LearnedSkill:
    return as_value(vars(row) | {"skill": _skill(row.content), "written_at": row.updated_at}, LearnedSkill)


def learned(tx: Tx, owner: Owner) -> list[LearnedSkill]:
    """Return the owner's skills by name. They are sorted here, since a database sorts by its locale."""
    rows = tx.orm.all(select(SkillRow).filter_by(**owner.columns))
    return sorted(map(_from_row, rows), key=lambda found: found.skill.name)


def count(tx: Tx, owner: Owner) -> int:
    return tx.orm.first(select(func.count(col(SkillRow.name))).filter_by(**owner.columns)) or 0


def find(tx: Tx, owner: Owner, name: str) -> LearnedSkill | None:
    row = tx.orm.first(select(SkillRow).filter_by(name=name, **owner.columns))
    return None if row is None else _from_row(row)


def lock(tx: Tx, owner: Owner, name: str) -> LearnedSkill | None:
    row = tx.orm.first(select(SkillRow).filter_by(name=name, **owner.columns).with_for_update())
    return None if row is None else _from_row(row)


def put(tx: Tx, owner: Owner, new: LearnedSkill, *, exists: bool) -> None:
    """Store a skill, where `exists` is what `lock` found. Of two that create one name, one runs again."""
    row = SkillRow(
        name=new.skill.name,
        content=dumps_text(new.skill),
        revision=new.revision,
        pinned=int(new.pinned),
        written_by=new.written_by,
        updated_at=new.written_at,
        **owner.columns,
    )
    (tx.orm.put if exists else tx.orm.add)(row)


def delete(tx: Tx, owner: Owner, name: str) -> bool:
    return bool(tx.orm.run(sqlmodel.delete(SkillRow).filter_by(name=name, **owner.columns)))


def install(tx: Tx, profile: str, skill: Skill, now: float) -> None:
    key = {"profile": profile, "name": skill.name, **_UNOWNED}
    tx.orm.put(
        SkillRow(content=dumps_text(skill), revision="", pinned=0, written_by="api", updated_at=now, **key)
    )


def installed(tx: Tx, profile: str) -> list[Skill]:
    sql = "SELECT content FROM skills WHERE tenant = '' AND owner = '' AND profile = :profile"
    return [_skill(content) for content in tx.values(sql, profile=profile)]


def is_installed(tx: Tx, profile: str, name: str) -> bool:
    return tx.orm.exists(SkillRow, profile=profile, name=name, **_UNOWNED)


def uninstall(tx: Tx, profile: str, name: str) -> bool:
    return bool(tx.orm.run(sqlmodel.delete(SkillRow).filter_by(profile=profile, name=name, **_UNOWNED)))
