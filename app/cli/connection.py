"""How a command reaches the API: at the address in `--url`, or else in its own process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from app.errors import Problem, StartupError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from app.cli.client import Client

# This reads no variable, because one that was set for `chat` must not send a refresh somewhere else.
Url = Annotated[str | None, typer.Option(help="Ask the service at this address, and open no database.")]
AdminKey = Annotated[str | None, typer.Option(envvar="WARMPREFIX_KEY", help="With --url, an admin key.")]


@contextmanager
def connect(url: str | None, key: str | None, *, rehearses: bool = False) -> Iterator["Client"]:
    """Give a client of the API. In the command's own process, it runs rehearsals only if it `rehearses`."""
    from app.cli.client import Client

    if url is not None:
        with closing(Client(url, key)) as client:
            yield client
        return

    from app.cli.local import LocalApi, admin_log, local_services, running_rehearsals

    with local_services() as (services, runner), admin_log(services.settings.home):
        api = LocalApi(services, runner)
        with running_rehearsals(services, runner) if rehearses else nullcontext():
            yield Client("http://localhost", None, api, api.pause)


def body_of(schema: type["BaseModel"], **options: object) -> dict[str, object]:
    """Make a request's body of the given options, and check it here so that an error names its option."""
    from pydantic import ValidationError

    given = {name: value for name, value in options.items() if value is not None}
    try:
        return schema.model_validate(given).model_dump(mode="json", exclude_unset=True)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        field, *within = first["loc"]
        option = [
            str(field).removesuffix("_id").replace("_", "-"),
            *(n for n in within if isinstance(n, str)),
        ]
        raise StartupError(f"--{' '.join(option)}: {first['msg'].removeprefix('Value error, ')}") from None


@contextmanager
def advising_if_cut_short(advice: str) -> Iterator[None]:
    """Surround a wait for work that goes on without the command, and give `advice` if it breaks off."""
    try:
        yield
    except KeyboardInterrupt:
        raise StartupError(f"Stopped waiting. {advice}") from None
    except (StartupError, Problem) as error:
        raise StartupError(f"{error} {advice}") from None
