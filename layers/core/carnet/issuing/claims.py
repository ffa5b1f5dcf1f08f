"""The claims of the JWT for one grant."""

import hashlib
from typing import Any

import msgspec

from carnet.common.limits import MAX_TTL
from carnet.identities.claims import JwtContents, OwnClaims
from carnet.policy.decide import Grant

BACKDATING = 5  # seconds; Google refuses an `iat` that its own clock has not reached


def token_claims(grant: Grant, issuer: str, jti: str, now: float) -> dict[str, Any]:
    """Carnet's own claims go in last, so that an identity's can never replace one."""
    contents, caller = grant.identity.contents, grant.caller
    if not isinstance(contents, JwtContents):
        raise TypeError(f"an identity of type {grant.identity.type} has no JWT")
    starts = int(now) - BACKDATING
    own = OwnClaims(
        iss=issuer,
        sub=grant.subject,
        aud=contents.audience,
        iat=starts,
        nbf=starts,
        exp=min(int(now) + contents.seconds, starts + MAX_TTL),
        jti=jti,
        workload=grant.workload,
        identity=grant.name,
        source=caller.source,
        allocation=caller.allocation,
        via=caller.via,
    )
    return {**contents.claims, **msgspec.to_builtins(own)}


def session_name(grant: Grant) -> str:
    """The AWS session's name, as CloudTrail shows it: the workload, and a hash of the allocation.

    STS allows 64 characters.
    """
    mark = hashlib.sha256(msgspec.json.encode([grant.caller.source, grant.caller.allocation])).hexdigest()
    return f"{grant.workload.replace('/', '.')[-51:]}@{mark[:12]}"
