"""What a stop or a block cannot take back: the identities it covers, and how long their credentials last."""

from collections.abc import Iterator
from contextlib import suppress

from carnet.common.errors import Refusal
from carnet.common.limits import DAY, HOUR, MAX_TTL, MINUTE
from carnet.common.templates import placeholders, render
from carnet.issuing.claims import jwt_life
from carnet.policy.index import PolicyIndex
from carnet.policy.matching import value_matches
from carnet.policy.model import (
    Attributes,
    AwsIdentity,
    AwsSource,
    AzureIdentity,
    GcpIdentity,
    GitHubSource,
    GitLabSource,
    Identity,
    JwtAttestor,
    KubernetesSource,
    NomadSource,
    Policy,
    SchedulerSource,
    Where,
)
from carnet.revocation.blocks import Block

AWS_SKEW = 5 * MINUTE
LONGEST_LIFE = 2 * MAX_TTL + AWS_SKEW

# What every token of one allocation agrees on. Its tasks can differ in the rest, and so be other workloads.
_STEADY: dict[type, set[str]] = {
    NomadSource: {"namespace", "job"},
    KubernetesSource: {"namespace", "service_account"},
    GitHubSource: {"repository_id", "repository_owner_id"},
    GitLabSource: {"project_id", "namespace_id"},
    AwsSource: {"account"},
}


def longest_life(identity: Identity) -> int:
    """A JWT for a cloud can be exchanged in its last second, for a credential with a life of its own."""
    match identity:
        case AwsIdentity(session_policy=None):
            return jwt_life(identity) + AWS_SKEW + identity.seconds
        case GcpIdentity(service_account=str(), scopes=[]):
            return identity.seconds + HOUR
        case AzureIdentity():
            return identity.seconds + DAY
    return identity.seconds


def covered(index: PolicyIndex, block: Block, seen: Attributes) -> Iterator[tuple[Identity, Attributes]]:
    """Each identity that `block` may cover, with what is known of the values in its templates.

    `seen` is what the table knows of a blocked allocation.
    """
    workloads = index.policy.workloads
    if block.kind in ("workload", "identity"):
        name, _, only = block.name.rpartition("/") if block.kind == "identity" else (block.name, "", "")
        if written := index.written_as(name):
            filled = zip(written.split("/"), name.split("/"), strict=True)
            values: Attributes = {key: value for segment, value in filled for key in placeholders(segment)}
            identities = workloads[written].identities
            yield from ((identities[each], values) for each in identities if only in ("", each))
    elif block.kind == "token":
        yield from (
            (identity, {}) for workload in workloads.values() for identity in workload.identities.values()
        )
    elif source := index.policy.sources.get(block.name):
        steady = {name: seen[name] for name in _STEADY.get(type(source), set()) & seen.keys()}
        for entry in index.entries(block.name):
            if _may_match(entry.rule.where, steady):
                yield from ((identity, steady) for identity in workloads[entry.workload].identities.values())
        if _may_be_an_agent(index.policy, block.name, steady):
            for name, other in index.policy.sources.items():
                if isinstance(other, SchedulerSource):
                    yield from covered(index, Block("source", name), {})


def _may_be_an_agent(policy: Policy, source: str, known: Attributes) -> bool:
    """An agent is cut off with the token that it attested with, and may hold any scheduler's allocations."""
    reporters = {each.reported_by for each in policy.sources.values()}
    return any(
        isinstance(attestor, JwtAttestor) and attestor.source == source and _may_match(attestor.where, known)
        for name, attestor in policy.attestors.items()
        if name not in reporters
    )


def _may_match(where: Where, known: Attributes) -> bool:
    return all(value_matches(where[name], known[name]) for name in known.keys() & where.keys())


def role_of(identity: AwsIdentity, values: Attributes) -> str:
    with suppress(Refusal):  # a value that is not known stays a placeholder
        return render(identity.role_arn, values, "the role")
    return identity.role_arn
