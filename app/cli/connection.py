"""How a command reaches the API: at the address in `--url`, or else in its own process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from app.cli.client import Client

# This reads no variable, because one that was set for `chat` must not send a refresh somewhere else.
Url = Annotated[str | None, typer.Option(help="Ask the service at this address, and open no database.")]
AdminKey = Annotated[str | None, typer.Option(envvar="WARMPREFIX_KEY", help="With --url, an admin key.")]


@contextmanager
def connect(url: str | None, key: str | None) -> Iterator["Client"]:
    from app.cli.client import Client

    if url is not None:
        with closing(Client(url, key)) as client:
            yield client
        return

    from app.cli.local import LocalApi, local_services

    with local_services() as (services, runner):
        yield Client("http://localhost", None, LocalApi(services, runner))
