"""What Carnet signs: the claims in each of its JWTs, and what an identity adds to a JWT or a certificate."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from carnet.authn.caller import Via
from carnet.common.limits import KIB
from carnet.common.problems import DataPath, Problem, Problems
from carnet.common.schema import Lenient

# For an identity's claims or tags as JSON, so that the JWT fits STS and Carnet's own introspection.
MAX_ADDED_CLAIMS = 8 * KIB


class OwnClaims(Lenient):
    """The claims in every JWT that Carnet signs. An identity cannot set these."""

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


class JwtContents(NamedTuple):
    audience: str
    seconds: int  # the lifetime of the JWT itself
    claims: Mapping[str, object]  # added to `OwnClaims`


class CertificateContents(NamedTuple):
    dns_names: Sequence[str]


def check_claims_size(path: DataPath, claims: object) -> Problems:
    if claims and (size := len(msgspec.json.encode(claims))) > MAX_ADDED_CLAIMS:
        message = f"these take {size} bytes of the token, and the limit is {MAX_ADDED_CLAIMS}"
        yield Problem(path, f"{message}: remove some")
