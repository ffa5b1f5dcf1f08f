"""The hash that names saved credentials, their owners and their files."""

import hashlib

import msgspec


def digest(value: object) -> str:
    """A hash of the value's JSON. If it changed, an upgraded agent would not find its saved state."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]
