"""What a stop or a block cannot take back: the credentials already issued for what it covers."""

from collections.abc import Iterator
from contextlib import suppress

from carnet.common.conditions import Attributes, Where, value_matches
from carnet.common.errors import Refusal
from carnet.common.templates import placeholders, render
from carnet.identities.base import BaseIdentity
from carnet.policy.index import PolicyIndex
from carnet.policy.model import JwtAttestor, Policy
from carnet.revocation.blocks import Block

# An identity, and what is known of the values in its templates.
Covered = tuple[BaseIdentity, Attributes]


def covered_identities(index: PolicyIndex, block: Block, seen: Attributes) -> Iterator[Covered]:
    """Each identity that `block` may cover. `seen` is what the table knows of a blocked allocation."""
    workloads = index.policy.workloads
    if block.kind in ("workload", "identity"):
        name, _, only = block.name.rpartition("/") if block.kind == "identity" else (block.name, "", "")
        if written := index.declared_name(name):
            filled = zip(written.split("/"), name.split("/"), strict=True)
            values: Attributes = {key: value for segment, value in filled for key in placeholders(segment)}
            identities = workloads[written].identities
            yield from ((identities[each], values) for each in identities if only in ("", each))
    elif block.kind == "token":
        yield from (
            (identity, {}) for workload in workloads.values() for identity in workload.identities.values()
        )
    elif source := index.policy.sources.get(block.name):
        stable = {name: seen[name] for name in source.stable_attributes if name in seen}
        for entry in index.entries(block.name):
            if _may_match(entry.rule.where, stable):
                yield from ((identity, stable) for identity in workloads[entry.workload].identities.values())
        if _may_be_an_agent(index.policy, block.name, stable):
            for name, other in index.policy.sources.items():
                if other.places_on_agents:
                    yield from covered_identities(index, Block("source", name), {})


def aws_role_of(identity: BaseIdentity, values: Attributes) -> str | None:
    """The identity's IAM role. Its `${...}` stay as they are, unless all their values are known."""
    with suppress(Refusal):
        return identity.aws_role and render(identity.aws_role, values, "the role")
    return identity.aws_role


def _may_be_an_agent(policy: Policy, source: str, known: Attributes) -> bool:
    """Whether a caller of `source` with the `known` attributes could attest as a host's agent.

    Blocking it would then block that agent, which may have credentials for any scheduler's allocations.
    """
    reporters = policy.reporting_attestors
    return any(
        isinstance(attestor, JwtAttestor) and attestor.source == source and _may_match(attestor.where, known)
        for name, attestor in policy.attestors.items()
        if name not in reporters
    )


def _may_match(where: Where, known: Attributes) -> bool:
    return all(value_matches(where[name], known[name]) for name in known.keys() & where.keys())
