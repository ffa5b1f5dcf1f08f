"""Identities: all that a cloud would refuse and that can be known before a request."""

import msgspec

from carnet.common import names
from carnet.common.durations import format_duration
from carnet.common.errors import quoted
from carnet.common.limits import HOUR, KIB, MAX_TTL, MINUTE
from carnet.common.problems import DataPath, Problem, warning
from carnet.common.templates import placeholders
from carnet.common.text_checks import NOT_FILLED, Problems, check_exact, check_syntax, syntax
from carnet.identities.aws import check_aws
from carnet.identities.template_checks import TemplateChecker
from carnet.issuing.claims import AWS_CLAIMS, OwnClaims
from carnet.policy.model import (
    AwsIdentity,
    AzureIdentity,
    GcpIdentity,
    Identity,
    JwtIdentity,
    X509Identity,
    listed,
)

RESERVED_CLAIMS = {*OwnClaims.__struct_fields__, "azp"}  # AWS reads `azp` in place of `aud`
MAX_CLAIMS = 8 * KIB  # of claims or tags as JSON, so that the token fits STS and our own introspection
MAX_DNS_NAMES = 100

_CLOUD_AUDIENCES = {
    "sts.amazonaws.com": "aws",
    "//iam.googleapis.com/": "gcp",
    AzureIdentity.audience: "azure",
}

_GOOGLE_ID = "(?!gcp-)[a-z0-9-]{4,32}"
_PROVIDER = syntax(
    f"projects/[0-9]{{1,30}}/locations/global/workloadIdentityPools/{_GOOGLE_ID}/providers/{_GOOGLE_ID}",
    "projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/ID, with the project's number "
    "(not its id), and a POOL and ID of 4 to 32 lower-case letters, digits and -, not starting gcp-",
)
_ACCOUNT_DOMAIN = syntax(r"[a-z0-9.-]{1,200}\.gserviceaccount\.com", "NAME@PROJECT.iam.gserviceaccount.com")
_GOOGLE_SCOPE = syntax(
    r"[!#-\[\]-~]+", "one scope for each item, such as https://www.googleapis.com/auth/pubsub"
)
_GUID = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_TENANT = syntax(rf"{_GUID}|[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+", "the directory's GUID or one of its domains")
_CLIENT = syntax(_GUID, "the GUID of the application or managed identity")
_ENTRA_SCOPE = syntax(r"[!-~]+/\.default", "one resource, followed by /.default")


def check_identity(
    path: DataPath, identity: Identity, callers: TemplateChecker, *, subject_length: int
) -> Problems:
    yield from _lifetime((*path, "ttl"), identity)
    judge, most = names.subject_limit(identity.type)
    if subject_length > most:
        message = f"the subject takes at least {subject_length} bytes, and {judge} allows {most}"
        yield Problem(path, f"{message}: shorten the name of the workload or of the identity")
    match identity:
        case JwtIdentity():
            yield from _jwt(path, identity, callers)
        case AwsIdentity():
            yield from _size((*path, "session_tags"), identity.session_tags)
            yield from check_aws(path, identity, callers)
        case GcpIdentity():
            yield from _gcp(path, identity, callers)
        case AzureIdentity():
            yield from check_syntax((*path, "tenant_id"), identity.tenant_id, _TENANT, "a tenant")
            yield from check_syntax((*path, "client_id"), identity.client_id, _CLIENT, "a client id")
            yield from check_syntax(
                (*path, "scope"), identity.scope, _ENTRA_SCOPE, "a scope that Entra takes"
            )
        case X509Identity():
            yield from _dns_names((*path, "dns_names"), identity.dns_names, callers)


def _lifetime(path: DataPath, identity: Identity) -> Problems:
    try:
        seconds = identity.seconds
    except ValueError:
        fix = "give a whole number and a unit, as in 90s, 15m or 1h"
        yield Problem(path, f"{quoted(identity.ttl)} is not a duration: {fix}")
        return
    judge, least, most = "Carnet", 1, MAX_TTL
    impersonates = isinstance(identity, GcpIdentity) and identity.service_account is not None
    if isinstance(identity, AwsIdentity):
        judge, least, most = "STS", 15 * MINUTE, 12 * HOUR if identity.sts_endpoint is None else MAX_TTL
    elif impersonates:
        judge, most = "for a service account Google", 12 * HOUR

    if not least <= seconds <= most:
        allowed = f"{format_duration(least)} to {most // HOUR}h"
        yield Problem(
            path, f"{identity.ttl} is out of range, since {judge} allows {allowed}: choose within that"
        )
    elif isinstance(identity, AwsIdentity) and seconds < 30 * MINUTE:
        message = "some AWS SDKs renew 15 minutes before expiry, and so would fetch again for most calls"
        yield warning(path, f"{message}: use 30m or more")
    elif impersonates and seconds > HOUR:
        constraint = "iam.allowServiceAccountCredentialLifetimeExtension"
        yield warning(path, f"Google refuses more than 1h by default: list the account in {constraint}")


def _size(path: DataPath, claims: object) -> Problems:
    if claims and (size := len(msgspec.json.encode(claims))) > MAX_CLAIMS:
        yield Problem(
            path, f"these take {size} bytes of the token, and the limit is {MAX_CLAIMS}: remove some"
        )


def _jwt(path: DataPath, identity: JwtIdentity, callers: TemplateChecker) -> Problems:
    yield from check_exact((*path, "audience"), identity.audience)
    for audience, cloud in _CLOUD_AUDIENCES.items():
        if identity.audience.removeprefix("https:").startswith(audience):
            message = "this token is for a cloud, but gets none of that cloud's checks and limits"
            yield warning((*path, "audience"), f"{message}: use `type: {cloud}`")
    yield from _size((*path, "claims"), identity.claims)
    for name, value in identity.claims.items():
        here = (*path, "claims", name)
        yield from check_exact(here, name)
        if name in RESERVED_CLAIMS or name.startswith(AWS_CLAIMS):
            yield Problem(here, f"the claim {quoted(name)} is reserved: choose another name")
        for template in listed(value):
            yield from callers.check(here, template, names.ANY_TEXT, names.ANY_TEXT, "a claim")


def _gcp(path: DataPath, identity: GcpIdentity, callers: TemplateChecker) -> Problems:
    _, prefixed, provider = identity.provider.partition("//iam.googleapis.com/")
    if prefixed:
        yield Problem((*path, "provider"), f"this is the provider's audience: write {quoted(provider)}")
    else:
        yield from check_syntax((*path, "provider"), identity.provider, _PROVIDER, "a provider")
    for at, scope in enumerate(identity.scopes):
        yield from check_syntax((*path, "scopes", at), scope, _GOOGLE_SCOPE, "a scope")
    if identity.service_account is not None:
        yield from _service_account((*path, "service_account"), identity.service_account, callers)


def _service_account(path: DataPath, account: str, callers: TemplateChecker) -> Problems:
    name, _, domain = account.partition("@")
    if "${" in domain:
        yield Problem(path, f"a caller may not choose the project, so {NOT_FILLED}")
    elif not _ACCOUNT_DOMAIN.allows(domain):
        yield Problem(path, f"{quoted(account)} is not a service account: use {_ACCOUNT_DOMAIN.hint}")
    # Google's own accounts, such as 123-compute, break the rule for those that users make.
    whole = names.GOOGLE_ACCOUNT_NAME if placeholders(name) else names.GOOGLE_ACCOUNT_PART
    yield from callers.check(path, name, names.GOOGLE_ACCOUNT_PART, whole, "a service account's name")
    yield from callers.check_unambiguous(path, name, names.GOOGLE_ACCOUNT_PART)


def _dns_names(path: DataPath, dns_names: list[str], callers: TemplateChecker) -> Problems:
    if len(dns_names) > MAX_DNS_NAMES:
        yield Problem(path, f"a certificate takes {MAX_DNS_NAMES} DNS names at most: remove some")
    for at, name in enumerate(dns_names):
        yield from callers.check((*path, at), name, names.DNS_LABEL, names.DNS_NAME, "a DNS name")
        yield from callers.check_unambiguous((*path, at), name, names.DNS_LABEL)
        if name.rpartition(".")[2].isdecimal():
            yield Problem(
                (*path, at), f"{quoted(name)} is an address, which no client seeks here: give a name"
            )
