"""`carnet trust`: what a cloud must be told before it accepts Carnet's tokens."""

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Generic
from urllib.parse import urlsplit

import msgspec
import typer

from carnet.common.errors import Refusal
from carnet.identities.aws import AwsIdentity
from carnet.identities.azure import AzureIdentity
from carnet.identities.gcp import GcpIdentity
from carnet.policy.model import Policy
from carnet_agent.commands.failures import CommandError, Misuse
from carnet_authoring.policy_file import load_policy
from carnet_authoring.trust.aws import aws_trust, home_of
from carnet_authoring.trust.azure import azure_trust
from carnet_authoring.trust.cloudformation import cloudformation, size_warnings
from carnet_authoring.trust.gcp import gcp_trust, parts_of
from carnet_authoring.trust.targets import Choices, Cloud, Selection, Target, select
from carnet_authoring.trust.terraform import aws_terraform, azure_terraform, gcp_terraform
from carnet_cli.options import broker_url
from carnet_cli.output import warn

app = typer.Typer()
group = typer.Typer(no_args_is_help=True)
app.add_typer(group, name="trust")


class Format(StrEnum):
    CLOUDFORMATION = "cloudformation"
    TERRAFORM = "terraform"
    JSON = "json"


PolicyFile = Annotated[Path, typer.Option("--policy", help="The policy file.", show_default=False)]
Issuer = Annotated[str, typer.Option(envvar="CARNET_URL", help="The broker's URL.", show_default=False)]
Output = Annotated[Format, typer.Option("--format", help="CloudFormation is for AWS alone.")]
AsJson = Annotated[bool, typer.Option("--json", help="The same as --format json.")]
Values = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A value for ${NAME}. Repeat it for more values."),
]
Only = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="Just this account, project number or tenant.")
]


@group.callback()
def trust() -> None:
    """Write the trust that a cloud needs, from a policy. Needs no broker and no credentials.

    Example: carnet trust aws --policy policy.yaml --issuer https://id.fern.example
    """


@group.command()
def aws(
    policy: PolicyFile,
    issuer: Issuer,
    output: Output = Format.CLOUDFORMATION,
    providers: Annotated[
        bool, typer.Option(help="Leave the OIDC providers out if they exist already.")
    ] = True,
    values: Values = None,
    only: Only = None,
    as_json: AsJson = False,
) -> None:
    """An OIDC provider for each account, and each role with its trust policy and session length.

    Example: carnet trust aws --policy policy.yaml --issuer https://id.fern.example > trust.yaml
    """
    job = _job("aws", policy, issuer, AwsIdentity, values, only, lambda target: home_of(target.resource)[1])
    made = aws_trust(job.targets, job.issuer)
    if as_json or output is Format.JSON:
        job.write(made.warnings(), lambda _: _json(made))
    elif output is Format.TERRAFORM:
        job.write(made.warnings(), lambda notes: aws_terraform(made, notes, providers=providers))
    else:
        job.write(
            [*made.warnings(), *size_warnings(made)],
            lambda notes: cloudformation(made, notes, providers=providers),
        )


@group.command()
def gcp(
    policy: PolicyFile,
    issuer: Issuer,
    output: Output = Format.TERRAFORM,
    values: Values = None,
    only: Only = None,
    as_json: AsJson = False,
) -> None:
    """Workload identity pools and providers, and who may act as each service account.

    Example: carnet trust gcp --policy policy.yaml --issuer https://id.fern.example > trust.tf
    """
    as_json = _wants_json(output, as_json)
    job = _job(
        "gcp", policy, issuer, GcpIdentity, values, only, lambda target: parts_of(target.identity.provider)[0]
    )
    made = gcp_trust(job.targets, job.issuer)
    job.write(made.warnings(), lambda notes: _json(made) if as_json else gcp_terraform(made, notes))


@group.command()
def azure(
    policy: PolicyFile,
    issuer: Issuer,
    output: Output = Format.TERRAFORM,
    values: Values = None,
    only: Only = None,
    as_json: AsJson = False,
) -> None:
    """A federated credential for each subject, on each Microsoft Entra application.

    Example: carnet trust azure --policy policy.yaml --issuer https://id.fern.example > trust.tf
    """
    as_json = _wants_json(output, as_json)
    job = _job("azure", policy, issuer, AzureIdentity, values, only, lambda target: target.identity.tenant_id)
    made = azure_trust(job.targets, job.issuer)
    job.write(made.warnings(), lambda notes: _json(made) if as_json else azure_terraform(made, notes))


def chosen(policy: Policy, kind: type[Cloud], pairs: list[str] | None) -> Selection[Cloud]:
    """The identities of one kind, with the values of `--set` filled in."""
    try:
        return select(policy, kind, _choices(pairs))
    except Refusal as refusal:
        raise Misuse(f"--set: {refusal.message}") from None


@dataclass(frozen=True)
class _Job(Generic[Cloud]):
    cloud: str
    issuer: str
    targets: list[Target[Cloud]]
    doubts: list[str]

    def write(self, warnings: Iterable[str], text: Callable[[list[str]], str]) -> None:
        """Warnings also head the file, for the reviewer who did not run the command."""
        warnings = [*self.doubts, *warnings]
        for warning in warnings:
            warn(warning)
        if not self.targets:
            raise CommandError(f"there is no {self.cloud} identity to write trust for")
        heading = f"Written by `carnet trust {self.cloud}` for {self.issuer}. Do not edit: write it again."
        sys.stdout.write(text([heading, *(f"Warning: {warning}" for warning in warnings)]))


def _job(
    cloud: str,
    path: Path,
    issuer: str,
    kind: type[Cloud],
    pairs: list[str] | None,
    only: list[str] | None,
    home: Callable[[Target[Cloud]], str],
) -> _Job[Cloud]:
    issuer = broker_url("--issuer", issuer)
    policy = load_policy(path).policy
    selection = chosen(policy, kind, pairs)
    wanted = {name.lower() for name in only or []}  # a tenant's id is written in either case
    targets = [target for target in selection.targets if not wanted or home(target).lower() in wanted]
    if unknown := wanted - {home(target).lower() for target in targets}:
        raise Misuse(f"--only: the policy has no such identity in {', '.join(sorted(unknown))}")
    doubts = list(selection.omissions())
    if urlsplit(issuer).path or issuer != issuer.lower():
        doubts.append("a stack's issuer has no path or capital letter, and clouds compare it exactly")
    return _Job(cloud, issuer, targets, doubts)


def _choices(pairs: list[str] | None) -> Choices:
    choices: dict[str, list[str]] = {}
    for pair in dict.fromkeys(pairs or []):
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise Misuse(f"--set takes NAME=VALUE: {pair!r}")
        choices.setdefault(name, []).append(value)
    return choices


def _wants_json(output: Format, as_json: bool) -> bool:
    if output is Format.CLOUDFORMATION:
        raise Misuse("CloudFormation describes AWS alone: use --format terraform or json")
    return as_json or output is Format.JSON


def _json(made: object) -> str:
    return json.dumps(msgspec.to_builtins(made), indent=2) + "\n"
