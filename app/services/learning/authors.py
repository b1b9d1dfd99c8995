"""Who writes a memory or a skill, and what else that write's transaction must check and record."""

import logging
from collections.abc import Sequence

from app.errors import Conflict, NotFound
from app.services.learning.notices import notice_texts
from app.store import jobs, notices, sessions
from app.store.jobs import Job
from app.store.tx import Tx
from app.values.base import Clock, new_id
from app.values.learning import MemoryChange, SkillChange, WrittenBy
from app.values.sessions import Notice

logger = logging.getLogger(__name__)

MEMORY = "/memory"
"""The key of the memory's revision among those of an owner's skills. No skill can have this name."""

Changes = Sequence[MemoryChange | SkillChange]


class Author:
    """The writer in a turn or an API call, which acts on what is stored now."""

    def __init__(self, name: WrittenBy, session_id: str | None = None) -> None:
        self.name = name
        self.session_id = session_id

    def begin(self, tx: Tx) -> None:
        """Start a write by locking the author's session. Raises NotFound if that has been erased."""
        if self.session_id is not None and sessions.lock(tx, self.session_id) is None:
            raise NotFound("session", self.session_id)

    def check(self, subject: str, revision: str) -> None:
        """Refuse a stale write, given the stored revision of its subject, which is empty if there is none."""

    def record(self, tx: Tx, changes: Changes) -> None:
        """Store whatever goes with the changes, as the transaction's last step."""

    def committed(self, subject: str, revision: str, changes: Changes) -> None:
        """Take note of the changes after their transaction has committed."""


class JobLost(Exception):
    """Another replica has taken the review over."""


class Reviewer(Author):
    """The writer in a review. It acts on what it read at its start, so any later write wins over it."""

    def __init__(
        self, job: Job, revisions: dict[str, str], notifications: str, lease_seconds: float, clock: Clock
    ) -> None:
        super().__init__("review", job.session_id)
        self._job = job
        self._revisions = revisions
        self._notifications = notifications
        self._lease_seconds = lease_seconds
        self._clock = clock
        self._told: set[str] = set()

    def begin(self, tx: Tx) -> None:
        if sessions.lock(tx, self._job.session_id) is None or not jobs.renew(
            tx, self._job, self._lease_seconds
        ):
            raise JobLost

    def check(self, subject: str, revision: str) -> None:
        if self._revisions.get(subject, "") != revision:
            raise Conflict(
                "stale_write",
                "Nothing was written: this changed after the review began, and the newer version stands. "
                "Do not try again.",
            )

    def record(self, tx: Tx, changes: Changes) -> None:
        texts = notice_texts(changes, self._notifications)
        if self._notifications == "on":
            texts = [text for text in dict.fromkeys(texts) if text not in self._told]
        if texts:
            ids, now = sorted(new_id("not") for _ in texts), self._clock()
            added = [Notice(notice_id, text, now) for notice_id, text in zip(ids, texts, strict=True)]
            notices.add(tx, self._job.session_id, added)

    def committed(self, subject: str, revision: str, changes: Changes) -> None:
        self._revisions[subject] = revision
        self._told.update(notice_texts(changes, self._notifications))
        for change in changes:
            where = change.target if isinstance(change, MemoryChange) else "skill"
            logger.info("review of session %s: %s %s", self.session_id, where, change.action)
