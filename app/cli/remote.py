"""The options with which a command asks a running service, in place of opening the database."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from app.cli.client import Client

# No variable stands in for it: one that was set for `chat` must not send a refresh somewhere else.
Url = Annotated[str | None, typer.Option(help="Ask the service at this address, and open no database.")]
AdminKey = Annotated[str | None, typer.Option(envvar="WARMPREFIX_KEY", help="With --url, an admin key.")]


def connect(url: str, key: str | None) -> "closing[Client]":
    from app.cli.client import Client

    return closing(Client(url, key))
