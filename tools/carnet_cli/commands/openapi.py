"""`carnet openapi`."""

from importlib.metadata import version
from typing import Annotated

import typer

from carnet_authoring.openapi import EXAMPLE_URL, openapi
from carnet_cli.output import print_json

app = typer.Typer()


@app.command("openapi", epilog="Example: carnet openapi --url https://id.example.com > carnet.json")
def print_openapi(
    url: Annotated[
        str, typer.Option(envvar="CARNET_URL", help="The broker's URL, to list under `servers`.")
    ] = EXAMPLE_URL,
) -> None:
    """Print the OpenAPI 3.1 document of the HTTP API. It needs no broker."""
    print_json(openapi(version("carnet-broker"), url.strip().rstrip("/")))
