"""Every route that issues, and introspection. The only function that signs tokens and leaves."""

import gc
import time
from typing import Any

import msgspec

from carnet.api.audit import AuditTrail
from carnet.api.replies import AWS_ROUTE, TOKEN_ROUTE, Reply
from carnet.api.request import Request
from carnet.api.router import Router
from carnet.api.schemas.public import (
    AGENT_SCHEME,
    AwsCredentials,
    BatchReply,
    Introspection,
    IntrospectionRequest,
    TokenReply,
)
from carnet.authn.authenticator import Authenticator
from carnet.authn.key_refresh import refresh_sources
from carnet.authn.request_proof import proof_of
from carnet.identities.facts import OutputFormat
from carnet.issuing.batch import batch_reply, read_batch
from carnet.issuing.clouds import CloudSettings
from carnet.issuing.exchange import Exchange, IssueRequest
from carnet.issuing.introspection import Introspector
from carnet.issuing.oauth import exchange_reply, read_exchange
from carnet.runtime.settings import from_environment
from carnet.runtime.telemetry import publish_metrics

settings = from_environment(CloudSettings)
authenticator = Authenticator(settings)
exchange = Exchange(authenticator, settings)
introspector = Introspector(authenticator.head, settings.issuer)
api = Router(settings.stack, "exchange")
gc.freeze()
gc.enable()  # `__init__` turned it off


@api.route(TOKEN_ROUTE)
def token(request: Request, trail: AuditTrail) -> TokenReply:
    subject_token, want = read_exchange(request)
    return exchange_reply(exchange.one(subject_token, want, trail, request.now), request.now)


@api.route(AWS_ROUTE)
def aws_credentials(request: Request, trail: AuditTrail) -> AwsCredentials:
    want = IssueRequest(request.parameters["identity"], OutputFormat.AWS_CREDENTIALS)
    signed = exchange.one(request.bearer, want, trail, request.now)
    return msgspec.convert(signed.credential, AwsCredentials, from_attributes=True)


@api.route("POST /v1/identities")
def identities(request: Request, trail: AuditTrail) -> BatchReply:
    wants = read_batch(request)
    if request.authorization(AGENT_SCHEME) is None:
        outcomes = exchange.batch_for_token(request.bearer, wants, trail, request.now)
    else:
        outcomes = exchange.batch_for_agent(proof_of(request, settings.issuer), wants, trail, request.now)
    return batch_reply(wants, outcomes, trail)


@api.route("POST /v1/introspect")
def introspect(request: Request, trail: AuditTrail) -> Introspection:
    return introspector.introspect(request.form(IntrospectionRequest).token, trail.request, request.now)


def handler(event: dict[str, Any], context: object) -> Reply:
    if event.get("action") == "refresh":
        ages = refresh_sources(authenticator.head, time.time())
        publish_metrics(settings.stack, ages)
        return ages
    return api.handle(event)
