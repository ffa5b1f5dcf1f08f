"""The local server."""

import socket

import requests

from carnet_local.server import Response, Server
from carnet_local.tls import self_signed


def test_a_client_that_never_starts_its_handshake_delays_no_other(tmp_path):
    certificate = tmp_path / "server.pem"
    with Server(tls=self_signed(certificate)) as server:
        server.start(lambda request: Response(200, request.scheme.encode()))
        with socket.create_connection(server.server_address):
            assert requests.get(server.url, verify=certificate, timeout=30).text == "https"


def test_a_crash_is_a_500_and_is_printed(capfd):
    with Server() as server:
        server.start(lambda request: 1 / 0)
        assert requests.get(server.url, timeout=30).status_code == 500
    assert "ZeroDivisionError" in capfd.readouterr().err
