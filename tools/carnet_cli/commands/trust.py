"""`carnet trust`: the configuration that makes a cloud accept Carnet's tokens."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from carnet.identities.aws import AwsIdentity
from carnet.identities.azure import AzureIdentity
from carnet.identities.gcp import GcpIdentity
from carnet_agent.commands.failures import CommandError, Misuse
from carnet_authoring.policy_file import load_policy
from carnet_authoring.trust.generate import TrustFile, TrustFormat, aws_file, azure_file, gcp_file
from carnet_authoring.trust.targets import CannotTrust
from carnet_cli.options import broker_url, refusal_is_misuse
from carnet_cli.output import warn
from carnet_cli.template_values import TemplateValues, select_identities

app = typer.Typer()
group = typer.Typer(no_args_is_help=True)
app.add_typer(group, name="trust")


PolicyPath = Annotated[Path, typer.Option("--policy", help="The policy file.", show_default=False)]
Issuer = Annotated[str, typer.Option(envvar="CARNET_URL", help="The broker's URL.", show_default=False)]
Output = Annotated[
    TrustFormat, typer.Option("--format", help="The output format. cloudformation is for AWS only.")
]
AsJson = Annotated[bool, typer.Option("--json", help="The same as --format json.")]
Only = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ID", help="Only this AWS account, Google project number or Entra tenant. Repeatable."
    ),
]


@group.callback()
def trust() -> None:
    """Print the settings that make a cloud trust Carnet. Needs no broker or credentials.

    Example: carnet trust aws --policy policy.yaml --issuer https://id.fern.example
    """


@group.command()
def aws(
    policy: PolicyPath,
    issuer: Issuer,
    output: Output = TrustFormat.CLOUDFORMATION,
    providers: Annotated[
        bool, typer.Option(help="Include the OIDC providers. Use --no-providers if they exist already.")
    ] = True,
    values: TemplateValues = None,
    only: Only = None,
    as_json: AsJson = False,
) -> None:
    """Print an OIDC provider for each account, and each role with its trust policy and session length.

    Example: carnet trust aws --policy policy.yaml --issuer https://id.fern.example > trust.yaml
    """
    issuer = broker_url("--issuer", issuer)
    selection = select_identities(load_policy(policy).policy, AwsIdentity, values)
    with _generating():
        file = aws_file(
            selection, issuer, only or [], TrustFormat.JSON if as_json else output, providers=providers
        )
    _print(file)


@group.command()
def gcp(
    policy: PolicyPath,
    issuer: Issuer,
    output: Output = TrustFormat.TERRAFORM,
    values: TemplateValues = None,
    only: Only = None,
    as_json: AsJson = False,
) -> None:
    """Print the workload identity pools and providers, and who may impersonate each service account.

    Example: carnet trust gcp --policy policy.yaml --issuer https://id.fern.example > trust.tf
    """
    as_json = _wants_json(output, as_json)
    issuer = broker_url("--issuer", issuer)
    selection = select_identities(load_policy(policy).policy, GcpIdentity, values)
    with _generating():
        file = gcp_file(selection, issuer, only or [], as_json=as_json)
    _print(file)


@group.command()
def azure(
    policy: PolicyPath,
    issuer: Issuer,
    output: Output = TrustFormat.TERRAFORM,
    values: TemplateValues = None,
    only: Only = None,
    as_json: AsJson = False,
) -> None:
    """Print the federated credentials of each Microsoft Entra application, one for each subject.

    Example: carnet trust azure --policy policy.yaml --issuer https://id.fern.example > trust.tf
    """
    as_json = _wants_json(output, as_json)
    issuer = broker_url("--issuer", issuer)
    selection = select_identities(load_policy(policy).policy, AzureIdentity, values)
    with _generating():
        file = azure_file(selection, issuer, only or [], as_json=as_json)
    _print(file)


@contextmanager
def _generating() -> Iterator[None]:
    try:
        with refusal_is_misuse("--only: "):
            yield
    except CannotTrust as error:
        raise CommandError(str(error)) from None


def _wants_json(output: TrustFormat, as_json: bool) -> bool:
    if output is TrustFormat.CLOUDFORMATION:
        raise Misuse("CloudFormation describes AWS alone: use --format terraform or json")
    return as_json or output is TrustFormat.JSON


def _print(file: TrustFile) -> None:
    for warning in file.warnings:
        warn(warning)
    if file.is_empty:
        raise CommandError(f"there is no {file.cloud} identity to write trust for")
    sys.stdout.write(file.text())
