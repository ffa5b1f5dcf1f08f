"""Carnet's own documents, fetched the way a verifier fetches them."""

from carnet.common.errors import Unavailable
from carnet.runtime import http

TIMEOUT_SECONDS = 5  # what AWS allows an issuer


def fetch_public(url: str) -> bytes:
    """The document. A status such as 404 gives empty bytes, since a verifier may take it for "no keys"."""
    reply = http.request("GET", url, what="the public URL", timeout=TIMEOUT_SECONDS)
    if reply.status == 429 or reply.status >= 500:
        raise Unavailable("the public URL is unavailable", cause=f"Status{reply.status}")
    return reply.body if reply.status == 200 else b""
