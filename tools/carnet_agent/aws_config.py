"""The AWS config file that holds every profile, and the environment in which SDKs will use it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from carnet.common.errors import Code, Refusal, quoted
from carnet_agent import files

HEADING = b"# Written by carnet agent. Changes are overwritten."

Profiles = Mapping[str, Mapping[str, str]]

_SELECTS_PROFILE = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE")
_BEATS_PROFILE = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_CREDENTIAL_EXPIRATION",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
)


def write(path: Path, profiles: Profiles, mode: int) -> None:
    _check(profiles)
    content = b"\n\n".join([HEADING, *(_sections(*profile).encode() for profile in profiles.items())])
    with suppress(FileNotFoundError):
        existing = path.read_bytes()
        if existing == content and path.stat().st_mode & 0o777 == mode:
            return
        if existing.strip() and not existing.startswith(HEADING):
            message = (
                f"{path} was not written by the agent, so it stays: give `aws_config_file` a path of its own"
            )
            raise Refusal(Code.INVALID_REQUEST, message)
    files.replace(path, content, mode)


def _check(profiles: Profiles) -> None:
    """The format has no quoting, and one of its settings runs a command."""
    for value in (value for settings in profiles.values() for value in settings.values()):
        if not value.isprintable():
            raise Refusal(Code.INVALID_ATTRIBUTE, f"{quoted(value)} cannot stand in an AWS config file")


def _sections(name: str, settings: Mapping[str, str]) -> str:
    lines = ["[default]" if name == "default" else f"[profile {name}]"]
    lines += [f"{key} = {value}" for key, value in settings.items() if key != "sts_endpoint"]
    if endpoint := settings.get("sts_endpoint"):
        lines += [f"services = {name}", "", f"[services {name}]", "sts =", f"  endpoint_url = {endpoint}"]
    return "\n".join(lines)


def environment(inherited: Mapping[str, str], path: Path, profiles: Profiles) -> dict[str, str]:
    """Without what would win over our profiles, and have the command quietly act as someone else."""
    result = {**inherited, "AWS_CONFIG_FILE": str(path), "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    for name in _SELECTS_PROFILE:
        if result.get(name) not in profiles:
            result.pop(name, None)
    if "default" in profiles or any(name in result for name in _SELECTS_PROFILE):
        for name in _BEATS_PROFILE:
            result.pop(name, None)
    return result
