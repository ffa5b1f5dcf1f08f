"""The file that `carnet trust` writes for each cloud, with its warnings."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from urllib.parse import urlsplit

import msgspec

from carnet.common.errors import Code, Refusal
from carnet.identities.aws import AwsIdentity
from carnet.identities.azure import AzureIdentity
from carnet.identities.gcp import GcpIdentity
from carnet_authoring.trust.aws import aws_trust, partition_and_account
from carnet_authoring.trust.azure import azure_trust
from carnet_authoring.trust.cloudformation import cloudformation, size_warnings
from carnet_authoring.trust.gcp import gcp_trust, provider_parts
from carnet_authoring.trust.targets import CloudIdentity, TrustSelection, TrustTarget
from carnet_authoring.trust.terraform import aws_terraform, azure_terraform, gcp_terraform


class TrustFormat(StrEnum):
    CLOUDFORMATION = "cloudformation"
    TERRAFORM = "terraform"
    JSON = "json"


@dataclass(frozen=True)
class TrustFile:
    cloud: str
    issuer: str
    is_empty: bool
    warnings: list[str]
    write: Callable[[list[str]], str]  # takes the comments for the top of the file

    def text(self) -> str:
        """The warnings are repeated at the top, for a reviewer who did not run the command."""
        heading = f"Written by `carnet trust {self.cloud}` for {self.issuer}. Do not edit: write it again."
        return self.write([heading, *(f"Warning: {warning}" for warning in self.warnings)])


def aws_file(
    selection: TrustSelection[AwsIdentity],
    issuer: str,
    only: Sequence[str],
    output: TrustFormat,
    *,
    providers: bool,
) -> TrustFile:
    """`only` limits it to some accounts. Without `providers`, the OIDC providers must exist already."""
    targets = _limited_to(only, selection.targets, lambda target: partition_and_account(target.resource)[1])
    trust = aws_trust(targets, issuer)
    warnings = [*_input_warnings(selection, issuer), *trust.warnings()]
    write = _json_writer(trust)
    if output is TrustFormat.TERRAFORM:
        write = partial(aws_terraform, trust, providers=providers)
    elif output is TrustFormat.CLOUDFORMATION:
        write = partial(cloudformation, trust, providers=providers)
        warnings += size_warnings(trust)
    return TrustFile("aws", issuer, not targets, warnings, write)


def gcp_file(
    selection: TrustSelection[GcpIdentity], issuer: str, only: Sequence[str], *, as_json: bool
) -> TrustFile:
    """`only` limits it to some project numbers."""
    targets = _limited_to(only, selection.targets, lambda target: provider_parts(target.identity.provider)[0])
    trust = gcp_trust(targets, issuer)
    warnings = [*_input_warnings(selection, issuer), *trust.warnings()]
    write = _json_writer(trust) if as_json else partial(gcp_terraform, trust)
    return TrustFile("gcp", issuer, not targets, warnings, write)


def azure_file(
    selection: TrustSelection[AzureIdentity], issuer: str, only: Sequence[str], *, as_json: bool
) -> TrustFile:
    """`only` limits it to some tenants."""
    targets = _limited_to(only, selection.targets, lambda target: target.identity.tenant_id)
    trust = azure_trust(targets, issuer)
    warnings = [*_input_warnings(selection, issuer), *trust.warnings()]
    write = _json_writer(trust) if as_json else partial(azure_terraform, trust)
    return TrustFile("azure", issuer, not targets, warnings, write)


def _limited_to(
    only: Sequence[str],
    targets: list[TrustTarget[CloudIdentity]],
    account_of: Callable[[TrustTarget[CloudIdentity]], str],
) -> list[TrustTarget[CloudIdentity]]:
    """Raises `Refusal` if an account in `only` has no target."""
    wanted = {name.lower() for name in only}  # a tenant id can be in upper or lower case
    kept = [target for target in targets if not wanted or account_of(target).lower() in wanted]
    if unknown := wanted - {account_of(target).lower() for target in kept}:
        raise Refusal(
            Code.INVALID_REQUEST, f"the policy has no such identity in {', '.join(sorted(unknown))}"
        )
    return kept


def _input_warnings(selection: TrustSelection[CloudIdentity], issuer: str) -> list[str]:
    warnings = list(selection.omissions())
    if urlsplit(issuer).path or issuer != issuer.lower():
        warnings.append("a stack's issuer has no path or capital letter, and clouds compare it exactly")
    return warnings


def _json_writer(trust: object) -> Callable[[list[str]], str]:
    return lambda comments: json.dumps(msgspec.to_builtins(trust), indent=2) + "\n"
