"""Tells from a token's claims which platform made it, and which of its defaults Carnet cannot use."""

from carnet.authn.jws import UnverifiedToken
from carnet.authn.tokens import RegisteredClaims, registered_claims
from carnet.common.limits import MAX_PLATFORM_TOKEN_LIFE
from carnet.common.names import split_spiffe_id
from carnet.policy.checks.sources import AUDIENCES_OF_OTHERS
from carnet.policy.model import listed

_LEGACY_KUBERNETES = "kubernetes.io/serviceaccount/namespace"
_TELLING_CLAIMS = {
    "nomad": {"nomad_allocation_id"},
    "kubernetes": {"kubernetes.io"},
    "github": {"repository_id", "run_id"},
    "gitlab": {"project_id", "job_id"},
    "aws": {"https://sts.amazonaws.com/"},
}

# How a workload asks its platform for a token with the audience {}.
ASKING_FOR_AUDIENCE = {
    "nomad": "set `aud = [{}]` in the job's `identity` block",
    "kubernetes": "project a service account token with `audience: {}`",
    "github": "request the ID token with the audience {}",
    "gitlab": "set `aud: {}` under the job's `id_tokens`",
    "aws": "call sts:GetWebIdentityToken with the audience {}",
    "spiffe": "fetch the JWT-SVID for the audience {}",
    "oidc": "request the token with the audience {}",
}


def platform_of(token: UnverifiedToken) -> str:
    """The type of source that fits the token."""
    if _LEGACY_KUBERNETES in token.claims:
        return "kubernetes"
    by_claims = (name for name, telling in _TELLING_CLAIMS.items() if telling <= token.claims.keys())
    return next(by_claims, "spiffe" if split_spiffe_id(str(token.claims.get("sub"))) else "oidc")


def unusable_defaults(token: UnverifiedToken) -> list[str]:
    """All of them at once, so that mending one does not just lead to the next."""
    match platform_of(token):
        case "nomad":
            return _nomad(registered_claims(token))
        case "kubernetes":
            return _kubernetes(token, registered_claims(token))
    return []


def _nomad(claims: RegisteredClaims) -> list[str]:
    found = []
    if claims.iss is None:
        found.append("Nomad gives its tokens no `iss` by default: set `oidc_issuer` in each server's config")
    if claims.exp is None:
        found.append("Nomad gives its tokens no `exp` by default: set `ttl` in the job's `identity` block")
    if listed(claims.aud) == ["nomadproject.io"]:
        found.append(
            "this is the task's default identity, which is for Nomad's own API: add a named `identity` block "
            "with `aud` and `ttl`, as `carnet snippet` prints"
        )
    return found


def _kubernetes(token: UnverifiedToken, claims: RegisteredClaims) -> list[str]:
    project = "project a token of its own, with an audience for Carnet, as `carnet snippet` prints"
    if _LEGACY_KUBERNETES in token.claims:
        return [f"this is a service account's Secret, which never expires and names no pod: {project}"]
    binding = token.claims["kubernetes.io"]
    lasts = (claims.exp or 0) - (claims.iat or 0)
    if lasts > MAX_PLATFORM_TOKEN_LIFE and isinstance(binding, dict) and "warnafter" in binding:
        return [
            "Kubernetes stretches the pod's default token, and any other asked for 3607 s, to a year: "
            f"{project}, and another `expirationSeconds`"
        ]
    return []


def is_for_another_reader(audience: str, claims: RegisteredClaims) -> bool:
    """A platform's default audience: tokens with it get shown to others, who could replay them."""
    return (
        audience in AUDIENCES_OF_OTHERS
        or audience == claims.iss
        or audience.startswith("https://github.com/")
    )
