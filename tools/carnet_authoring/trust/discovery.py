"""The requirements of AWS, Google and Entra for an issuer's discovery document and keys."""

from collections.abc import Mapping
from typing import Any

from carnet.common.errors import quoted
from carnet.common.urls import is_secure

FETCH_TIMEOUT_SECONDS = 5  # how long AWS waits for each document
MAX_KEYS = 100

_MUST_LIST = {
    "response_types_supported": ["id_token"],
    "subject_types_supported": ["public"],
    "id_token_signing_alg_values_supported": ["RS256"],
    "claims_supported": ["aud", "iat", "iss", "sub"],
}


def problems_in_document(document: Mapping[str, Any], issuer: str) -> list[str]:
    problems = []
    if document.get("issuer") != issuer:
        problems.append(f"its issuer is {quoted(document.get('issuer'))}, not {issuer}")
    if not is_secure(str(document.get("jwks_uri"))):
        problems.append(f"its jwks_uri is {quoted(document.get('jwks_uri'))}, not an https:// URL")
    for field, needed in _MUST_LIST.items():
        listed = document.get(field)
        if missing := [value for value in needed if not isinstance(listed, list) or value not in listed]:
            problems.append(f"its {field} lacks {', '.join(missing)}")
    return problems


def usable_by_clouds(jwk: Mapping[str, Any]) -> bool:
    """Entra needs RSA and `use: sig`; AWS needs a `kid`, and fails on `key_ops`."""
    return jwk.get("kty") == "RSA" and jwk.get("use") == "sig" and "kid" in jwk and "key_ops" not in jwk
