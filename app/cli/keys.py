"""The commands that make, list and revoke tenants' keys."""

from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.connection import AdminKey, Url, body_of, connect
from app.cli.terminal import AsJson, moment, say, say_json, say_table, visible

if TYPE_CHECKING:
    from app.schemas.api_keys import KeyOut

group = typer.Typer(name="keys", help="Make and revoke tenants' keys.", no_args_is_help=True)


@group.command("create")
def create_key(
    tenant: Annotated[str, typer.Option(help="Whose key it is.")],
    name: Annotated[str | None, typer.Option(help="A label for admins.")] = None,
    expires_in: Annotated[str | None, typer.Option(help="Such as 90d. Default: never.")] = None,
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """Make a key, and print it this once. Standard output gets the key alone."""
    from app.schemas.api_keys import KeyIn, NewKeyOut

    body = body_of(KeyIn, tenant=tenant, name=name, expires_in=expires_in)
    with connect(url, api_key) as client:
        made = client.ask(NewKeyOut, "POST", ["keys"], body)
    if as_json:
        say_json(made.model_dump(mode="json"))
        return
    told = f"Made {made.id} for the tenant {made.tenant}. The key is shown only this once."
    typer.echo(visible(told), err=True)
    say(made.key)


@group.command("list")
def list_keys(
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    revoked: Annotated[bool, typer.Option("--revoked", help="Include the revoked ones.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="The most to show. Default: all.")] = None,
    url: Url = None,
    api_key: AdminKey = None,
    as_json: AsJson = False,
) -> None:
    """List the stored keys, newest first. Those in the service's environment are not among them."""
    from app.schemas.api_keys import KeyOut

    with connect(url, api_key) as client:
        found = client.listing(KeyOut, ["keys"], {"tenant": tenant, "revoked": revoked}, limit)
    if as_json:
        say_json([key.model_dump(mode="json") for key in found])
    elif not found:
        say("No keys.")
    else:
        say_table(("Key", "Tenant", "Name", "Made", "By", "Expires", "Status"), map(_row, found))


@group.command("revoke")
def revoke_key(
    key: Annotated[str, typer.Argument(metavar="ID", help="The key's id, or the key itself.")],
    url: Url = None,
    api_key: AdminKey = None,
) -> None:
    """Stop a key, and the tokens that it asked for, on every replica within 5 seconds."""
    from app.values.api_keys import id_in

    key_id = id_in(key.strip()) or key.strip()
    with connect(url, api_key) as client:
        client.delete(["keys", key_id])
    say(f"{key_id} is revoked.")


def _row(key: "KeyOut") -> tuple[object, ...]:
    expires = key.expires_at and moment(key.expires_at)
    return key.id, key.tenant, key.name, moment(key.created_at), key.created_by, expires, key.status
