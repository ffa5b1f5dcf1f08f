"""The loopback HTTP/1.1 server of the local stack.

A WSGI server would change the path and headers. Checking an AWS signature needs them exactly as sent.
"""

import socket
import ssl
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any

import msgspec
from werkzeug.serving import DechunkedInput

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class RawRequest:
    method: str
    target: str  # path and query, still percent-encoded
    headers: Message
    body: bytes
    scheme: str = "http"

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def json_response(status: int, body: object, headers: dict[str, str] | None = None) -> Response:
    return Response(
        status, msgspec.json.encode(body), {"content-type": "application/json", **(headers or {})}
    )


class Server(ThreadingTCPServer):
    """Binds its port when created, so `url` is known before `start`. With `tls`, it serves HTTPS.

    If `respond` raises `ConnectionError`, the server closes the connection without a reply.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512
    respond: Callable[[RawRequest], Response]

    def __init__(self, port: int = 0, tls: ssl.SSLContext | None = None) -> None:
        self._connections: set[socket.socket] = set()
        self._thread = Thread(target=self.serve_forever, args=[0.05], daemon=True)
        super().__init__((LOOPBACK, port), _Handler)
        if tls:
            # Each connection's own thread does the handshake, so a slow client does not delay the others.
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.scheme = "https" if tls else "http"
        self.url = f"{self.scheme}://{LOOPBACK}:{self.server_address[1]}"

    def start(self, respond: Callable[[RawRequest], Response]) -> None:
        self.respond = respond
        self._thread.start()

    def server_close(self) -> None:
        if self._thread.is_alive():
            self.shutdown()
        super().server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        try:
            super().finish_request(request, client_address)
        finally:
            self._connections.discard(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def __getattr__(self, name: str) -> Callable[[], None]:
        if name.startswith("do_"):
            return self._respond
        raise AttributeError(name)

    def _respond(self) -> None:
        length = self.headers.get("content-length", "0")
        if self.headers.get("transfer-encoding", "").lower() == "chunked":
            body = DechunkedInput(self.rfile).readall()  # type: ignore[arg-type]
        elif length.isdecimal():
            body = self.rfile.read(int(length))
        else:
            return self.send_error(400)
        try:
            response = self.server.respond(
                RawRequest(self.command, self.path, self.headers, body, self.server.scheme)
            )
        except ConnectionError:
            raise
        except Exception:  # noqa: BLE001 - as any web server does
            traceback.print_exc()
            return self.send_error(500)
        self.send_response_only(response.status)
        headers = {name.lower(): value for name, value in response.headers.items()}
        for name, value in (
            {"date": self.date_time_string(), "content-length": len(response.body)} | headers
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)
        return None

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not printed: the audit log records them."""
