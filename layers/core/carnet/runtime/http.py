"""The one outbound HTTP client: no redirects, and bounded in size and in time."""

import ssl
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from time import monotonic
from typing import NamedTuple

import urllib3

from carnet.common.errors import Unavailable
from carnet.common.limits import KIB, MAX_KEY_SET

# A socket's time-out bounds each read, not their sum, nor a name look-up. Waiting on a thread bounds it all.
_workers = ThreadPoolExecutor(max_workers=32, thread_name_prefix="http")


class Reply(NamedTuple):
    status: int
    body: bytes


def request(
    method: str,
    url: str,
    *,
    what: str,
    timeout: float,
    headers: dict[str, str] | None = None,
    body: bytes | None = None,
    ca_pem: str | None = None,
    max_bytes: int = MAX_KEY_SET,
) -> Reply:
    """Any status is a `Reply`; no whole reply in time is `Unavailable`, which names the peer as `what`."""
    deadline = monotonic() + timeout

    def call() -> Reply:
        response = _pool(ca_pem).request(
            method, url, headers=headers, body=body, timeout=timeout, redirect=False, preload_content=False
        )
        received = bytearray()
        while chunk := response.read1(16 * KIB, decode_content=False):
            received += chunk
            if len(received) > max_bytes or monotonic() > deadline:
                response.close()
                raise Unavailable(f"{what} sent too much, or too slowly", cause="ReplyTooLong")
        response.release_conn()
        return Reply(response.status, bytes(received))

    pending = _workers.submit(call)
    try:
        return pending.result(timeout)
    except (urllib3.exceptions.HTTPError, OSError) as error:  # TimeoutError and SSLError are OSErrors
        pending.cancel()
        raise Unavailable(f"{what} could not be reached", cause=type(error).__name__) from None


def private_ca_context(ca_pem: str) -> ssl.SSLContext:
    """Chain and host name are checked. Only the strict flag goes: older cluster CAs lack key identifiers."""
    context = ssl.create_default_context(cadata=ca_pem)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@lru_cache(maxsize=64)
def _pool(ca_pem: str | None) -> urllib3.PoolManager:
    context = private_ca_context(ca_pem) if ca_pem else None
    return urllib3.PoolManager(retries=False, maxsize=16, ssl_context=context)
