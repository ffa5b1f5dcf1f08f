"""The operator API: one route for each action, so that IAM can tell them apart. This function cannot sign."""

from collections.abc import Callable
from typing import Any

import msgspec

from carnet.agents import admin as agents
from carnet.allocations import admin as inventory
from carnet.api.audit import AuditTrail
from carnet.api.operator_call import OperatorCall
from carnet.api.replies import Reply
from carnet.api.request import Request
from carnet.api.router import Router
from carnet.api.schemas import admin
from carnet.authn.operators import require_operator
from carnet.common.limits import MAX_POLICY_UPLOAD
from carnet.keys.admin import add_key_routes
from carnet.keys.function_client import KeysFunction
from carnet.policy import service as policy
from carnet.revocation import service as revocation
from carnet.runtime.settings import Settings, from_environment
from carnet.storage import layout
from carnet.storage.head import Head


class AdminSettings(Settings, frozen=True, kw_only=True):
    admin_principals: str
    keys_function: str
    log_groups: str
    signer_role_arn: str
    keys_role_arn: str
    region: str = msgspec.field(name="AWS_REGION")
    aws_timeout: float = 5.0  # an operator waits longer than an SDK, and a policy can be large


def guard(request: Request, trail: AuditTrail) -> None:
    trail.request.operator = request.iam_caller
    require_operator(request.iam_caller, settings.admin_principals.split(","))


settings = from_environment(AdminSettings)
head = Head(settings)
keys_function = KeysFunction(settings.keys_function)
desk = policy.PolicyService(settings.issuer, keys_function.ensure_root)
api = Router(settings.stack, "admin", guard)
add_key_routes(api, keys_function)


def stack_info(call: OperatorCall) -> admin.StackInfo:
    in_force = call.table.get(layout.POLICY_HEAD, call.now)
    return admin.StackInfo(
        issuer=settings.issuer,
        region=settings.region,
        now=int(call.now),
        policy_version=in_force.version if in_force else None,
        log_groups=settings.log_groups.split(","),
        signer_role_arn=settings.signer_role_arn,
        keys_role_arn=settings.keys_role_arn,
    )


def route(method: str, path: str, action: Callable[[OperatorCall, Request], msgspec.Struct]) -> None:
    @api.route(f"{method} /v1/admin/{path}")
    def run(request: Request, trail: AuditTrail) -> msgspec.Struct:
        return action(OperatorCall(head, request.iam_caller or "", trail.request, request.now), request)


route("GET", "stack", lambda call, _: stack_info(call))
route("GET", "policy", lambda call, r: policy.show(call, r.query.get("version")))
route("PUT", "policy", lambda call, r: desk.apply(call, r.json(admin.ApplyRequest, MAX_POLICY_UPLOAD)))
route("POST", "policy/rollback", lambda call, r: desk.rollback(call, r.json(admin.RollbackRequest)))
route("GET", "sources", lambda call, _: inventory.list_sources(call))
route(
    "GET",
    "allocations",
    lambda call, r: inventory.list_allocations(call, *map(r.query.get, ("source", "status", "cursor"))),
)
route("POST", "allocations/register", lambda call, r: inventory.register(call, r.json(admin.RegisterRequest)))
route("POST", "allocations/stop", lambda call, r: revocation.stop(call, r.json(admin.StopRequest)))
route("GET", "blocks", lambda call, _: revocation.list_blocks(call))
route("POST", "block", lambda call, r: revocation.block(call, r.json(admin.BlockRequest)))
route("POST", "unblock", lambda call, r: revocation.unblock(call, r.json(admin.UnblockRequest).block))
route("GET", "agents", lambda call, r: agents.list_agents(call, r.query.get("cursor")))
route("POST", "agents/token", lambda call, r: agents.make_join_token(call, r.json(admin.JoinTokenRequest)))
route(
    "POST", "agents/ban", lambda call, r: agents.remove(call, r.json(admin.AgentRequest).agent_id, "banned")
)
route(
    "POST",
    "agents/evict",
    lambda call, r: agents.remove(call, r.json(admin.AgentRequest).agent_id, "evicted"),
)


def handler(event: dict[str, Any], context: object) -> Reply:
    return api.handle(event)
