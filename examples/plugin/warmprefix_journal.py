"""Keeps a journal of each user's sessions and memory writes, in the file that JOURNAL_FILE names.

It is small enough to read, and uses every hook. A real store would have an index, and erase what is removed.
"""

import json
import os
from dataclasses import asdict
from pathlib import Path

import pluggy

hook = pluggy.HookimplMarker("warmprefix")


def _file():
    return Path(os.environ.get("JOURNAL_FILE", "journal.jsonl"))


def _owner(about, session_id):
    """The service keeps users apart in its own store. In a plugin's store, that is the plugin's job."""
    return [about.tenant, about.profile, about.user, None if about.user else session_id]


def _write(owner, event, **facts):
    with _file().open("a", encoding="utf-8") as journal:
        journal.write(json.dumps({"owner": owner, "event": event, **facts}) + "\n")


def _read(session, event):
    lines = _file().read_text(encoding="utf-8").splitlines() if _file().exists() else []
    wanted = (_owner(session, session.id), event)
    return [record for record in map(json.loads, lines) if (record["owner"], record["event"]) == wanted]


@hook
def on_session_start(session):
    _write(_owner(session, session.id), "start", session=session.id)


@hook
def on_session_end(session):
    _write(_owner(session, session.id), "end", session=session.id)


@hook
def on_memory_write(write):
    changes = [asdict(change) for change in write.changes]
    _write(_owner(write, write.session_id), "memory", written_by=write.written_by, changes=changes)


@hook
def prompt_sections(session):
    return {"Journal": f"Finished conversations with this user: {len(_read(session, 'end'))}"}


@hook
def turn_context(session):
    return {"memory_writes": len(_read(session, "memory"))}


@hook
def list_tools():
    return [
        {
            "name": "memory_history",
            "description": "List the latest changes to what is remembered about this user, oldest first.",
            "parameters": {"type": "object", "properties": {"count": {"type": "integer", "minimum": 1}}},
        }
    ]


@hook
def call_tool(session, arguments):
    changes = [change for record in _read(session, "memory") for change in record["changes"]]
    return changes[-arguments.get("count", 10) :]
