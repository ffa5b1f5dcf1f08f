"""Parses the key sets of sources. A key that Carnet cannot use is skipped, and the others still work."""

from typing import Any, Self

import msgspec
from jwt import PyJWTError, get_algorithm_by_name

from carnet.api.schemas.discovery import JwkSet
from carnet.common.errors import Code, Refusal
from carnet.common.limits import KIB, MAX_KEY_SET
from carnet.common.schema import Frozen, Lenient, decode_json

# Each algorithm that we accept, and the keys that it fits. Neither `none` nor HMAC is here.
_RSA: set[tuple[str, str | None]] = {("RSA", None)}
ALGORITHMS: dict[str, set[tuple[str, str | None]]] = {
    **dict.fromkeys(("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"), _RSA),
    "ES256": {("EC", "P-256")},
    "ES384": {("EC", "P-384")},
    "ES512": {("EC", "P-521")},
    "EdDSA": {("OKP", "Ed25519"), ("OKP", "Ed448")},
}
_PUBLIC_MEMBERS = ("kty", "crv", "n", "e", "x", "y")
_SECRET_MEMBERS = {"d", "p", "q", "dp", "dq", "qi", "oth", "k", "priv"}
RSA_BITS = range(2048, 8192 + 1)


class _Jwk(Lenient):
    kty: str
    kid: str | None = None
    use: str | None = None
    key_ops: list[str] | None = None
    alg: str | None = None
    crv: str | None = None


class VerificationKey(Frozen):
    kid: str | None
    algorithms: frozenset[str]
    public_key: Any
    jwk: dict[str, str]  # only the members that verification needs

    def verifies(self, algorithm: str, message: bytes, signature: bytes) -> bool:
        if algorithm not in self.algorithms:
            return False
        return bool(get_algorithm_by_name(algorithm).verify(message, self.public_key, signature))


class KeySet(Frozen):
    keys: tuple[VerificationKey, ...] = ()
    has_secrets: bool = False  # the document held a private or symmetric key

    @classmethod
    def parse(cls, document: bytes | str | dict[str, Any]) -> Self:
        """Reads a JWKS or a SPIFFE bundle."""
        if isinstance(document, dict):
            document = msgspec.json.encode(document)
        data = document.encode() if isinstance(document, str) else document
        if len(data) > MAX_KEY_SET:
            raise Refusal(Code.TOO_LARGE, f"a key set may take {MAX_KEY_SET // KIB} KiB")
        listed = decode_json(data, JwkSet, Code.INVALID_KEY_SET, "the key set").keys
        jwks = [jwk for jwk in listed if isinstance(jwk, dict)]
        return cls(tuple(key for jwk in jwks if (key := read_key(jwk))), any(map(_is_secret, jwks)))

    def named(self, kid: str | None) -> list[VerificationKey]:
        """The keys that may have signed a token with this `kid`."""
        return [key for key in self.keys if kid is None or key.kid in (kid, None)]

    @property
    def kids(self) -> list[str]:
        return [key.kid for key in self.keys if key.kid]

    @property
    def json(self) -> str:
        return msgspec.json.encode({"keys": [key.jwk for key in self.keys]}).decode()


def read_key(members: dict[str, Any]) -> VerificationKey | None:
    """None for a key that is malformed, weak, private, or not meant for signatures."""
    try:
        jwk = msgspec.convert(members, _Jwk)
    except msgspec.ValidationError:
        return None
    for_signatures = jwk.use in (None, "sig", "jwt-svid") and (jwk.key_ops is None or "verify" in jwk.key_ops)
    declared = "EdDSA" if jwk.alg in ("Ed25519", "Ed448") else jwk.alg
    fitting = [
        name for name, fits in ALGORITHMS.items() if (jwk.kty, jwk.crv) in fits and declared in (None, name)
    ]
    if not for_signatures or not fitting or _is_secret(members):
        return None
    kept = {
        name: members[name] for name in (*_PUBLIC_MEMBERS, "kid", "alg") if isinstance(members.get(name), str)
    }
    try:
        public_key: Any = get_algorithm_by_name(fitting[0]).from_jwk(kept)
    except (PyJWTError, ValueError):
        return None
    if jwk.kty == "RSA" and public_key.key_size not in RSA_BITS:
        return None
    return VerificationKey(jwk.kid, frozenset(fitting), public_key, kept)


def _is_secret(members: dict[str, Any]) -> bool:
    return members.get("kty") == "oct" or not _SECRET_MEMBERS.isdisjoint(members)
