"""A second line of defence: a token that someone pasted into the wrong field is still not kept or shown."""

import re

JOIN_TOKEN_PREFIX = "carnet-join-"

# Of a JWT, the payload and the signature.
_TOKEN = re.compile(rf"{JOIN_TOKEN_PREFIX}[0-9a-f]{{16,}}|\.eyJ[\w-]++\.[\w-]*+", re.ASCII)


def redacted(text: str) -> str:
    return _TOKEN.sub("[a token]", text)


def holds_token(text: str) -> bool:
    return _TOKEN.search(text) is not None
