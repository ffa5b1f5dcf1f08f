"""Each cloud's trust as Terraform or OpenTofu."""

import re
from collections.abc import Iterator, Mapping, Sequence

from carnet_authoring.trust.aws import Account, AwsTrust, Json, Role
from carnet_authoring.trust.azure import AzureTrust
from carnet_authoring.trust.gcp import GcpTrust, Provider, ServiceAccount, parts_of
from carnet_authoring.trust.hcl import Block, Expression, JsonEncoded, document, label

# The first release of each that has every argument used here.
_VERSIONS = {"aws": ">= 5.81", "google": ">= 5.0", "azuread": ">= 3.0"}


def aws_terraform(
    trust: AwsTrust,
    notes: Sequence[str] = (),
    permissions: Mapping[str, Json] = {},
    *,
    providers: bool = True,
) -> str:
    """`permissions` holds inline policies, by role ARN. Without `providers`, those must exist already."""
    blocks = [_requires("aws")]
    for account in trust.accounts:
        through = None
        if len(trust.accounts) > 1:
            blocks += _aws_access(account.account)
            through = Expression(f"aws.account_{account.account}")
        oidc = [_oidc_provider(account, through)] if providers else []
        blocks += oidc
        for role in account.roles:
            blocks += _role(role, account.account, permissions.get(role.arn), through, after=oidc)
    return document(notes, blocks)


def gcp_terraform(
    trust: GcpTrust,
    notes: Sequence[str] = (),
    made: Mapping[str, Sequence[Block]] = {},
    *,
    providers: bool = True,
) -> str:
    """`made` holds, by a service account's email, the block that creates it and any that go with it."""
    pools = {parts_of(provider.name)[:2]: _pool(provider) for provider in trust.providers if providers}
    blocks = [_requires("google"), *pools.values()]
    blocks += [_pool_provider(one, pools[parts_of(one.name)[:2]]) for one in trust.providers if providers]
    for account in trust.service_accounts:
        own = made.get(account.email, [])
        blocks += [*own, *(_member(account, member, pools, own[:1]) for member in account.members)]
    principals = {name: member for one in trust.providers for name, member in one.principals.items()}
    described = "The principal of each identity, to grant resources to"
    return document(
        notes, [*blocks, Block("output", "carnet_principals", description=described, value=principals)]
    )


def azure_terraform(trust: AzureTrust, notes: Sequence[str] = ()) -> str:
    return document(notes, [_requires("azuread"), *_azure_blocks(trust)])


def _requires(provider: str) -> Block:
    wanted = {provider: {"source": f"hashicorp/{provider}", "version": _VERSIONS[provider]}}
    return Block("terraform", required_providers=Block("required_providers", **wanted))


def _addresses(blocks: Sequence[Block]) -> list[Expression] | None:
    return [block.address for block in blocks] or None


def _aws_access(account: str) -> Iterator[Block]:
    described = f"The AWS profile that may change IAM in account {account}"
    yield Block("variable", f"profile_{account}", description=described, type=Expression("string"))
    profile = Expression(f"var.profile_{account}")
    yield Block("provider", "aws", alias=f"account_{account}", profile=profile, allowed_account_ids=[account])


def _oidc_provider(account: Account, through: Expression | None) -> Block:
    return Block(
        "resource",
        "aws_iam_openid_connect_provider",
        f"carnet_{account.account}",
        provider=through,
        url=account.provider.url,
        client_id_list=account.provider.audiences,
    )


def _role(
    role: Role, account: str, permissions: object, through: Expression | None, after: Sequence[Block]
) -> Iterator[Block]:
    name = label(role.role_name, account)
    block = Block(
        "resource",
        "aws_iam_role",
        name,
        provider=through,
        name=role.role_name,
        path=role.path,
        max_session_duration=role.max_session_duration,
        assume_role_policy=JsonEncoded(role.assume_role_policy_document),
        depends_on=_addresses(after),
    )
    yield block
    if permissions:
        yield Block(
            "resource",
            "aws_iam_role_policy",
            name,
            provider=through,
            name=role.role_name,
            role=block.attribute("id"),
            policy=JsonEncoded(permissions),
        )


def _pool(provider: Provider) -> Block:
    project, pool, _ = parts_of(provider.name)
    name = label(pool, project)
    return Block(
        "resource", "google_iam_workload_identity_pool", name, project=project, workload_identity_pool_id=pool
    )


def _pool_provider(provider: Provider, in_pool: Block) -> Block:
    project, pool, own = parts_of(provider.name)
    oidc = provider.oidc
    return Block(
        "resource",
        "google_iam_workload_identity_pool_provider",
        label(own, pool, project),
        project=project,
        workload_identity_pool_id=in_pool.attribute("workload_identity_pool_id"),
        workload_identity_pool_provider_id=own,
        attribute_condition=provider.attribute_condition,
        attribute_mapping=provider.attribute_mapping,
        oidc=Block("oidc", issuer_uri=oidc.issuer_uri, allowed_audiences=oidc.allowed_audiences),
    )


def _member(
    account: ServiceAccount, member: str, pools: Mapping[tuple[str, str], Block], after: Sequence[Block]
) -> Block:
    pool_name, _, subject = member.partition("/subject/spiffe://")
    project, pool = pool_name.split("/")[4::4]
    in_project = re.search(r"@([^.]+)\.iam\.gserviceaccount\.com\Z", account.email)
    return Block(
        "resource",
        "google_service_account_iam_member",
        label(subject.partition("/")[2], account.email, pool_name),
        service_account_id=f"projects/{in_project[1] if in_project else '-'}/serviceAccounts/{account.email}",
        role=account.role,
        member=member,
        depends_on=_addresses([pools[project, pool], *after] if pools else after),
    )


def _azure_blocks(trust: AzureTrust) -> Iterator[Block]:
    for tenant in dict.fromkeys(application.tenant_id for application in trust.applications):
        yield Block("provider", "azuread", alias=label(f"tenant {tenant}"), tenant_id=tenant)
    for application in trust.applications:
        through = Expression(f"azuread.{label(f'tenant {application.tenant_id}')}")
        found = Block(
            "data",
            "azuread_application",
            label(f"app {application.client_id}", application.tenant_id),
            provider=through,
            client_id=application.client_id,
        )
        yield found
        for credential in application.federated_identity_credentials:
            yield Block(
                "resource",
                "azuread_application_federated_identity_credential",
                label(credential.subject.split("/", 3)[3], application.tenant_id, application.client_id),
                provider=through,
                application_id=found.attribute("id"),
                display_name=credential.name,
                issuer=credential.issuer,
                subject=credential.subject,
                audiences=credential.audiences,
            )
