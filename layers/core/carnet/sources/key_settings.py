"""A source's `keys` setting: where the public keys that verify its tokens come from."""

from typing import Annotated, Any

from carnet.common.schema import Strict, described


class DiscoveryKeys(Strict, tag="discovery"):
    """Fetched from the `jwks_uri` of the issuer's discovery document."""


class UrlKeys(Strict, tag="url"):
    """Fetched from one URL."""

    url: Annotated[str, described("The HTTPS URL of a JWKS or a SPIFFE bundle.")]


class InlineKeys(Strict, tag="inline"):
    """Written in the policy itself."""

    jwks: Annotated[str | dict[str, Any], described("A JWKS of public keys, as a mapping or as JSON text.")]


class PushedKeys(Strict, tag="pushed"):
    """Sent by an agent of the source's `reported_by`."""


KeySetting = DiscoveryKeys | UrlKeys | InlineKeys | PushedKeys
