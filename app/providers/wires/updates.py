"""Updates: entries of a log that change the tools or the effort from their place on."""

from abc import ABC, abstractmethod
from typing import ClassVar

import msgspec

from app.providers.wires.reader import Json
from app.values.base import dumps
from app.values.messages import Entry, Role, estimate_tokens
from app.values.prefix import Update


class Updates(ABC):
    _starts: ClassVar[tuple[bytes, ...]]
    """How an update's fragment can begin, and no other."""

    def entry(self, update: Update) -> Entry:
        fragment = dumps(self._encoded(update))
        return Entry(Role.SYSTEM, fragment, estimate_tokens(len(fragment)))

    def read(self, entry: Entry) -> Update | None:
        """None unless the entry is an update."""
        if entry.role is not Role.SYSTEM or not entry.fragment.startswith(self._starts):
            return None
        return self._decoded(msgspec.json.decode(entry.fragment))

    @abstractmethod
    def place(self, entries: tuple[Entry, ...]) -> int:
        """Where among a turn's new entries an update must stand to hold for the reply."""

    @abstractmethod
    def usual_effort(self, fields: Json) -> str | None:
        """The effort that the body's own fields set, if an update can depart from it."""

    @abstractmethod
    def _encoded(self, update: Update) -> Json: ...

    @abstractmethod
    def _decoded(self, element: Json) -> Update:
        """It leaves out the provider's own kinds of tool, which the service never adds."""
