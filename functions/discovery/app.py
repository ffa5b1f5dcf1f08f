"""Serves the public documents from the private bucket. It keeps no copy, so a revocation shows at once."""

import hashlib
from functools import partial
from typing import Any

from carnet.api.audit import AuditTrail
from carnet.api.replies import Reply
from carnet.api.request import Request
from carnet.api.router import Router
from carnet.common.errors import Code, Refusal, Unavailable
from carnet.keys import documents
from carnet.runtime.settings import Settings, from_environment
from carnet.storage.bucket import Bucket

CACHE_CONTROL = "public, max-age=60"

settings = from_environment(Settings)
bucket = Bucket(settings.bucket, settings.aws_timeout)
api = Router(settings.stack, "discovery")


def serve(name: str, request: Request, trail: AuditTrail) -> Reply:
    stored = bucket.get(documents.object_of(name))
    if stored is None:  # not a 404, which a verifier might remember
        raise Unavailable("this document is missing until the keys function next runs", cause="NoDocument")
    if not stored.body and name == documents.ROOTS:
        raise Refusal(Code.NOT_FOUND, "there is no root, since the policy has no x509 identity")
    etag = f'"{hashlib.sha256(stored.body).hexdigest()[:32]}"'
    headers = {"cache-control": CACHE_CONTROL, "etag": etag, "access-control-allow-origin": "*"}
    held = {tag.strip().removeprefix("W/") for tag in request.headers.get("if-none-match", "").split(",")}
    if held & {etag, "*"}:
        return {"statusCode": 304, "headers": headers, "body": ""}
    headers["content-type"] = documents.type_of(name)
    return {"statusCode": 200, "headers": headers, "body": stored.body.decode()}


for document in documents.NAMES:
    api.route(f"GET {documents.path_of(document)}")(partial(serve, document))


def handler(event: dict[str, Any], context: object) -> Reply:
    return api.handle(event)
