"""RFC 8693 token exchange, in and out."""

from carnet.api.request import Request
from carnet.api.schemas.public import (
    ACCESS_TOKEN_TYPE,
    ID_TOKEN_TYPE,
    JWT_TYPE,
    TOKEN_EXCHANGE,
    Signed,
    TokenReply,
    TokenRequest,
)
from carnet.common.errors import Code, Refusal
from carnet.common.schema import Lenient
from carnet.identities.facts import OutputFormat
from carnet.issuing.exchange import IssueRequest

_FORMS = {JWT_TYPE: OutputFormat.JWT, ACCESS_TOKEN_TYPE: OutputFormat.ACCESS_TOKEN}


class _Grant(Lenient):
    grant_type: str
    subject_token: str = ""
    actor_token: str | None = None


def read_exchange(request: Request) -> tuple[str, IssueRequest]:
    """The platform token, and what it is to be exchanged for."""
    asked = request.form(_Grant)
    if asked.grant_type != TOKEN_EXCHANGE:
        raise Refusal(Code.UNSUPPORTED_GRANT_TYPE, f"`grant_type` must be {TOKEN_EXCHANGE}")
    if not asked.subject_token:
        raise Refusal(Code.TOKEN_MISSING, "the form needs the platform's token, as `subject_token`")
    if asked.actor_token:
        raise Refusal(Code.INVALID_REQUEST, "`actor_token` is not supported: a workload acts only as itself")
    form = request.form(TokenRequest)
    if form.subject_token_type not in (JWT_TYPE, ID_TOKEN_TYPE):
        raise Refusal(Code.INVALID_REQUEST, f"`subject_token_type` must be {JWT_TYPE} or {ID_TOKEN_TYPE}")
    if form.requested_token_type not in _FORMS:
        raise Refusal(Code.INVALID_REQUEST, f"`requested_token_type` must be {' or '.join(_FORMS)}")
    return form.subject_token, IssueRequest(form.audience, _FORMS[form.requested_token_type])


def exchange_reply(signed: Signed, now: float) -> TokenReply:
    expires_in = max(int(signed.expires_at - now), 0)
    if signed.credential and signed.credential.access_token:
        credential = signed.credential
        return TokenReply(
            signed.credential.access_token, ACCESS_TOKEN_TYPE, "Bearer", expires_in, credential.scope
        )
    return TokenReply(signed.token or "", JWT_TYPE, "N_A", expires_in)
