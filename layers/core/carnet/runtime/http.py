"""The functions' one client for outbound HTTP. It follows no redirects, and limits size and time."""

import ssl
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from time import monotonic
from typing import NamedTuple

import urllib3

from carnet.common.errors import Unavailable
from carnet.common.limits import KIB, MAX_KEY_SET

# A socket's time-out is for each read, and not for a DNS look-up. Waiting on a thread limits the whole call.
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
    """Returns a `Reply` of any status. Raises `Unavailable`, naming `what`, if none is complete in time."""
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
    """Checks the chain and the host name.

    The strict flag is off: older cluster CAs have no key identifiers.
    """
    context = ssl.create_default_context(cadata=ca_pem)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


@lru_cache(maxsize=64)
def _pool(ca_pem: str | None) -> urllib3.PoolManager:
    context = private_ca_context(ca_pem) if ca_pem else None
    return urllib3.PoolManager(retries=False, maxsize=16, ssl_context=context)
