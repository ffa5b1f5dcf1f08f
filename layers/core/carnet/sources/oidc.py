"""Tokens of any OpenID Connect issuer that has no type of its own."""

from typing import final

from carnet.common.conditions import Attributes, Glob
from carnet.common.problems import DataPath, Problems
from carnet.sources.base import TokenSource
from carnet.sources.claims import Claims, RegisteredClaims
from carnet.sources.facts import OWNER_IS_SUBJECT, HostedIssuer, Recognised, SourceFacts, Starter


@final
class OidcSource(TokenSource, tag="oidc"):
    """Any OIDC issuer. Only `sub` is built in, and the policy declares the other attributes."""

    facts = SourceFacts(
        attributes={},
        allocation_from=[("sub",)],
        run_ids=(),
        stable_attributes=(),
        owner_ids=OWNER_IS_SUBJECT,
        hosted_issuers=[
            HostedIssuer("https://accounts.google.com", misspellings=(), default_audience_prefixes=())
        ],
        guards=[],
        default_audiences={},
        always_contains={},
        how_to_set_audience="request the token with the audience {}",
        starter=Starter(match=[("sub",)], name_from=()),
    )

    def check_caller(self, attributes: Attributes) -> None:
        return None

    def default_id_is_single_run(self, allocation: str) -> bool:
        """The next run may have the same `sub`."""
        return False

    def check_settings(self, path: DataPath) -> Problems:
        yield from ()

    @classmethod
    def check_rule_value(cls, attribute: str, value: str | Glob) -> str | None:
        return None

    @classmethod
    def recognise(cls, claims: Claims, registered: RegisteredClaims) -> Recognised | None:
        return Recognised()
