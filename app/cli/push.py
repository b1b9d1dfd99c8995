"""The commands that change where a profile's files come from."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.connection import AdminKey, Url, connect
from app.cli.terminal import AsJson, say, say_json

if TYPE_CHECKING:
    from app.values.rollouts import SourceOut

ProfileName = Annotated[str, typer.Argument(metavar="PROFILE", help="The profile's name.")]


def push(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", exists=True, file_okay=False, help="The profile's folder.")
    ],
    profile: Annotated[str | None, typer.Option(help="Default: the folder's name.")] = None,
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """Make a folder's files the source of a profile. A refresh then rolls them out."""
    from app.services.profiles.files.pushed import texts_to_push
    from app.values.rollouts import SourceOut

    name = profile or Path(os.path.abspath(folder)).name
    texts, warnings = texts_to_push(folder, name)
    with connect(url, api_key) as client:
        pushed = client.ask(SourceOut, "PUT", ["profiles", name], {"files": texts})
    pushed = pushed.model_copy(update={"warnings": tuple(dict.fromkeys((*warnings, *pushed.warnings)))})
    _say_source(pushed, f"Pushed {len(texts):,} file{'s' * (len(texts) != 1)} to profile {name}", as_json)


def use_folder(name: ProfileName, url: Url = None, api_key: AdminKey = None, as_json: AsJson = False) -> None:
    """Hand a pushed or retired profile back to its folder in the service's home."""
    from app.values.rollouts import SourceOut

    with connect(url, api_key) as client:
        source = client.ask(SourceOut, "POST", ["profiles", name, "use-folder"])
    _say_source(source, f"Profile {name} follows its folder again", as_json)


def retire(name: ProfileName, url: Url = None, api_key: AdminKey = None) -> None:
    """Take no new sessions on a profile. Nothing is erased, and its running sessions go on."""
    with connect(url, api_key) as client:
        client.delete(["profiles", name])
    say(f"Profile {name} is retired.")


def _say_source(source: "SourceOut", done: str, as_json: bool) -> None:
    if as_json:
        say_json(source.model_dump(mode="json"))
        return
    say(f"{done}. A refresh will roll out {source.version}.")
    for warning in source.warnings:
        say(f"warning: {warning}", "yellow")
