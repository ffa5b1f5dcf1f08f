"""The allocations and sources that the broker knows."""

from carnet.allocations import rules
from carnet.allocations.store import agents_for_placing, record_news, view_of, views_of
from carnet.api.operator_call import OperatorCall
from carnet.api.schemas.admin import RegisterRequest, SourceList, SourceView
from carnet.api.schemas.public import AllocationPage, AllocationView
from carnet.authn.key_sets import KeySet
from carnet.common.errors import Code, Refusal, quoted
from carnet.sources.base import TokenSource
from carnet.sources.key_settings import InlineKeys, PushedKeys
from carnet.storage import layout
from carnet.storage.head import HeadState
from carnet.storage.records import Allocation
from carnet.storage.table import Snapshot


def register(call: OperatorCall, request: RegisterRequest) -> AllocationView:
    policy, now = call.policy_index().policy, call.now
    rules.named_source(policy, request.source)
    agent = agents_for_placing(call.table, policy, [request.agent], now)[request.agent]
    if agent.status == "banned":
        raise Refusal(Code.AGENT_BANNED, "this agent is banned, so it could fetch nothing")
    news = rules.running(policy, request.source, request.id, dict(request.attributes), agent, now)
    line = call.line
    line.source, line.allocation, line.attributes, line.agent_id = (
        news.source,
        news.id,
        news.attributes,
        request.agent,
    )
    [record] = record_news(call.table, [news], now)
    if rules.is_stopped(record):
        raise Refusal(Code.ALLOCATION_STOPPED, f"{quoted(request.id)} has been stopped, and a stop is final")
    if record.agent != news.agent or news.attributes not in ({}, record.attributes):
        raise Refusal(Code.ALLOCATION_CONFLICT, "a later report has given it another agent or attributes")
    return view_of(record, agent)


def list_allocations(
    call: OperatorCall, source: str | None, status: str | None, cursor: str | None
) -> AllocationPage:
    """A page holds one source's, so it can be short or empty with more to come."""
    policy = call.policy_index().policy
    if status not in (None, "running", "stopped"):
        raise Refusal(Code.INVALID_REQUEST, "`status` must be running or stopped")
    if source:
        rules.named_source(policy, source)
    resume_in, _, after = (cursor or "").partition(":")
    sources = [name for name in sorted([source] if source else policy.sources) if name >= resume_in]
    if not sources:
        return AllocationPage([])
    current, after = sources[0], after if sources[0] == resume_in else ""
    if status == "running":
        start = layout.allocation(current, after) if after else None
        records, last_key = call.table.running("running_in", current, call.now, start)
        last = last_key.sk if last_key else None
    else:
        records, last = call.table.page(Allocation, layout.allocations_of(current), call.now, after=after)
    following = f"{current}:{last}" if last else next((f"{name}:" for name in sources[1:]), None)
    wanted = [record for record in records if status in (None, record.status)]
    return AllocationPage(views_of(call.table, wanted, call.now), following)


def list_sources(call: OperatorCall) -> SourceList:
    view, _ = call.head.read([], call.now)
    kinds = layout.fetched_keys, layout.pushed_keys, layout.heartbeat
    snapshot = call.table.read(
        [key_of(name) for name in view.index.policy.sources for key_of in kinds], call.now
    )
    return SourceList([_source_view(view, snapshot, name) for name in view.index.policy.sources])


def kids_in_force(call: OperatorCall, source: str) -> list[str]:
    return next((view.kids for view in list_sources(call).sources if view.name == source), [])


def _source_view(view: HeadState, snapshot: Snapshot, name: str) -> SourceView:
    source, beat = view.index.policy.sources[name], snapshot[layout.heartbeat(name)]
    kids, as_of = (
        _keys_in_force(view, snapshot, name, source) if isinstance(source, TokenSource) else ([], None)
    )
    return SourceView(
        name=name,
        type=source.type_name(),
        keys=str(source.keys.__struct_config__.tag) if isinstance(source, TokenSource) else None,
        kids=kids,
        keys_as_of=as_of,
        reported_by=source.reported_by,
        reporter=beat.agent_id if beat else None,
        reporter_seen_at=beat.at if beat else None,
    )


def _keys_in_force(
    view: HeadState, snapshot: Snapshot, name: str, source: TokenSource
) -> tuple[list[str], int | None]:
    if isinstance(source.keys, InlineKeys):
        return KeySet.parse(source.keys.jwks).kids, None
    if isinstance(source.keys, PushedKeys):
        stored = snapshot[layout.pushed_keys(name)] if name in view.pushed else None
    else:
        stored = snapshot[layout.fetched_keys(name)]
    if stored is None or stored.origin != source.key_origin:
        return [], None
    return KeySet.parse(stored.jwks).kids, int(stored.as_of)
