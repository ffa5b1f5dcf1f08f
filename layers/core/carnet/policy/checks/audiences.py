"""Refuses another service's audience, because that service could replay to Carnet each token that it gets."""

import re
from collections.abc import Collection

from carnet.common.problems import DataPath, Problems
from carnet.common.text_checks import check_exact
from carnet.identities.registry import TOKEN_SERVICES
from carnet.sources.problems import foreign_audience
from carnet.sources.registry import TOKEN_SOURCE_TYPES

_SCHEME = re.compile(r"\A([a-z]+:)?//")


def _plain(audience: str) -> str:
    return _SCHEME.sub("", audience.lower()).rstrip("/")


_BY_AUDIENCE = {
    "vault": "Vault",
    "sigstore": "Sigstore",
    "pypi": "PyPI",
    "npm:registry.npmjs.org": "npm",
    **{
        _plain(one): name for kind in TOKEN_SOURCE_TYPES for one, name in kind.facts.default_audiences.items()
    },
}
_DEFAULT_PREFIXES = tuple(
    f"{_plain(prefix)}/"
    for kind in TOKEN_SOURCE_TYPES
    for hosted in kind.facts.hosted_issuers
    for prefix in hosted.default_audience_prefixes
)


def cloud_of(audience: str) -> str | None:
    """The type of identity whose cloud may take this audience."""
    plain = f"{_plain(audience)}/"
    return next((name for name, one in TOKEN_SERVICES.items() if re.match(one.spellings, plain)), None)


def other_service_of(audience: str, issuers: Collection[str]) -> str | None:
    """The service, other than Carnet, that tokens with this audience are made for."""
    plain = _plain(audience)
    if plain in _BY_AUDIENCE:
        return _BY_AUDIENCE[plain]
    if any(plain == _plain(issuer) for issuer in issuers):
        return "the platform's own API"
    if f"{plain}/".startswith(_DEFAULT_PREFIXES):
        return "any service that takes the platform's default audience"
    cloud = cloud_of(audience)
    return TOKEN_SERVICES[cloud].name if cloud else None


def check_audience(path: DataPath, audience: str, issuers: Collection[str]) -> Problems:
    yield from check_exact(path, audience)
    if service := other_service_of(audience, issuers):
        yield foreign_audience(path, service)
