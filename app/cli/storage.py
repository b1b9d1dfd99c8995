"""The commands that migrate and back up the database."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from app.cli.terminal import say


def migrate() -> None:
    """Create the database, or bring it to this release's schema. `serve` does the same when it starts."""
    from app.settings import Settings
    from app.store.database import Database

    settings = Settings.from_environment()
    if settings.database_url is None:
        settings.home.mkdir(parents=True, exist_ok=True)
    with closing(Database(settings)) as database:
        revision = database.open()
    say(f"The database has schema {revision}.")


def backup(destination: Annotated[Path, typer.Argument(help="A file that does not exist yet.")]) -> None:
    """Write a consistent copy of the database. The service may go on running."""
    from app.settings import Settings
    from app.store.backup import backup

    backup(Settings.from_environment(), destination)
    say(f"Wrote {destination} ({destination.stat().st_size:,} bytes).")
