"""An agent's proof: a one-minute JWT, signed by the agent's own key, for one method, URL and body."""

import hashlib
import math
import re

import msgspec
from jwt.utils import base64url_encode

from carnet.api.schemas.public import PROOF_TYPE
from carnet.authn.jws import UnverifiedToken
from carnet.authn.key_sets import VerificationKey, read_key
from carnet.common.errors import Code, Refusal
from carnet.common.limits import CLOCK_SKEW, PROOF_LIFE
from carnet.common.schema import Frozen, Lenient

_HANDLE = re.compile("[0-9a-f]{64}")
_CLUSTER = re.compile(r"[\w.:/-]{1,128}", re.ASCII)
_MAX_AGE = PROOF_LIFE + CLOCK_SKEW


class _Claims(Lenient):
    htm: str
    htu: str
    iat: float
    jti: str
    bh: str
    sub: str | None = None
    exp: float | None = None
    cluster: str | None = None


class Proof(Frozen):
    """A verified proof: the holder of `key` made this request. Whether that is an agent is checked later."""

    key: str  # the public key's thumbprint
    handle: str | None  # the key of the agent's record, once it has attested
    made_at: float
    hash: str  # of the signed part, since anyone can make a second valid signature from the first
    cluster: str | None  # the cluster that a reporter speaks for

    @property
    def remembered_until(self) -> int:
        """When no function can accept it any more, even one whose clock is behind the table's."""
        return math.ceil(self.made_at) + _MAX_AGE + CLOCK_SKEW


def verify_proof(text: str, method: str, url: str, body: bytes, now: float) -> Proof:
    """Raises `Refusal` unless the proof is recent, for this request, and signed by the key in its header."""
    try:
        token = UnverifiedToken.parse(text)
        claims = msgspec.convert(token.claims, _Claims)
    except Refusal as refusal:
        raise _invalid(f"cannot be read: {refusal.message}") from None
    except msgspec.ValidationError as error:
        raise _invalid(f"has wrong claims: {error}") from None
    header = token.header
    key = read_key(header.jwk or {})
    if header.typ != PROOF_TYPE or header.alg != "ES256" or key is None:
        raise _invalid(f"needs `typ: {PROOF_TYPE}`, `alg: ES256` and a public P-256 `jwk` in its header")
    if not key.verifies("ES256", token.signed_part, token.signature):
        raise _invalid("is not signed by its own `jwk`")
    if (claims.htm, claims.htu) != (method, url):
        raise _invalid(f"is for another request than {method} {url}")
    if claims.bh != _digest(body):
        raise _invalid("is for another body")
    expired = claims.exp is not None and claims.exp + CLOCK_SKEW <= now
    if expired or not -CLOCK_SKEW <= now - claims.iat <= _MAX_AGE:
        raise _invalid(f"was made {now - claims.iat:.6g} s ago by its `iat`: check the agent's clock")
    if claims.sub is not None and not _HANDLE.fullmatch(claims.sub):
        raise _invalid("has a `sub` that is not a handle from attesting")
    if claims.cluster is not None and not _CLUSTER.fullmatch(claims.cluster):
        raise _invalid("has a `cluster` that is not 1 to 128 letters, digits and `_.:/-`")
    return Proof(_thumbprint(key), claims.sub, claims.iat, token.hash, claims.cluster)


def _thumbprint(key: VerificationKey) -> str:
    """RFC 7638."""
    return _digest(msgspec.json.encode({name: key.jwk[name] for name in ("crv", "kty", "x", "y")}))


def _digest(data: bytes) -> str:
    return base64url_encode(hashlib.sha256(data).digest()).decode()


def _invalid(problem: str) -> Refusal:
    return Refusal(Code.INVALID_PROOF, f"the agent's proof {problem}")
