"""Applies a batch of operations to a memory: all of them or none. Pure functions."""

from collections.abc import Sequence

from app.errors import Invalid
from app.services import prompt
from app.values.learning import LIMITS, Memory, MemoryChange, MemoryEntry, Operation, WrittenBy

MAX_OPERATIONS = 200


class _Unusable(Exception):
    """Why an operation cannot be applied."""


def apply(
    memory: Memory, operations: Sequence[Operation], by: WrittenBy, now: float
) -> tuple[Memory, list[MemoryChange]]:
    """Return the new memory and its changes, or raise Invalid. Only the final size has to fit."""
    if not 0 < len(operations) <= MAX_OPERATIONS:
        raise Invalid("invalid_operation", f"operations: give 1 to {MAX_OPERATIONS}. Nothing was written.")
    entries = {target: list(kept) for target, kept in memory.entries.items()}
    changes: list[MemoryChange] = []
    for index, operation in enumerate(operations):
        new = MemoryEntry((operation.content or "").strip(), by, now)
        try:
            changes += _apply_one(entries[operation.target], operation, new)
        except _Unusable as why:
            raise Invalid(
                "invalid_operation",
                f"operations[{index}] ({operation.action[:20]}): {why}. Nothing was written.",
                operation=index,
                entries=memory.texts(operation.target),
            ) from None
        if len(new.text) > LIMITS[operation.target] and operation.action != "remove":
            break  # it can never fit, and each later operation would search it

    after = memory.replace(entries={target: tuple(kept) for target, kept in entries.items()})
    for target, limit in LIMITS.items():
        if (used := after.used(target)) > limit:
            raise Invalid(
                "memory_full",
                f"Nothing was written: {target} would hold {used} characters, {used - limit} over its limit "
                f"of {limit}. In one batch of operations, remove or shorten entries and add the new.",
                entries=memory.texts(target),
            )
    return after, changes


def _apply_one(entries: list[MemoryEntry], operation: Operation, new: MemoryEntry) -> list[MemoryChange]:
    target, action = operation.target, operation.action
    if action not in ("add", "replace", "remove"):
        raise _Unusable("action must be add, replace or remove")
    if action != "remove" and not new.text:
        raise _Unusable("content is missing or blank")
    known = any(entry.text == new.text for entry in entries)
    if action == "add":
        if known:
            return []
        entries.append(new)
        return [MemoryChange(target, "add", None, new.text)]

    position = _find(entries, (operation.old_text or "").strip())
    old = entries[position].text
    if action == "replace" and old == new.text:
        return []
    if action == "remove" or known:
        del entries[position]
        return [MemoryChange(target, "remove", old, None)]
    entries[position] = new
    return [MemoryChange(target, "replace", old, new.text)]


def _find(entries: list[MemoryEntry], wanted: str) -> int:
    if not wanted:
        raise _Unusable("old_text is missing or blank")
    texts = [entry.text for entry in entries]
    # A model quotes an entry as its prompt spells it.
    for spellings in (texts, [prompt.escape_service_tags(prompt.one_line(text)) for text in texts]):
        if wanted in spellings:
            return spellings.index(wanted)
    found = [position for position, text in enumerate(texts) if wanted in text]
    if not found:
        raise _Unusable("no entry contains old_text")
    if len(found) > 1:
        raise _Unusable(f"{len(found)} entries contain old_text; quote more of the one that you mean")
    return found[0]
