"""`carnet sources`."""

import time

import typer

from carnet.api import routes
from carnet_cli.operator import Operator
from carnet_cli.options import Json, Url
from carnet_cli.output import ago, print_json, print_table

group = typer.Typer(no_args_is_help=True, epilog="Example: carnet sources list")
app = typer.Typer()
app.add_typer(group, name="sources", help="Show the state of each source's keys and bridge.")


@group.command("list", epilog="Example: carnet sources list --json")
def list_sources(url: Url, as_json: Json = False) -> None:
    """List the sources, with the age of their keys and the time of each bridge's last report."""
    sources = Operator(url).call(routes.LIST_SOURCES).sources
    if as_json:
        print_json(sources)
        return
    rows = [
        (
            source.name,
            source.type,
            source.keys,
            _ago(source.keys_as_of) if source.keys not in (None, "inline") else None,
            _ago(source.reporter_seen_at) if source.reported_by else None,
            ",".join(source.kids),
        )
        for source in sources
    ]
    print_table(["name", "type", "keys", "keys got", "bridge heard", "key ids"], rows, empty="No sources.")


def _ago(moment: int | None) -> str:
    return "never" if moment is None else ago(moment, int(time.time()))
