"""AWS's side: each account's OIDC provider, and each role's trust and session length, against the policy."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, groupby
from typing import Any

import boto3

from carnet.common.durations import format_duration
from carnet.common.limits import HOUR
from carnet.common.templates import placeholders
from carnet.identities.aws import AwsIdentity
from carnet.runtime.aws import error_code
from carnet_agent.commands.failures import Misuse
from carnet_authoring.trust import iam
from carnet_authoring.trust.aws import (
    ASSUME,
    AUDIENCE,
    AUTHORIZED_BY_IDP,
    actions_needed,
    by_role,
    home_of,
    provider_arn,
    provider_name,
)
from carnet_authoring.trust.targets import Selection, Target
from carnet_cli.doctor.findings import AWS_ERRORS, PATIENCE, Check, Finding

APPLY = "apply the output of `carnet trust aws`"
PARALLEL_CALLS = 4  # IAM throttles early

Users = list[Target[AwsIdentity]]


class Accounts:
    """A way in to each account's IAM: the usual credentials, a profile, or a role assumed from the first."""

    def __init__(self, session: Any, profiles: Sequence[str], via_role: str | None) -> None:
        self._session, self._via_role = session, via_role
        self._by_account: dict[str, Any] = {}
        if unknown := set(profiles) - set(session.available_profiles):
            raise Misuse(f"--profile: there is no AWS profile named {', '.join(sorted(unknown))}")
        for one in (session, *(boto3.Session(profile_name=name) for name in profiles)):
            with suppress(*AWS_ERRORS):  # its account's checks are then reported as unchecked
                self._by_account[one.client("sts", config=PATIENCE).get_caller_identity()["Account"]] = one

    def iam(self, partition: str, account: str) -> Any:
        if account in self._by_account:
            return self._by_account[account].client("iam", config=PATIENCE)
        if not self._via_role:
            return None
        keys = self._session.client("sts", config=PATIENCE).assume_role(
            RoleArn=f"arn:{partition}:iam::{account}:role/{self._via_role}", RoleSessionName="carnet-doctor"
        )["Credentials"]
        return self._session.client(
            "iam",
            aws_access_key_id=keys["AccessKeyId"],
            aws_secret_access_key=keys["SecretAccessKey"],
            aws_session_token=keys["SessionToken"],
            config=PATIENCE,
        )


def check_aws(selection: Selection[AwsIdentity], issuer: str, accounts: Accounts) -> Iterator[Finding]:
    for home, roles in groupby(by_role(selection.targets).items(), key=lambda role: home_of(role[0])):
        yield from _account(home, dict(roles), issuer, accounts)
    for declared in selection.waiting:
        fix = "give " + " ".join(f"--set {name}=VALUE" for name in declared.needs)
        yield Check("aws role", declared.resource).unchecked("its name is a template", fix)


def _account(
    home: tuple[str, str], roles: dict[str, Users], issuer: str, accounts: Accounts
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
        return Check("aws role", arn).through_aws("iam:GetRole", _role, roles[arn], issuer, client)

    with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
        of_roles = chain.from_iterable(pool.map(check_role, roles))
        return [*provider.through_aws("iam:GetOpenIDConnectProvider", _provider, client), *of_roles]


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
        yield check.failed(message, APPLY)
        return
    if AUDIENCE in audiences:
        yield check.ok(f"it has the audience {AUDIENCE}")
    else:
        yield check.failed(f"its audiences are {audiences}, without {AUDIENCE}", APPLY)


def _role(check: Check, users: Users, issuer: str, client: Any) -> Iterator[Finding]:
    try:
        role = client.get_role(RoleName=check.subject.rpartition("/")[2])["Role"]
    except client.exceptions.NoSuchEntityException:
        yield check.failed(f"there is no such role, and {users[0].full_name} needs it", APPLY)
        return
    if role["Arn"] != check.subject:
        yield check.failed(
            f"the role of that name is {role['Arn']}", "put that ARN, path and all, in role_arn"
        )
        return
    document, longest = role["AssumeRolePolicyDocument"], role.get("MaxSessionDuration", HOUR)
    problems = [finding for user in users for finding in _trust_in(check, document, user, issuer)]
    for user in users:
        if user.identity.ttl_seconds > longest:
            wanted = f"{user.full_name} has a ttl of {user.identity.ttl}"
            message = f"its maximum session length is {format_duration(longest)}, and {wanted}"
            problems.append(check.failed(message, f"shorten the ttl, or {APPLY}"))
    if _admits_strangers(document, users[0], issuer):
        message = "its trust policy admits subjects that the policy does not give this role"
        problems.append(check.failed(message, f"pin {provider_name(issuer)}:sub, or {APPLY}"))
    names = ", ".join(dict.fromkeys(user.full_name for user in users))
    yield from problems or [check.ok(f"it trusts {names}, for up to {format_duration(longest)}")]


def _trust_in(
    check: Check, document: Mapping[str, Any], user: Target[AwsIdentity], issuer: str
) -> Iterator[Finding]:
    identity = user.identity
    actions = actions_needed(tags=identity.session_tags, source_identity=identity.source_identity)
    obstacles = min(
        (
            {
                one
                for action in actions
                for one in iam.obstacles(document, action, _request(user, subject, issuer))
            }
            for subject in _subjects_to_try(document, user)
        ),
        key=len,
    )
    if certain := sorted(obstacle.reason for obstacle in obstacles if obstacle.certain):
        yield check.failed(f"its trust policy does not admit {user.full_name}: {'; '.join(certain)}", APPLY)
    elif obstacles:
        fix = f"try it: --token-file FILE --identity {user.full_name}"
        yield check.unchecked("; ".join(sorted(obstacle.reason for obstacle in obstacles)), fix)


def _subjects_to_try(document: Mapping[str, Any], user: Target[AwsIdentity]) -> list[str]:
    """Trust for a template may have been written with `--set`, so any subject that it names will do."""
    named = [
        text
        for statement in iam.statements(document)
        for _, _, texts in iam.conditions(statement)
        for text in texts
        if iam.like(user.subject, text)
    ]
    return [subject.replace("*", "any") for subject in dict.fromkeys([user.subject, *named])]


def _admits_strangers(document: Mapping[str, Any], user: Target[AwsIdentity], issuer: str) -> bool:
    """Tries subjects near the user's, with a token that does not name the role."""
    workload, _, name = user.subject.replace("*", "any").rpartition("/")
    for stranger in (f"{workload}/a.stranger", f"{workload}/a.stranger/{name}"):
        request = _request(user, stranger, issuer)
        unnamed = iam.Request(request.provider_arn, {**request.context, AUTHORIZED_BY_IDP: []})
        if not iam.obstacles(document, ASSUME, unnamed):
            return True
    return False


def _request(user: Target[AwsIdentity], subject: str, issuer: str) -> iam.Request:
    """What a request will hold, leaving out the values that depend on its caller."""
    identity, name = user.identity, provider_name(issuer)
    context = {
        f"{name}:aud": [AUDIENCE],
        f"{name}:sub": [subject],
        AUTHORIZED_BY_IDP: ["true"],
        "sts:SourceIdentity": [identity.source_identity] if identity.source_identity else [],
        "aws:TagKeys": list(identity.session_tags),
        **{f"aws:RequestTag/{key}": [value] for key, value in identity.session_tags.items()},
    }
    known = {key: values for key, values in context.items() if not any(map(placeholders, values))}
    return iam.Request(provider_arn(*home_of(user.resource), issuer), known)
