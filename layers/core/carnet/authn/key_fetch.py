"""Fetches a source's keys, from its configured URL or its discovery document's, and from nowhere else."""

from time import monotonic

from carnet.authn.key_sets import KeySet
from carnet.common.errors import Code, Refusal, Unavailable, quoted
from carnet.common.schema import Lenient, decode_document
from carnet.common.urls import DISCOVERY_PATH, discovery_issuer, is_loopback, is_secure
from carnet.runtime import http
from carnet.sources.base import TokenSource
from carnet.sources.key_settings import UrlKeys


class _Discovery(Lenient):
    jwks_uri: str
    issuer: str | None = None


def fetch_keys(source: TokenSource, timeout: float) -> KeySet:
    """Raises only `Unavailable`, because no failure here is the caller's fault."""
    deadline = monotonic() + timeout
    try:
        url = source.keys.url if isinstance(source.keys, UrlKeys) else _discover(source, deadline)
        return KeySet.parse(_get(url, "the source's key URL", source, deadline))
    except Refusal as refusal:
        raise Unavailable(f"the source's keys cannot be read: {refusal.message}") from None


def _discover(source: TokenSource, deadline: float) -> str:
    issuer = discovery_issuer(source.issuers) or ""
    body = _get(issuer.rstrip("/") + DISCOVERY_PATH, "the source's discovery URL", source, deadline)
    document = decode_document(body, _Discovery, Code.INVALID_KEY_SET, "its discovery document")
    if document.issuer is not None and document.issuer not in source.issuers:
        raise Unavailable(f"the source's discovery document is of another issuer, {quoted(document.issuer)}")
    # A remote source must not be able to direct the request to this machine's own services.
    if is_loopback(document.jwks_uri) and not is_loopback(issuer):
        raise Unavailable("the source's discovery document points at loopback")
    return document.jwks_uri


def _get(url: str, what: str, source: TokenSource, deadline: float) -> bytes:
    if not is_secure(url):
        raise Unavailable(f"{what} is not HTTPS")
    timeout = max(deadline - monotonic(), 0.001)
    reply = http.request("GET", url, what=what, timeout=timeout, ca_pem=source.ca_pem)
    if reply.status != 200:
        raise Unavailable(f"{what} answered {reply.status}")
    return reply.body
