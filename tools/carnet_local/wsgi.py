"""Calls a WSGI application, such as moto or a stand-in cloud, with a request from `Server`."""

from wsgiref.types import WSGIApplication

from werkzeug.test import EnvironBuilder, run_wsgi_app

from carnet_local.server import LOOPBACK, RawRequest, Response


def call_wsgi(app: WSGIApplication, request: RawRequest, **environ: str) -> Response:
    """Keywords are added to the WSGI environment."""
    builder = EnvironBuilder(
        request.path,
        f"{request.scheme}://{request.headers.get('host', LOOPBACK)}",
        request.query,
        request.method,
        headers=[
            (name, value) for name, value in request.headers.items() if name.lower() != "transfer-encoding"
        ],
        data=request.body,
        environ_overrides={"RAW_URI": request.target, **environ},
    )
    body, status, headers = run_wsgi_app(app, builder.get_environ(), buffered=True)
    return Response(int(status.split()[0]), b"".join(body), dict(headers))
