"""How an allocation's record changes. Each rule returns the next record, or None to leave it as it is."""

import msgspec
from msgspec.structs import replace

from carnet.common.conditions import Attributes
from carnet.common.errors import Code, Refusal, quoted
from carnet.common.limits import KIB, MAX_REPORTED_ATTRIBUTES, REPORTED_STOP_KEPT, SEEN_ALLOCATION_KEPT
from carnet.common.redaction import holds_token
from carnet.policy.decide import Grant
from carnet.policy.model import Policy
from carnet.sources.base import Source, legal_allocation_id
from carnet.storage.records import Agent, Allocation


def is_stopped(record: Allocation | None) -> bool:
    return record is not None and record.status == "stopped"


def named_source(policy: Policy, name: str) -> Source:
    if name not in policy.sources:
        raise Refusal(Code.UNKNOWN_SOURCE, f"the policy has no source {quoted(name)}")
    return policy.sources[name]


def first_sight(grant: Grant, now: float) -> Allocation:
    caller = grant.caller
    keepable = _fits(caller.attributes) and not holds_token(str(caller.attributes))
    return Allocation(
        source=caller.source,
        id=caller.allocation,
        status="running",
        since=int(now),
        attributes=caller.attributes if keepable else {},
        workload=grant.workload,
        kid=caller.via.kid,
        expires_at=int(now) + SEEN_ALLOCATION_KEPT,
    )


def running(
    policy: Policy, source_name: str, id_: str, attributes: Attributes, agent: Agent | None, as_of: float
) -> Allocation:
    """What a report or a registration says, checked against the policy."""
    source = named_source(policy, source_name)
    scheduled = source.places_on_agents
    if agent and not scheduled:
        raise Refusal(
            Code.INVALID_REQUEST, f"{source_name} is no scheduler, so its allocations are not placed"
        )
    if unknown := [name for name in attributes if not source.has_attribute(name)]:
        raise Refusal(
            Code.INVALID_ATTRIBUTE, f"the source {source_name} has no attribute {quoted(unknown[0])}"
        )
    if not _fits(attributes):
        raise Refusal(
            Code.TOO_LARGE, f"an allocation's attributes may take {MAX_REPORTED_ATTRIBUTES // KIB} KiB"
        )
    return Allocation(
        source=source_name,
        id=legal_allocation_id(id_),
        status="running",
        since=int(as_of),
        attributes=attributes,
        agent=agent.handle if agent else None,
        reported_at=as_of,
        expires_at=None if scheduled else int(as_of) + SEEN_ALLOCATION_KEPT,
    )


def stopped(policy: Policy, source_name: str, id_: str, by: str, now: float, *, for_good: bool) -> Allocation:
    if not named_source(policy, source_name).names_one_run(legal_allocation_id(id_)):
        message = (
            f"{quoted(id_)} names no single run, and a stop is final: "
            f"use `carnet block --source {source_name} --allocation ID`, which can be lifted"
        )
        raise Refusal(Code.NOT_STOPPABLE, message)
    expires_at = None if for_good else int(now) + REPORTED_STOP_KEPT
    return Allocation(
        source=source_name, id=id_, status="stopped", since=int(now), stopped_by=by, expires_at=expires_at
    )


def merged(known: Allocation | None, news: Allocation) -> Allocation | None:
    """A stop is final, whatever order the news comes in. Between two placements, the later report wins."""
    if known is None:
        return news
    if news.status == "stopped":
        if is_stopped(known) and (news.expires_at is not None or known.expires_at is None):
            return None
        return replace(news, attributes=known.attributes, workload=known.workload, agent=known.agent)
    if is_stopped(known) or news.reported_at < known.reported_at:
        return None
    updated = replace(known, attributes=news.attributes or known.attributes, agent=news.agent or known.agent)
    # A repeated placement moves the time on, or a delayed report from between the two would win.
    reaffirmed = updated.agent is not None and news.reported_at > known.reported_at
    if updated == known and not reaffirmed:
        return None
    return replace(updated, reported_at=news.reported_at, expires_at=news.expires_at)


def _fits(attributes: Attributes) -> bool:
    return len(msgspec.json.encode(attributes)) <= MAX_REPORTED_ATTRIBUTES
