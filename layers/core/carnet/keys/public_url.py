"""Carnet's own documents, fetched the way a verifier fetches them."""

from carnet.common.errors import Unavailable
from carnet.runtime import http

TIMEOUT = 5  # what AWS allows an issuer


def fetch_public(url: str) -> bytes:
    """Empty for an answer that a verifier could take to mean "no keys"."""
    reply = http.request("GET", url, what="the public URL", timeout=TIMEOUT)
    if reply.status == 429 or reply.status >= 500:
        raise Unavailable("the public URL is unavailable", cause=f"Status{reply.status}")
    return reply.body if reply.status == 200 else b""
