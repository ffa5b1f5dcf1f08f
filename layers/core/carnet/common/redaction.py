"""Finds tokens in text, so that one which was pasted into the wrong field is never stored or shown."""

import re

JOIN_TOKEN_PREFIX = "carnet-join-"

# A join token, or the payload and signature of a JWT.
_TOKEN = re.compile(rf"{JOIN_TOKEN_PREFIX}[0-9a-f]{{16,}}|\.eyJ[\w-]++\.[\w-]*+", re.ASCII)


def redacted(text: str) -> str:
    return _TOKEN.sub("[a token]", text)


def holds_token(text: str) -> bool:
    return _TOKEN.search(text) is not None
