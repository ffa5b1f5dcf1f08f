"""What our JWT says."""

import hashlib
from typing import Any

import msgspec

from carnet.authn.caller import Via
from carnet.common.limits import AWS_JWT_LIFE, MAX_TTL
from carnet.common.schema import Lenient
from carnet.policy.decide import Grant
from carnet.policy.model import AwsIdentity, Identity, JwtIdentity, X509Identity

AWS_CLAIMS = "https://aws.amazon.com/"
BACKDATING = 5  # Google refuses an `iat` that its own clock has not reached


class OwnClaims(Lenient):
    """In every JWT of ours. A policy's `claims` cannot set these."""

    iss: str
    sub: str
    aud: str
    iat: int
    nbf: int
    exp: int
    jti: str
    workload: str
    identity: str
    source: str
    allocation: str
    via: Via


def token_claims(grant: Grant, issuer: str, jti: str, now: float) -> dict[str, Any]:
    identity, caller = grant.identity, grant.caller
    if isinstance(identity, X509Identity):
        raise TypeError("an x509 identity has no JWT")
    starts = int(now) - BACKDATING
    own = OwnClaims(
        iss=issuer,
        sub=grant.subject,
        aud=identity.audience,
        iat=starts,
        nbf=starts,
        exp=min(int(now) + jwt_life(identity), starts + MAX_TTL),
        jti=jti,
        workload=grant.workload,
        identity=grant.name,
        source=caller.source,
        allocation=caller.allocation,
        via=caller.via,
    )
    added: dict[str, Any] = {}
    if isinstance(identity, JwtIdentity):
        added = identity.claims
    if isinstance(identity, AwsIdentity):
        added = _for_aws(identity)
    return {**added, **msgspec.to_builtins(own)}


def jwt_life(identity: Identity) -> int:
    """AWS needs the JWT only to start a session. Other servers of its API end the session with the JWT."""
    return (
        AWS_JWT_LIFE if isinstance(identity, AwsIdentity) and not identity.sts_endpoint else identity.seconds
    )


def session_name(grant: Grant) -> str:
    """The workload for a CloudTrail reader, then a mark of the allocation: 64 characters at most."""
    mark = hashlib.sha256(msgspec.json.encode([grant.caller.source, grant.caller.allocation])).hexdigest()
    return f"{grant.workload.replace('/', '.')[-51:]}@{mark[:12]}"


def _for_aws(identity: AwsIdentity) -> dict[str, Any]:
    """With these, the JWT's holder can pick neither another role nor a longer session."""
    claims: dict[str, Any] = {"roles": [identity.role_arn], "session_duration": identity.seconds}
    if identity.session_tags:
        claims["tags"] = {"principal_tags": {key: [value] for key, value in identity.session_tags.items()}}
    if identity.source_identity:
        claims["source_identity"] = identity.source_identity
    return {AWS_CLAIMS + name: value for name, value in claims.items()}
