"""Takes a consistent copy of the database while the service runs."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any, cast

from sqlalchemy import Engine

from app.errors import StartupError
from app.settings import Settings
from app.store.engines import open_engine


def backup(settings: Settings, destination: Path) -> None:
    """Copy the database to a new file, which appears once it is whole and only its owner can read."""
    engine = open_engine(settings.database, connections=1, lease_seconds=settings.lease_seconds)
    copy = _copy_sqlite if engine.dialect.name == "sqlite" else _dump_postgresql
    try:
        if destination.exists():
            raise StartupError(f"{destination} exists already. Name a new file.")
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=destination.parent) as folder:
            partial = Path(folder, "partial")
            partial.touch(mode=0o600)
            copy(engine, partial)
            partial.rename(destination)
    except OSError as fault:
        raise StartupError(f"{destination} could not be written: {fault.strerror}.") from None


def _copy_sqlite(engine: Engine, file: Path) -> None:
    database = Path(engine.url.database or "")
    if not database.is_file():
        raise StartupError(f"There is no database at {database}. Check WARMPREFIX_HOME.")
    try:
        with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(file)) as target:
            source.backup(target)
            target.execute("PRAGMA journal_mode = DELETE")  # one file, with no write-ahead log beside it
    except sqlite3.Error as fault:
        raise StartupError(f"The database could not be copied: {fault}.") from None


def _dump_postgresql(engine: Engine, file: Path) -> None:
    if (program := shutil.which("pg_dump")) is None:
        raise StartupError("Backing up PostgreSQL needs pg_dump on the PATH. Install PostgreSQL's client.")
    from psycopg.conninfo import make_conninfo

    _refuse_a_pooler(engine)
    # As the service connects. Written as a URL again, a space would reach libpq as "+".
    _, parameters = engine.dialect.create_connect_args(engine.url)
    # Arguments are visible to every user of the machine, so the password goes by the environment.
    password = parameters.get("password")
    address = make_conninfo(**{k: v for k, v in parameters.items() if k not in ("password", "context")})
    options = ["--format=custom", "--no-owner", "--no-password", f"--file={file}", f"--dbname={address}"]
    done = subprocess.run(
        [program, *options],
        env={**os.environ, "PGPASSWORD": str(password)} if password else None,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise StartupError(f"pg_dump failed: {' '.join(done.stderr.split())}")


def _refuse_a_pooler(engine: Engine) -> None:
    """Keep pg_dump off a pooler's connections. It empties their `search_path`, which hides every table."""
    from psycopg import Error

    from app.store.postgresql import is_pooled

    try:
        with closing(engine.raw_connection()) as connection:
            pooled = is_pooled(cast(Any, connection.driver_connection))
    except Error as fault:
        raise StartupError(f"The database could not be opened: {' '.join(str(fault).split())}") from None
    finally:
        engine.dispose()
    if pooled:
        raise StartupError(
            "WARMPREFIX_DATABASE_URL leads to a connection pooler, where pg_dump would break other clients. "
            "For a backup, set it to the address of PostgreSQL itself."
        )
