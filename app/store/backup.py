"""A consistent copy of the database, taken while the service runs."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import URL

from app.errors import StartupError
from app.settings import Settings
from app.store.engines import open_engine


def backup(settings: Settings, destination: Path) -> None:
    """The file appears only once it is whole, is readable by its owner alone, and replaces no other."""
    url = open_engine(settings.database, connections=1, lease_seconds=settings.lease_seconds).url
    copy = _copy_sqlite if url.get_backend_name() == "sqlite" else _dump_postgresql
    try:
        if destination.exists():
            raise StartupError(f"{destination} exists already. Name a new file.")
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=destination.parent) as folder:
            partial = Path(folder, "partial")
            partial.touch(mode=0o600)
            copy(url, partial)
            partial.rename(destination)
    except OSError as fault:
        raise StartupError(f"{destination} could not be written: {fault.strerror}.") from None


def _copy_sqlite(url: URL, file: Path) -> None:
    database = Path(url.database or "")
    if not database.is_file():
        raise StartupError(f"There is no database at {database}. Check WARMPREFIX_HOME.")
    try:
        with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(file)) as target:
            source.backup(target)
            target.execute("PRAGMA journal_mode = DELETE")  # one file, with no write-ahead log beside it
    except sqlite3.Error as fault:
        raise StartupError(f"The database could not be copied: {fault}.") from None


def _dump_postgresql(url: URL, file: Path) -> None:
    if (program := shutil.which("pg_dump")) is None:
        raise StartupError("Backing up PostgreSQL needs pg_dump on the PATH. Install PostgreSQL's client.")
    # Arguments are visible to every user of the machine, so the password goes by the environment.
    password = url.password or url.query.get("password")
    query = url.difference_update_query(["password"]).query
    address = URL.create("postgresql", url.username, None, url.host, url.port, url.database, query)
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
