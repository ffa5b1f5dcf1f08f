"""The broker's HTTP client. A call returns the reply, or raises `Refusal` or `Unavailable` (temporary)."""

import random
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import urllib3

from carnet.api.route import Body, NoBody, Result, Route
from carnet.api.schemas.public import ErrorReply
from carnet.common.errors import Code, Failure, Refusal, Unavailable, quoted
from carnet.common.limits import HOUR, MIB, MINUTE
from carnet.common.urls import is_secure
from carnet_agent.network import pool_for, trusting

CONNECT_TIMEOUT_SECONDS = 5
READ_TIMEOUT_SECONDS = 35  # API Gateway gives up at 30
MAX_REPLY = 6 * MIB  # Lambda sends no more


class Outgoing(NamedTuple):
    """A request that is about to be sent, as `Authorize` sees it."""

    method: str
    url: str  # without its query
    query: str  # with its `?`, or empty
    body: bytes


# Gives the headers that authenticate a request: a bearer token, an agent's proof or an AWS signature.
Authorize = Callable[[Outgoing], Mapping[str, str]]


class Page(Protocol):
    @property
    def next(self) -> str | None: ...


P = TypeVar("P", bound=Page)


def bearer(token: str) -> Authorize:
    return lambda _: {"authorization": f"Bearer {token}"}


def all_pages(get_page: Callable[[str | None], P]) -> Iterator[P]:
    """Calls `get_page` with each cursor in turn, from None until a page has no `next`."""
    page = get_page(None)
    yield page
    while page.next:
        page = get_page(page.next)
        yield page


class Broker:
    """The one client of Carnet's HTTP API, for every kind of caller. Safe to share between threads."""

    def __init__(
        self,
        url: str,
        *,
        ca_file: str | None = None,
        timeout: float = READ_TIMEOUT_SECONDS,
        proxies: Mapping[str, str] | None = None,
    ) -> None:
        self.url = url.strip().rstrip("/")
        self.date: float | None = None  # of its last reply, by its own clock
        self._http = HttpClient(self.url, "the broker", ca_file, timeout, proxies)

    def call(
        self,
        route: Route[Body, Result],
        body: Body | bytes | None = None,
        *,
        authorize: Authorize,
        path: Mapping[str, str] | None = None,
        query: Mapping[str, str | None] | None = None,
    ) -> Result:
        """`body` is sent as JSON, or as it is if it is bytes. `query` leaves out what is None."""
        data = b"" if body is None else body if isinstance(body, bytes) else msgspec.json.encode(body)
        given = {name: value for name, value in (query or {}).items() if value is not None}
        request = Outgoing(
            route.method,
            route.url(self.url, **(path or {})),
            f"?{urlencode(given, quote_via=quote)}" if given else "",
            data,
        )
        headers = {"content-type": "application/json", **authorize(request)}
        response = self._http.send(request.method, request.url + request.query, headers, data)
        self.date = response.date
        try:
            return msgspec.json.decode(self._body_of(response), type=route.reply)
        except (ValueError, RecursionError):
            raise self._unexpected_response(response) from None

    def document(self, route: Route[NoBody, Any]) -> bytes:
        """Fetches a public document, and does not parse it."""
        return self._body_of(self._http.send(route.method, route.url(self.url), {}))

    def _body_of(self, response: "HttpResponse") -> bytes:
        if response.status == 200:
            return response.body
        try:
            error = msgspec.json.decode(response.body, type=ErrorReply)
        except (ValueError, RecursionError):
            raise self._unexpected_response(response) from None
        code = Code.UNAVAILABLE if response.status == 429 or response.status >= 500 else error.code
        raise failure_from(code, error.error_description, error.request_id, response.retry_after)

    def _unexpected_response(self, response: "HttpResponse") -> Unavailable:
        """Only the broker can refuse. An error from a gateway or a proxy counts as temporary."""
        busy = response.status == 429 or response.status >= 500
        hint = "" if busy else ", but not as Carnet does: check the URL"
        return Unavailable(
            f"{self.url} answered {response.status}{hint}",
            retry_after=response.retry_after,
            status=response.status,
        )


def failure_from(code: str, message: str, request_id: str, retry_after: int = 0) -> Failure:
    """The exception for an error that the broker gave for a request, or for one item of a batch."""
    message = f"{message} (request {request_id})"
    if code == Code.UNAVAILABLE:
        return Unavailable(message, retry_after=retry_after, request_id=request_id)
    if code in list(Code):
        return Refusal(Code(code), message, request_id=request_id)
    # A code from a later release.
    return Refusal(Code.INVALID_REQUEST, f"{code}: {message}", request_id=request_id)


class HttpResponse(NamedTuple):
    status: int
    body: bytes
    retry_after: int
    date: float | None


class HttpClient:
    """Sends requests that carry secrets to one service. Refuses plain HTTP, except on loopback."""

    def __init__(
        self,
        url: str,
        service: str,
        ca_file: str | None = None,
        timeout: float = READ_TIMEOUT_SECONDS,
        proxies: Mapping[str, str] | None = None,
    ) -> None:
        if not is_secure(url):
            message = f"the URL of {service} must be https://, or http:// on loopback: {quoted(url)}"
            raise Refusal(Code.INVALID_REQUEST, message)
        self._service = service
        self._timeout = urllib3.Timeout(connect=min(CONNECT_TIMEOUT_SECONDS, timeout), read=timeout)
        self._pool = pool_for(url, trusting(ca_file) if url.lower().startswith("https:") else None, proxies)

    def send(self, method: str, url: str, headers: dict[str, str], body: bytes = b"") -> HttpResponse:
        try:
            response = self._pool.request(
                method,
                url,
                headers=headers,
                body=body or None,
                timeout=self._timeout,
                redirect=False,
                preload_content=False,
            )
            received = response.read(MAX_REPLY + 1, decode_content=False)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unavailable(
                f"{self._service} could not be reached: {_cause(error)}", retry_after=0
            ) from None
        except ValueError:  # its text quotes the header, which is a secret
            message = (
                f"the credentials for {self._service} hold a line break, or a character that is not ASCII"
            )
            raise Refusal(Code.INVALID_REQUEST, message) from None
        if len(received) > MAX_REPLY:
            response.close()
            raise Unavailable(f"{self._service} sent more than {MAX_REPLY // MIB} MiB")
        response.release_conn()
        return HttpResponse(response.status, received, _retry_after(response), _date(response))


def _retry_after(response: urllib3.BaseHTTPResponse) -> int:
    try:
        return int(min(urllib3.Retry().get_retry_after(response) or 0, HOUR))
    except urllib3.exceptions.InvalidHeader:
        return 0


def _date(response: urllib3.BaseHTTPResponse) -> float | None:
    try:
        return parsedate_to_datetime(response.headers.get("date", "")).timestamp()
    except (ValueError, OverflowError):
        return None


def _cause(error: BaseException) -> str:
    """The operating system's message for the root cause. Other text could quote a request or a reply."""
    via = "through the proxy: " if isinstance(error, urllib3.exceptions.ProxyError) else ""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return via + (getattr(error, "strerror", None) or type(error).__name__)


class Backoff:
    """Exponential back-off, in seconds. Jitter keeps many agents from retrying at the same moment."""

    def __init__(self) -> None:
        self._failures = 0

    def after(self, failure: Exception) -> float:
        first, longest = (30, 10 * MINUTE) if isinstance(failure, Refusal) else (1, MINUTE)
        ceiling = min(first << min(self._failures, 10), longest)
        self._failures += 1
        asked = failure.retry_after if isinstance(failure, Unavailable) else 0
        return max(asked, ceiling / 2) + random.uniform(0, ceiling / 2)  # noqa: S311

    def reset(self) -> None:
        self._failures = 0
