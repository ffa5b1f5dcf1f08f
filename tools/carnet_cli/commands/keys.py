"""`carnet keys`: the broker's own signing keys and X.509 roots."""

from typing import Annotated

import typer

from carnet.api import routes
from carnet.api.schemas.keys import KeyList, KeyView, RevokeRequest, RotateRequest
from carnet.common.durations import format_duration
from carnet.common.limits import DAY
from carnet.keys.keyring import Kind
from carnet_cli.operator import Operator
from carnet_cli.options import Json, Url, Yes
from carnet_cli.output import confirm, print_json, print_table, progress, say, timestamp, warn

app = typer.Typer()
group = typer.Typer(
    no_args_is_help=True, help="List, rotate and revoke the broker's own keys.\n\nExample: carnet keys list"
)
app.add_typer(group, name="keys")


@group.command("list")
def list_keys(url: Url, as_json: Json = False) -> None:
    """Show every published token key and X.509 root, and what happens to it next.

    Example: carnet keys list
    """
    _show(Operator(url).call(routes.LIST_KEYS), as_json)


@group.command()
def rotate(
    url: Url,
    emergency: Annotated[
        bool,
        typer.Option("--emergency", help="Do not wait until verifiers have had time to fetch the next key."),
    ] = False,
    root: Annotated[bool, typer.Option("--root", help="Rotate the X.509 root, not the token key.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Start signing with the next key. What the old key signed stays valid, unless you revoke that key.

    Example: carnet keys rotate
    """
    kind: Kind = "root" if root else "token"
    risk = " Verifiers that have not yet fetched the next one will refuse it." if emergency else ""
    confirm(f"Rotate the {kind} key?{risk}", yes=yes)
    with progress("Rotating"):
        listed = Operator(url).call(routes.ROTATE_KEY, RotateRequest(kind=kind, emergency=emergency))
    _show(listed, as_json, f"Rotated the {kind} key.")


@group.command()
def revoke(
    kid: Annotated[str, typer.Argument(help="The key's id, from `carnet keys list`.")],
    url: Url,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Permanently unpublish a token key or X.509 root. If it is active, the next one replaces it at once.

    Example: carnet keys revoke 5f2b8c0e9d4a47f1b3c6a1e07d92f844
    """
    kid = kid.strip()
    confirm(f"Revoke key {kid}? Everything that it signed stops verifying.", yes=yes)
    with progress("Revoking"):
        listed = Operator(url).call(routes.REVOKE_KEY, RevokeRequest(kid))
    _show(
        listed,
        as_json,
        f"Revoked {kid}. A verifier goes on trusting it until it fetches the keys again.",
        "Cloud credentials already obtained with it live until they expire.",
    )


def _show(listed: KeyList, as_json: bool, *messages: str) -> None:
    for warning in listed.warnings:
        warn(f"{warning}; the hourly run will try again")
    if listed.overdue_seconds > DAY:
        warn(f"rotation is {format_duration(listed.overdue_seconds)} late")
    if as_json:
        print_json(listed)
        return
    for line in messages:
        say(line)
    rows = ((key.kid, key.kind, key.state, timestamp(key.since), _next_change(key)) for key in listed.keys)
    print_table(("kid", "kind", "state", "since", "next"), rows, empty="The deploy has not made a key yet.")


def _next_change(key: KeyView) -> str:
    if key.until is None:
        return (
            f"may sign from {timestamp(key.ready_at)}" if key.ready_at else "not yet seen at the public URL"
        )
    change = f"{'retires' if key.state == 'active' else 'unpublished'} after {timestamp(key.until)}"
    return f"{change} (disabled or deleted in KMS)" if key.lost else change
