"""Verifies AWS Signature Version 4, which moto does not check."""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from carnet_local.server import RawRequest

MAX_SKEW_SECONDS = 15 * 60

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>\w+)/\d{8}/(?P<region>[\w-]+)/(?P<service>[\w-]+)/aws4_request, ?"
    r"SignedHeaders=(?P<headers>[^,]+), ?Signature=(?P<signature>[0-9a-f]{64})"
)


@dataclass(frozen=True)
class Principal:
    arn: str
    access_key: str
    secret_key: str
    session_token: str | None = None

    @classmethod
    def new(cls, arn: str) -> "Principal":
        return cls(arn, f"AKIALOCAL{secrets.token_hex(6)[:11].upper()}", secrets.token_hex(20))

    @property
    def account(self) -> str:
        return self.arn.split(":")[4]

    @property
    def environment(self) -> dict[str, str]:
        return {"AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}


@dataclass(frozen=True)
class VerifiedSignature:
    principal: Principal
    service: str
    region: str


class BadSignature(Exception):
    """The argument is the error code that S3 uses for this failure."""


def verify(
    request: RawRequest, find: Callable[[str], Principal | None], *, check_time: bool = True
) -> VerifiedSignature:
    claim = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
    timestamp = request.headers.get("x-amz-date", "")
    if not claim or not re.fullmatch(r"\d{8}T\d{6}Z", timestamp):
        raise BadSignature("AccessDenied")
    principal = find(claim["key"])
    if not principal:
        raise BadSignature("InvalidAccessKeyId")
    if request.headers.get("x-amz-security-token") != principal.session_token:
        raise BadSignature("InvalidToken")
    if not hmac.compare_digest(claim["signature"], _signature(request, claim, principal, timestamp)):
        raise BadSignature("SignatureDoesNotMatch")
    if check_time and abs(datetime.fromisoformat(timestamp).timestamp() - time.time()) > MAX_SKEW_SECONDS:
        raise BadSignature("RequestTimeTooSkewed")
    return VerifiedSignature(principal, claim["service"], claim["region"])


def _signature(request: RawRequest, claim: re.Match[str], principal: Principal, timestamp: str) -> str:
    is_s3 = claim["service"] == "s3"
    credentials = Credentials(principal.access_key, principal.secret_key)
    signer = (S3SigV4Auth if is_s3 else SigV4Auth)(credentials, claim["service"], claim["region"])
    copy = AWSRequest(request.method, f"http://{request.headers['host']}{request.target}", data=request.body)
    copy.context["timestamp"] = timestamp
    for name in claim["headers"].split(";"):
        copy.headers[name] = ",".join(request.headers.get_all(name, []))
    if not is_s3 and "x-amz-content-sha256" in copy.headers:  # only S3 lets a body go unsigned
        copy.headers.replace_header("x-amz-content-sha256", hashlib.sha256(request.body).hexdigest())
    signer.headers_to_sign = lambda request: request.headers  # type: ignore[method-assign]
    return signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy)
