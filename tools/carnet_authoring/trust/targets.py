"""The identities that a cloud has to trust, and the subject under which it will meet each."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Generic, TypeVar

from msgspec.structs import replace

from carnet.common import names
from carnet.common.templates import PLACEHOLDER, placeholders, render
from carnet.identities.aws import AwsIdentity
from carnet.identities.azure import AzureIdentity
from carnet.identities.gcp import GcpIdentity
from carnet.policy.model import Policy

Cloud = TypeVar("Cloud", AwsIdentity, GcpIdentity, AzureIdentity)

Choices = Mapping[str, Sequence[str]]  # for each name in a template, the values given by `--set`

NEAR_A_LIMIT = 0.8


@dataclass(frozen=True)
class Target(Generic[Cloud]):
    subject: str  # on AWS, with a `*` for each part of the workload's name that was left open
    identity: Cloud
    resource: str  # the role's ARN or the service account, filled in; empty if there is none

    @property
    def is_pattern(self) -> bool:
        return "*" in self.subject

    @property
    def full_name(self) -> str:
        return self.subject.split("/", 3)[3]


@dataclass(frozen=True)
class Declared(Generic[Cloud]):
    """An identity as the policy has it, with its templates still open."""

    trust_domain: str
    workload: str
    name: str
    identity: Cloud

    @property
    def subject(self) -> str:
        return names.spiffe_id(self.trust_domain, self.workload, self.name)

    @property
    def resource(self) -> str:
        return _resource(self.identity)

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(placeholders(self.workload + self.resource)))

    @property
    def needs(self) -> list[str]:
        """The variables that must have values. Only AWS can match a subject by a pattern."""
        return placeholders(self.resource) if isinstance(self.identity, AwsIdentity) else self.variables

    def fill(self, values: Mapping[str, str]) -> Target[Cloud]:
        """Refuses a value for the same reasons as a request would."""
        workload = "/".join(
            render(segment, values, "the workload's name", names.SEGMENT)
            if set(placeholders(segment)) <= set(values)
            else "*"
            for segment in self.workload.split("/")
        )
        subject = self.identity.subject(self.trust_domain, workload, self.name)
        if isinstance(self.identity, AwsIdentity):
            bare = replace(self.identity, session_tags={}, source_identity=None)
            return Target(subject, self.identity, _resource(bare.render(values)))
        return Target(subject, self.identity, _resource(self.identity.render(values)))

    def values_in(self, subject: str, resource: str) -> dict[str, str] | None:
        """The values that give this subject and, where it fits too, this resource."""
        in_subject = _unrender(self.subject, subject)
        return None if in_subject is None else (_unrender(self.resource, resource) or {}) | in_subject


@dataclass(frozen=True)
class Selection(Generic[Cloud]):
    targets: list[Target[Cloud]] = field(default_factory=list)
    waiting: list[Declared[Cloud]] = field(default_factory=list)  # left out for want of a value
    elsewhere: list[Declared[Cloud]] = field(default_factory=list)  # for a store with an STS of its own
    unused: set[str] = field(default_factory=set)  # names that were given values, and fill nothing

    def omissions(self) -> Iterator[str]:
        for declared in self.waiting:
            flags = " ".join(f"--set {name}=VALUE" for name in declared.needs)
            yield f"{declared.workload}/{declared.name} is left out, since it is a template: give {flags}"
        for declared in self.elsewhere:
            yield f"{declared.workload}/{declared.name} is left out: set up its trust at its sts_endpoint"
        for name in sorted(self.unused):
            yield f"--set {name} changes nothing: no subject, role or account for this cloud has ${{{name}}}"


def _declared_in(policy: Policy, kind: type[Cloud]) -> Iterator[Declared[Cloud]]:
    for workload, entry in policy.workloads.items():
        for name, identity in entry.identities.items():
            if isinstance(identity, kind):
                yield Declared(policy.trust_domain, workload, name, identity)


def select(policy: Policy, kind: type[Cloud], choices: Choices) -> Selection[Cloud]:
    """A template gets a target for each combination of the values chosen for its variables."""
    selection: Selection[Cloud] = Selection(unused=set(choices))
    for declared in _declared_in(policy, kind):
        if getattr(declared.identity, "sts_endpoint", None):
            selection.elsewhere.append(declared)
            continue
        chosen = [name for name in declared.variables if name in choices]
        selection.unused.difference_update(chosen)
        if not set(declared.needs) <= set(chosen):
            selection.waiting.append(declared)
            continue
        for values in product(*(choices[name] for name in chosen)):
            selection.targets.append(declared.fill(dict(zip(chosen, values, strict=True))))
    return selection


def words(text: str, *unshown: str) -> list[str]:
    """The makings of a name that is legal anywhere, and depends on nothing but the arguments.

    A name that changed would make CloudFormation or Terraform replace what it names.
    """
    mark = hashlib.sha256("\n".join([text, *unshown]).encode()).hexdigest()[:8]
    return [*re.findall("[A-Za-z0-9]+", text[-80:]), mark]


def limit_warning(what: str, used: int, most: int, unit: str, advice: str) -> list[str]:
    if used < most * NEAR_A_LIMIT:
        return []
    where = "over" if used > most else "close to"
    return [f"{what} has {used} {unit}, {where} the limit of {most}: {advice}"]


def _resource(identity: object) -> str:
    match identity:
        case AwsIdentity(role_arn=resource) | GcpIdentity(service_account=str(resource)):
            return resource
    return ""


def _unrender(template: str, text: str) -> dict[str, str] | None:
    parts = PLACEHOLDER.split(template)
    match = re.fullmatch("([^/]+)".join(map(re.escape, parts[::2])), text)
    return dict(zip(parts[1::2], match.groups(), strict=True)) if match else None
