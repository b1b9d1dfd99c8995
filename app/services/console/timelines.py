"""What the console shows of one session: its calls, its breaks and its relatives."""

from app.services.core import Core
from app.store import insights, sessions, usage
from app.store.tx import Tx
from app.values.base import Value
from app.values.insights import Booking
from app.values.sessions import Session
from app.values.usage import Sums, UsageQuery

CALLS_SHOWN = 80
FORKS_SHOWN = 10


class Timeline(Value):
    session: Session
    totals: Sums
    calls: list[Booking]
    breaks: list[Booking]
    """The newest breaks up to the last of `calls`. They may go back further than `calls` does."""
    earlier_breaks: bool
    parent: Session | None
    forks: list[Session]


async def timeline(core: Core, session_id: str, last_call: int | None) -> Timeline:
    def read(tx: Tx) -> Timeline:
        session = sessions.get(tx, session_id, None)
        breaks = insights.session_calls(tx, session_id, last_call, CALLS_SHOWN + 1, breaks=True)
        return Timeline(
            session=session,
            totals=usage.sums(tx, UsageQuery(session_id=session_id))[0],
            calls=insights.session_calls(tx, session_id, last_call, CALLS_SHOWN),
            breaks=breaks[-CALLS_SHOWN:],
            earlier_breaks=len(breaks) > CALLS_SHOWN,
            parent=sessions.find(tx, session.parent_id, None) if session.parent_id else None,
            forks=sessions.page(tx, None, FORKS_SHOWN, parent_id=session_id),
        )

    return await core.database.read(read)
