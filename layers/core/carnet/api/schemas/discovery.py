"""The public documents that verifiers fetch."""

from typing import Any

from carnet.common.schema import Lenient


class OpenIdConfiguration(Lenient):
    """OpenID Connect Discovery 1.0."""

    issuer: str
    jwks_uri: str
    token_endpoint: str
    introspection_endpoint: str
    grant_types_supported: list[str]
    response_types_supported: list[str]
    subject_types_supported: list[str]
    id_token_signing_alg_values_supported: list[str]
    claims_supported: list[str]


class JwkSet(Lenient):
    """RFC 7517. A reader skips the keys that it cannot use."""

    keys: list[Any]


class SpiffeBundle(JwkSet):
    spiffe_sequence: int
    spiffe_refresh_hint: int
