"""Brings a database to this release's schema while other replicas serve, or checks that a later one fits."""

import logging
import time
from pathlib import Path

from sqlalchemy import Connection, Engine, inspect
from sqlmodel import delete, insert, select

from app.errors import StartupError
from app.store.tables import CounterRow

logger = logging.getLogger(__name__)

HEAD = "0009"
"""The newest migration. A database that has it opens without loading Alembic."""
OLDEST = "0009"
"""The `HEAD` of the oldest release that can serve on this schema. A migration records it in the database."""

_OLDEST_COUNTER = "oldest_schema"
_MIGRATION_LOCK = 0x7761726D
_LOCK_WAIT = "250ms"
"""How long a migration waits for a table. Every turn that needs the table waits behind it meanwhile."""
_TABLE_IN_USE = {"55P03", "40P01"}
_LONGEST_PAUSE_SECONDS = 5


def migrate(engine: Engine) -> str:
    """Make the database fit this release, and return its schema, which may be that of a later release."""
    with engine.connect() as connection:
        if revision := _fitting_revision(connection):
            return revision

    pause = 0.0
    while True:
        try:
            with engine.begin() as connection:
                _lock(connection)
                return _fitting_revision(connection) or _upgrade(connection)
        except Exception as fault:
            if getattr(getattr(fault, "orig", fault), "sqlstate", None) not in _TABLE_IN_USE:
                raise
        finally:
            engine.dispose()  # no other work may get the connection, on which SQLite's foreign keys are off
        logger.warning("the migration gave way to a transaction that uses its tables, and will try again")
        pause = min(pause + 0.25, _LONGEST_PAUSE_SECONDS)
        time.sleep(pause)


def _lock(connection: Connection) -> None:
    """Begin a transaction, and wait until no other replica migrates."""
    if connection.dialect.name == "sqlite":
        # Altering a table copies and drops it, which would delete the rows that refer to it.
        connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return
    connection.exec_driver_sql("BEGIN")
    connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
    connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
    connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_LOCK_WAIT}'")


def _upgrade(connection: Connection) -> str:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    config.attributes["connection"] = connection
    command.upgrade(config, "head")
    connection.execute(delete(CounterRow).filter_by(name=_OLDEST_COUNTER))
    connection.execute(insert(CounterRow).values(name=_OLDEST_COUNTER, value=int(OLDEST)))
    return HEAD


def _fitting_revision(connection: Connection) -> str | None:
    """Return the database's schema, or None if it needs a migration. Raise if this release is too old."""
    if not inspect(connection).has_table("alembic_version"):
        if not connection.info.get("holds_unicode", True):
            raise StartupError("The database cannot hold every character. Create it with ENCODING 'UTF8'.")
        return None
    revision: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if revision is None or revision < HEAD:
        return None
    if revision > HEAD:
        recorded = connection.scalar(select(CounterRow.value).filter_by(name=_OLDEST_COUNTER))
        if (oldest := f"{recorded:04}" if recorded else revision) > HEAD:
            raise StartupError(
                f"The database has schema {revision}, which is newer than this program's {HEAD} and needs a "
                f"release with schema {oldest} or later. Upgrade warmprefix, or restore a backup from before "
                "the upgrade."
            )
    return revision
