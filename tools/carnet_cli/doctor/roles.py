"""Checks each AWS account's OIDC provider, and each role's trust policy and session length."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, groupby
from typing import Any

import boto3

from carnet.common.durations import format_duration
from carnet.common.limits import HOUR
from carnet.common.templates import placeholders
from carnet.identities.aws import AWS_AUDIENCE, AwsIdentity
from carnet.runtime.aws import error_code
from carnet_agent.commands.failures import Misuse
from carnet_authoring.trust import iam
from carnet_authoring.trust.aws import (
    ASSUME,
    AUTHORIZED_BY_IDP,
    actions_needed,
    by_role,
    partition_and_account,
    provider_arn,
    provider_name,
)
from carnet_authoring.trust.targets import TrustSelection, TrustTarget
from carnet_cli.doctor.findings import AWS_CLIENT_CONFIG, AWS_ERRORS, Check, Finding

FIX_APPLY_TRUST = "apply the output of `carnet trust aws`"
PARALLEL_CALLS = 4  # IAM has a low rate limit

Targets = list[TrustTarget[AwsIdentity]]


class IamClients:
    """Makes an IAM client for each account, from the default credentials, a profile or `--via-role`."""

    def __init__(self, session: Any, profiles: Sequence[str], via_role: str | None) -> None:
        self._session, self._via_role = session, via_role
        self._by_account: dict[str, Any] = {}
        if unknown := set(profiles) - set(session.available_profiles):
            raise Misuse(f"--profile: there is no AWS profile named {', '.join(sorted(unknown))}")
        for one in (session, *(boto3.Session(profile_name=name) for name in profiles)):
            with suppress(*AWS_ERRORS):  # its account's checks are then reported as unchecked
                self._by_account[
                    one.client("sts", config=AWS_CLIENT_CONFIG).get_caller_identity()["Account"]
                ] = one

    def iam(self, partition: str, account: str) -> Any:
        if account in self._by_account:
            return self._by_account[account].client("iam", config=AWS_CLIENT_CONFIG)
        if not self._via_role:
            return None
        keys = self._session.client("sts", config=AWS_CLIENT_CONFIG).assume_role(
            RoleArn=f"arn:{partition}:iam::{account}:role/{self._via_role}", RoleSessionName="carnet-doctor"
        )["Credentials"]
        return self._session.client(
            "iam",
            aws_access_key_id=keys["AccessKeyId"],
            aws_secret_access_key=keys["SecretAccessKey"],
            aws_session_token=keys["SessionToken"],
            config=AWS_CLIENT_CONFIG,
        )


def check_aws(selection: TrustSelection[AwsIdentity], issuer: str, accounts: IamClients) -> Iterator[Finding]:
    for home, roles in groupby(
        by_role(selection.targets).items(), key=lambda role: partition_and_account(role[0])
    ):
        yield from _account(home, dict(roles), issuer, accounts)
    for declared in selection.missing_values:
        fix = "give " + " ".join(f"--set {name}=VALUE" for name in declared.required_variables)
        yield Check("aws role", declared.resource).unchecked("its name is a template", fix)


def _account(
    home: tuple[str, str], roles: dict[str, Targets], issuer: str, accounts: IamClients
) -> list[Finding]:
    provider = Check("aws provider", provider_arn(*home, issuer))
    try:
        client, obstacle = accounts.iam(*home), f"no credentials for account {home[1]}"
    except AWS_ERRORS as error:
        client, obstacle = None, f"--via-role could not be assumed in account {home[1]} ({error_code(error)})"
    if client is None:
        fix = "give --profile NAME for that account, or --via-role NAME of a role there that may read IAM"
        return [
            check.unchecked(obstacle, fix) for check in (provider, *(Check("aws role", arn) for arn in roles))
        ]

    def check_role(arn: str) -> list[Finding]:
        return Check("aws role", arn).using_aws("iam:GetRole", _role, roles[arn], issuer, client)

    with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
        of_roles = chain.from_iterable(pool.map(check_role, roles))
        return [*provider.using_aws("iam:GetOpenIDConnectProvider", _provider, client), *of_roles]


def _provider(check: Check, client: Any) -> Iterator[Finding]:
    try:
        audiences = client.get_open_id_connect_provider(OpenIDConnectProviderArn=check.subject)[
            "ClientIDList"
        ]
    except client.exceptions.NoSuchEntityException:
        message = "the account has no provider for Carnet's issuer"
        with suppress(*AWS_ERRORS):
            for other in client.list_open_id_connect_providers()["OpenIDConnectProviderList"]:
                if other["Arn"].lower().startswith(check.subject.lower()):
                    message += f"; {other['Arn']} is close, but an issuer must match letter for letter"
        yield check.failed(message, FIX_APPLY_TRUST)
        return
    if AWS_AUDIENCE in audiences:
        yield check.ok(f"it has the audience {AWS_AUDIENCE}")
    else:
        yield check.failed(f"its audiences are {audiences}, without {AWS_AUDIENCE}", FIX_APPLY_TRUST)


def _role(check: Check, targets: Targets, issuer: str, client: Any) -> Iterator[Finding]:
    try:
        role = client.get_role(RoleName=check.subject.rpartition("/")[2])["Role"]
    except client.exceptions.NoSuchEntityException:
        yield check.failed(f"there is no such role, and {targets[0].full_name} needs it", FIX_APPLY_TRUST)
        return
    if role["Arn"] != check.subject:
        yield check.failed(
            f"the role of that name is {role['Arn']}", "put that ARN, path and all, in role_arn"
        )
        return
    document, longest = role["AssumeRolePolicyDocument"], role.get("MaxSessionDuration", HOUR)
    problems = [finding for target in targets for finding in _trust_in(check, document, target, issuer)]
    for target in targets:
        if target.identity.ttl_seconds > longest:
            wanted = f"{target.full_name} has a ttl of {target.identity.ttl}"
            message = f"its maximum session length is {format_duration(longest)}, and {wanted}"
            problems.append(check.failed(message, f"shorten the ttl, or {FIX_APPLY_TRUST}"))
    if _admits_other_subjects(document, targets[0], issuer):
        message = "its trust policy admits subjects that the policy does not give this role"
        problems.append(check.failed(message, f"pin {provider_name(issuer)}:sub, or {FIX_APPLY_TRUST}"))
    names = ", ".join(dict.fromkeys(target.full_name for target in targets))
    yield from problems or [check.ok(f"it trusts {names}, for up to {format_duration(longest)}")]


def _trust_in(
    check: Check, document: Mapping[str, Any], target: TrustTarget[AwsIdentity], issuer: str
) -> Iterator[Finding]:
    identity = target.identity
    actions = actions_needed(tags=identity.session_tags, source_identity=identity.source_identity)
    obstacles = min(
        (
            {
                one
                for action in actions
                for one in iam.obstacles(document, action, _request(target, subject, issuer))
            }
            for subject in _subjects_to_try(document, target)
        ),
        key=len,
    )
    if certain := sorted(obstacle.reason for obstacle in obstacles if obstacle.certain):
        yield check.failed(
            f"its trust policy does not admit {target.full_name}: {'; '.join(certain)}", FIX_APPLY_TRUST
        )
    elif obstacles:
        fix = f"try it: --token-file FILE --identity {target.full_name}"
        yield check.unchecked("; ".join(sorted(obstacle.reason for obstacle in obstacles)), fix)


def _subjects_to_try(document: Mapping[str, Any], target: TrustTarget[AwsIdentity]) -> list[str]:
    """A template's trust may have been generated with `--set`, so try each matching subject in it too."""
    named = [
        text
        for statement in iam.statements(document)
        for _, _, texts in iam.conditions(statement)
        for text in texts
        if iam.like(target.subject, text)
    ]
    return [subject.replace("*", "any") for subject in dict.fromkeys([target.subject, *named])]


def _admits_other_subjects(
    document: Mapping[str, Any], target: TrustTarget[AwsIdentity], issuer: str
) -> bool:
    """Tries subjects similar to the target's, with a token that does not name the role."""
    workload, _, name = target.subject.replace("*", "any").rpartition("/")
    for other in (f"{workload}/a.stranger", f"{workload}/a.stranger/{name}"):
        request = _request(target, other, issuer)
        unnamed = iam.IamRequest(request.provider_arn, {**request.context, AUTHORIZED_BY_IDP: []})
        if not iam.obstacles(document, ASSUME, unnamed):
            return True
    return False


def _request(target: TrustTarget[AwsIdentity], subject: str, issuer: str) -> iam.IamRequest:
    """The request that STS will evaluate, without the values that depend on the caller."""
    identity, name = target.identity, provider_name(issuer)
    context = {
        f"{name}:aud": [AWS_AUDIENCE],
        f"{name}:sub": [subject],
        AUTHORIZED_BY_IDP: ["true"],
        "sts:SourceIdentity": [identity.source_identity] if identity.source_identity else [],
        "aws:TagKeys": list(identity.session_tags),
        **{f"aws:RequestTag/{key}": [value] for key, value in identity.session_tags.items()},
    }
    known = {key: values for key, values in context.items() if not any(map(placeholders, values))}
    return iam.IamRequest(provider_arn(*partition_and_account(target.resource), issuer), known)
