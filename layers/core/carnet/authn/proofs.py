"""An agent's proof: a one-minute JWT, signed by the agent's own key, for one method, URL and body."""

import hashlib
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


class _Claims(Lenient):
    htm: str
    htu: str
    iat: float
    jti: str
    bh: str
    sub: str | None = None
    exp: float | None = None


class Proof(Frozen):
    """A verified proof: the holder of `key` made this request. Whether that is an agent is checked later."""

    key: str  # the public key's thumbprint
    handle: str | None  # the key of the agent's record, once it has attested
    made_at: float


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
    if expired or not -CLOCK_SKEW <= now - claims.iat <= PROOF_LIFE + CLOCK_SKEW:
        raise _invalid(f"was made {now - claims.iat:.6g} s ago by its `iat`: check the agent's clock")
    if claims.sub is not None and not _HANDLE.fullmatch(claims.sub):
        raise _invalid("has a `sub` that is not a handle from attesting")
    return Proof(_thumbprint(key), claims.sub, claims.iat)


def _thumbprint(key: VerificationKey) -> str:
    """RFC 7638."""
    return _digest(msgspec.json.encode({name: key.jwk[name] for name in ("crv", "kty", "x", "y")}))


def _digest(data: bytes) -> str:
    return base64url_encode(hashlib.sha256(data).digest()).decode()


def _invalid(problem: str) -> Refusal:
    return Refusal(Code.INVALID_PROOF, f"the agent's proof {problem}")
