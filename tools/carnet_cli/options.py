"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

from carnet.common.limits import MAX_TOKEN
from carnet.common.urls import is_secure
from carnet_agent.commands.failures import Misuse

Url = Annotated[str, typer.Option(envvar="CARNET_URL", help="The broker's URL.", show_default=False)]
OptionalUrl = Annotated[str | None, typer.Option(envvar="CARNET_URL", help="The broker's URL.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def broker_url(option: str, given: str) -> str:
    """As the broker's issuer, which never ends in a slash: clouds compare it exactly."""
    url = given.strip().rstrip("/")
    if not is_secure(url) or set(url) & set("?#"):
        raise Misuse(
            f"{option} must be the broker's https:// URL (http:// on loopback), with no query: {given!r}"
        )
    return url


def name_value_pairs(option: str, pairs: list[str] | None) -> dict[str, str]:
    """The values of a repeated `--option NAME=VALUE`."""
    found: dict[str, str] = {}
    for pair in pairs or []:
        name, equals, value = pair.partition("=")
        if not name or not equals or found.setdefault(name, value) != value:
            raise Misuse(f"{option} takes NAME=VALUE, with each name once: {pair!r}")
    return found


def read_token(path: Path) -> str:
    """Reads enough to tell that a file is too large for a token, and no more."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(2 * MAX_TOKEN).strip()
