"""Refuses another service's audience, because that service could replay to Carnet each token that it gets."""

from collections.abc import Collection

from carnet.common.problems import DataPath, Problems
from carnet.common.text_checks import check_exact
from carnet.identities.registry import TOKEN_SERVICES
from carnet.sources.problems import foreign_audience
from carnet.sources.registry import TOKEN_SOURCE_TYPES


def _plain(audience: str) -> str:
    return audience.lower().removeprefix("https:").strip("/")


_BY_AUDIENCE = {
    "vault": "Vault",
    "sigstore": "Sigstore",
    "pypi": "PyPI",
    "npm:registry.npmjs.org": "npm",
    **{
        _plain(one): name for kind in TOKEN_SOURCE_TYPES for one, name in kind.facts.default_audiences.items()
    },
}
_BY_PREFIX = {
    **{_plain(service.audience): service.name for service in TOKEN_SERVICES.values()},
    **{
        _plain(prefix): "any service that takes the platform's default audience"
        for kind in TOKEN_SOURCE_TYPES
        for hosted in kind.facts.hosted_issuers
        for prefix in hosted.default_audience_prefixes
    },
}


def other_service_of(audience: str, issuers: Collection[str]) -> str | None:
    """The service, other than Carnet, that tokens with this audience are made for."""
    plain = _plain(audience)
    if plain in _BY_AUDIENCE:
        return _BY_AUDIENCE[plain]
    if any(plain == _plain(issuer) for issuer in issuers):
        return "the platform's own API"
    return next(
        (
            name
            for prefix, name in _BY_PREFIX.items()
            if plain == prefix or plain.startswith((f"{prefix}/", f"{prefix}."))
        ),
        None,
    )


def check_audience(path: DataPath, audience: str, issuers: Collection[str]) -> Problems:
    yield from check_exact(path, audience)
    if service := other_service_of(audience, issuers):
        yield foreign_audience(path, service)
