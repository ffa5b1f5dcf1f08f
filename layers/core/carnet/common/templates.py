"""`${name}` in a policy, filled from a caller. A value fits where it goes, or the request is refused."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from carnet.common import names
from carnet.common.errors import Code, Refusal, quoted
from carnet.common.names import Syntax
from carnet.policy.model import AwsIdentity, GcpIdentity, Identity, JwtIdentity, X509Identity

Values = Mapping[str, str | list[str]]

PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}")


def placeholders(template: str) -> list[str]:
    return PLACEHOLDER.findall(template)


def render(template: str, values: Values, place: str, each: Syntax = names.ANY_TEXT) -> str:
    def fill(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        value = values.get(name)
        if isinstance(value, str) and each.allows(value):
            return value
        if value is None:
            problem = "is missing"
        elif isinstance(value, list):
            problem = "is a list, where one value is needed"
        else:
            problem = f"is {quoted(value)}, but must be {each.hint}"
        raise Refusal(Code.INVALID_ATTRIBUTE, f"{place} needs the attribute {name}, which {problem}")

    return PLACEHOLDER.sub(fill, template)


def render_workload(template: str, values: Values) -> str:
    workload = render(template, values, "the workload's name", names.SEGMENT)
    if workload.partition("/")[0] == names.RESERVED_ROOT:
        raise Refusal(
            Code.INVALID_ATTRIBUTE, "the workload's name would lie under /spire, which is for agents"
        )
    return workload


def render_subject(trust_domain: str, workload: str, name: str, identity: Identity) -> str:
    subject = names.spiffe_id(trust_domain, workload, name)
    judge, most = names.subject_limit(identity.type)
    if len(subject) > most:
        raise Refusal(
            Code.INVALID_ATTRIBUTE, f"the subject is {len(subject)} bytes, and {judge} allows {most}"
        )
    return subject


def render_identity(identity: Identity, values: Values) -> Identity:
    match identity:
        case JwtIdentity(claims=claims) if claims:
            return replace(identity, claims={key: _claim(key, claims[key], values) for key in claims})
        case AwsIdentity():
            return _aws(identity, values)
        case GcpIdentity(service_account=str(account)) if placeholders(account):
            name, _, domain = account.partition("@")
            name = _whole(
                name, values, "the service account", names.GOOGLE_ACCOUNT_PART, names.GOOGLE_ACCOUNT_NAME
            )
            return replace(identity, service_account=f"{name}@{domain}")
        case X509Identity(dns_names=dns_names):
            rendered = [
                _whole(name, values, "a DNS name", names.DNS_LABEL, names.DNS_NAME) for name in dns_names
            ]
            return replace(identity, dns_names=rendered)
    return identity


def _claim(key: str, value: str | list[str], values: Values) -> str | list[str]:
    if isinstance(value, str):
        return render(value, values, f"the claim {key}")
    return [render(member, values, f"the claim {key}") for member in value]


def _aws(identity: AwsIdentity, values: Values) -> AwsIdentity:
    path, slash, role = identity.role_arn.rpartition("/")
    if placeholders(role):
        role = _whole(role, values, "the role's name", names.ROLE_NAME, names.ROLE_NAME)
    tags = {
        key: _whole(value, values, f"the session tag {key}", names.TAG_VALUE, names.TAG_VALUE)
        for key, value in identity.session_tags.items()
    }
    source_identity = identity.source_identity and _whole(
        identity.source_identity, values, "the source identity", names.ANY_TEXT, names.SOURCE_IDENTITY
    )
    return replace(identity, role_arn=path + slash + role, session_tags=tags, source_identity=source_identity)


def _whole(template: str, values: Values, place: str, each: Syntax, whole: Syntax) -> str:
    text = render(template, values, place, each)
    if not whole.allows(text):
        raise Refusal(Code.INVALID_ATTRIBUTE, f"{place} would be {quoted(text)}, but must be {whole.hint}")
    return text
