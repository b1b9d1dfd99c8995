"""Writes and reads updates, the entries of a log that change the tools or the effort from there on."""

from abc import ABC, abstractmethod
from typing import ClassVar

import msgspec

from app.providers.wires.reader import Json
from app.values.base import dumps
from app.values.messages import Entry, Role, estimate_tokens
from app.values.prefix import Update


class Updates(ABC):
    _starts: ClassVar[tuple[bytes, ...]]
    """The beginnings that an update's fragment can have, and that no other fragment has."""

    def entry(self, update: Update) -> Entry:
        fragment = dumps(self._encoded(update))
        return Entry(Role.SYSTEM, fragment, estimate_tokens(len(fragment)))

    def read(self, entry: Entry) -> Update | None:
        """Return the update that an entry holds, or None if it is not one."""
        if entry.role is not Role.SYSTEM or not entry.fragment.startswith(self._starts):
            return None
        return self._decoded(msgspec.json.decode(entry.fragment))

    @abstractmethod
    def place(self, entries: tuple[Entry, ...]) -> int:
        """Return the index among a turn's new entries at which an update must stand to affect the reply."""

    @abstractmethod
    def usual_effort(self, fields: Json) -> str | None:
        """Return the effort that the body's own fields set, or None if an update cannot change it."""

    @abstractmethod
    def _encoded(self, update: Update) -> Json: ...

    @abstractmethod
    def _decoded(self, element: Json) -> Update:
        """Return the update in an element, without the provider's own tools, which the service never adds."""
