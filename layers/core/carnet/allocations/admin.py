"""The operator's routes that register and list allocations."""

from carnet.allocations import rules
from carnet.allocations.store import agents_for_placing, merge_into_table, view_of, views_of
from carnet.api.operators import OperatorCall
from carnet.api.schemas.admin import RegisterRequest
from carnet.api.schemas.public import AllocationPage, AllocationView
from carnet.common.errors import Code, Refusal, quoted
from carnet.storage import layout
from carnet.storage.records import Allocation


def register(call: OperatorCall, request: RegisterRequest) -> AllocationView:
    policy, now = call.policy_index().policy, call.now
    rules.named_source(policy, request.source)
    agent = agents_for_placing(call.table, policy, [request.agent], now)[request.agent]
    if agent.status == "banned":
        raise Refusal(Code.AGENT_BANNED, "this agent is banned, so it could fetch nothing")
    registered = rules.running(policy, request.source, request.id, dict(request.attributes), agent, now)
    call.audit.source, call.audit.allocation = registered.source, registered.id
    call.audit.attributes, call.audit.agent_id = registered.attributes, request.agent
    [record] = merge_into_table(call.table, [registered], now)
    if rules.is_stopped(record):
        raise Refusal(Code.ALLOCATION_STOPPED, f"{quoted(request.id)} has been stopped, and a stop is final")
    if record.agent != registered.agent or registered.attributes not in ({}, record.attributes):
        raise Refusal(Code.ALLOCATION_CONFLICT, "a later report has given it another agent or attributes")
    return view_of(record, agent)


def list_allocations(call: OperatorCall) -> AllocationPage:
    """Each page is of one source, so a page can be short or empty even if more follow."""
    source, status, cursor = map(call.query.get, ("source", "status", "cursor"))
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
