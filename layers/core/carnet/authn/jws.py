"""Parses a compact JWS. Nothing in it is trusted until `signed_by` has verified its signature."""

import hashlib
import re
from typing import Any, Self

from jwt.utils import base64url_decode

from carnet.authn.key_sets import ALGORITHMS, KeySet, VerificationKey
from carnet.common.errors import Code, Refusal, quoted
from carnet.common.limits import KIB, MAX_TOKEN
from carnet.common.schema import Frozen, Lenient, decode_json
from carnet.common.token_text import bare_token, why_not_a_jwt

_COMPACT = re.compile(r"([\w-]+)\.([\w-]+)\.([\w-]*)", re.ASCII)


class Header(Lenient):
    alg: str
    kid: str | None = None
    typ: str | None = None
    jwk: dict[str, Any] | None = None  # read only from an agent's proof
    crit: Any = None


class UnverifiedToken(Frozen):
    header: Header
    claims: dict[str, Any]
    signed_part: bytes
    signature: bytes

    def __repr__(self) -> str:
        """Leaves out the fields, from which the token could be put together again."""
        return "UnverifiedToken(...)"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `Refusal` unless this is a JWT of a legal size, with an algorithm that Carnet accepts."""
        text = bare_token(text)
        if not text:
            raise Refusal(Code.TOKEN_MISSING, "the request has no token")
        if len(text) > MAX_TOKEN:
            raise Refusal(Code.TOO_LARGE, f"a token may be at most {MAX_TOKEN // KIB} KiB")
        parts = _COMPACT.fullmatch(text)
        if not parts or any(len(part) % 4 == 1 for part in parts.groups()):
            raise Refusal(Code.TOKEN_MALFORMED, f"the token is not a JWT: {why_not_a_jwt(text)}")
        raw_header, raw_claims, signature = map(base64url_decode, parts.groups())
        header = decode_json(raw_header, Header, Code.TOKEN_MALFORMED, "the token's header")
        claims = decode_json(raw_claims, dict[str, Any], Code.TOKEN_MALFORMED, "the token's payload")
        if header.alg not in ALGORITHMS:
            message = f"the algorithm {quoted(header.alg)} is not accepted: use RS, PS, ES or EdDSA"
            raise Refusal(Code.TOKEN_MALFORMED, message)
        if header.crit is not None:
            raise Refusal(
                Code.TOKEN_MALFORMED, "the token's header has `crit`, and no extension is supported"
            )
        return cls(header, claims, text[: parts.end(2)].encode(), signature)

    @property
    def hash(self) -> str:
        """Names the token in blocks and audit records.

        The signature is left out, because a holder can often make a second valid one.
        """
        return hashlib.sha256(self.signed_part).hexdigest()

    def signed_by(self, keys: KeySet) -> VerificationKey:
        """The key that verifies the signature. Raises `Refusal` if no key in `keys` does."""
        candidates = keys.named(self.header.kid)
        for key in candidates:
            if key.verifies(self.header.alg, self.signed_part, self.signature):
                return key
        skipped = keys.why_skipped(self.header.kid)
        if not candidates:
            message = f"the issuer has no usable key with the id {quoted(self.header.kid)}{skipped}"
            raise Refusal(Code.UNKNOWN_KEY, message, known_kids=keys.kids[:20])
        message = f"the {self.header.alg} signature does not match the issuer's key"
        raise Refusal(Code.BAD_SIGNATURE, f"{message}{self._why_no_match(candidates)}{skipped}")

    def _why_no_match(self, candidates: list[VerificationKey]) -> str:
        fitting = [key for key in candidates if self.header.alg in key.algorithms]
        if not fitting:
            algorithms = sorted({name for key in candidates for name in key.algorithms})
            return f", which is for {', '.join(algorithms)}"
        if all(len(self.signature) < key.signature_size for key in fitting):
            return ": the signature is too short, so check that the token was copied whole"
        return ""
