"""Reads a source's public keys from a JWKS file."""

from pathlib import Path
from typing import Any

from carnet.authn.key_sets import KeySet
from carnet_agent.commands.failures import CommandError
from carnet_authoring import yaml_file


def read_key_set(path: Path) -> KeySet:
    document = yaml_file.load(path, dict[str, Any])
    keys = KeySet.parse(document.value)
    if keys.has_secrets:
        raise CommandError(f"{path} holds a private or symmetric key: give only the public keys")
    if not keys.keys:
        raise CommandError(f"{path} has no key that can verify a token{keys.why_skipped()}")
    return keys
