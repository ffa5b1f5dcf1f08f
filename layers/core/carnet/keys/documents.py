"""The public documents. Each is a function of the keyring alone, so any run can tell a wrong one."""

from typing import Any

import msgspec

from carnet.common.limits import MINUTE
from carnet.keys.keyring import Keyring, Kind, SigningKey

OPENID_CONFIGURATION = "openid-configuration"
JWKS = "jwks.json"
SPIFFE_BUNDLE = "spiffe-bundle"
ROOTS = "spiffe-bundle.pem"
NAMES = (JWKS, SPIFFE_BUNDLE, ROOTS, OPENID_CONFIGURATION)

WHERE_VERIFIERS_LOOK: dict[Kind, str] = {"token": JWKS, "root": SPIFFE_BUNDLE}
REFRESH_HINT = 5 * MINUTE


class _KeySet(msgspec.Struct):
    keys: list[Any]


def path_of(name: str) -> str:
    return f"/.well-known/{name}"


def object_of(name: str) -> str:
    return f"public/{name}"


def type_of(name: str) -> str:
    return "application/x-pem-file" if name == ROOTS else "application/json"


def render(ring: Keyring) -> dict[str, bytes]:
    tokens, roots = ring.of("token"), ring.of("root")
    bundle = {
        "keys": [*(entry(key) | {"use": "jwt-svid"} for key in tokens), *map(entry, roots)],
        "spiffe_sequence": ring.sequence,
        "spiffe_refresh_hint": REFRESH_HINT,
    }
    return {
        JWKS: msgspec.json.encode({"keys": [entry(key) for key in tokens]}),
        SPIFFE_BUNDLE: msgspec.json.encode(bundle),
        ROOTS: "".join(key.certificate.pem for key in roots if key.certificate).encode(),
        OPENID_CONFIGURATION: msgspec.json.encode(_openid_configuration(ring.issuer)),
    }


def entry(key: SigningKey) -> dict[str, Any]:
    """The key as a JWK, in the document where its verifiers look."""
    if key.certificate is None:
        return {**key.jwk, "kid": key.kid, "use": "sig", "alg": "RS256"}
    base64_der = "".join(key.certificate.pem.splitlines()[1:-1])
    return {**key.jwk, "use": "x509-svid", "x5c": [base64_der]}


def holds(document: bytes, key: SigningKey) -> bool:
    try:
        return entry(key) in msgspec.json.decode(document, type=_KeySet).keys
    except (ValueError, RecursionError):
        return False


def _openid_configuration(issuer: str) -> dict[str, object]:
    return {
        "issuer": issuer,
        "jwks_uri": issuer + path_of(JWKS),
        "token_endpoint": f"{issuer}/v1/token",
        "introspection_endpoint": f"{issuer}/v1/introspect",
        "grant_types_supported": ["urn:ietf:params:oauth:grant-type:token-exchange"],
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["RS256"],
        "claims_supported": [
            *("aud", "exp", "iat", "iss", "jti", "nbf", "sub"),
            *("workload", "identity", "source", "allocation"),
        ],
    }
