"""The operator's routes that stop, block and unblock, and say which credentials stay valid afterwards."""

import re
import secrets
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from carnet.allocations import rules
from carnet.allocations.store import merge_into_table
from carnet.api.operators import OperatorCall
from carnet.api.schemas.admin import (
    BlockList,
    BlockRequest,
    BlockView,
    RevocationImpact,
    StopRequest,
    UnblockReply,
    UnblockRequest,
)
from carnet.authn.source_status import kids_in_force
from carnet.common.errors import Code, Refusal, Unavailable
from carnet.common.limits import MAX_ALLOCATION_ID, MAX_CREDENTIAL_LIFE
from carnet.common.names import MAX_SPIFFE_ID
from carnet.policy.index import PolicyIndex
from carnet.revocation import impact
from carnet.revocation.blocks import Block
from carnet.storage import layout
from carnet.storage.policies import require_policy
from carnet.storage.records import Allocation, BlockRecord, PolicyHead
from carnet.storage.table import Write, delete, put, until_committed

MAX_REASON = 1000
VERSIONS_CONSULTED = 10
_SHA256 = re.compile("[0-9a-f]{64}")


def stop(call: OperatorCall, request: StopRequest) -> RevocationImpact:
    index, now = call.policy_index(), call.now
    stopped = rules.stopped(index.policy, request.source, request.id, call.operator, now, permanent=True)
    call.audit.source, call.audit.allocation = request.source, request.id
    covered = Block("allocation", request.source, request.id)
    seen = _allocation(call, covered)
    merge_into_table(call.table, [stopped], now)
    return _impact(call, index, covered, seen)


def block(call: OperatorCall, request: BlockRequest) -> RevocationImpact:
    index, covered = call.policy_index(), request.block
    _check_block(index, request)
    call.audit.target = {**msgspec.to_builtins(covered), "reason": request.reason}
    covering = request.used_by or covered
    seen = _allocation(call, covering)
    unknown_key = covered.kind == "key" and covered.member not in kids_in_force(call, covered.name)
    record = BlockRecord(block=covered, at=int(call.now), by=call.operator, reason=request.reason)

    def attempt() -> bool | None:
        key = layout.block(covered)
        snapshot = call.table.read([key, layout.POLICY_HEAD], call.now)
        write = put(key, record, replacing=snapshot[key], now=call.now)
        return _commit_with_head(call, write, snapshot[layout.POLICY_HEAD]) or None

    until_committed(attempt)
    result = _impact(call, index, covering, seen)
    if covered.kind in ("source", "key", "token"):
        # Only a key can be unknown: `_check_block` has found the source, and tokens are never stored.
        return replace(result, known=not unknown_key)
    return result


def unblock(call: OperatorCall, request: UnblockRequest) -> UnblockReply:
    covered = request.block

    def attempt() -> UnblockReply | None:
        key = layout.block(covered)
        snapshot = call.table.read([key, layout.POLICY_HEAD], call.now)
        record = snapshot[key]
        if record is None:
            return UnblockReply(was_blocked=False)
        call.audit.target = msgspec.to_builtins(covered)
        lifted = _commit_with_head(call, delete(key, record, now=call.now), snapshot[layout.POLICY_HEAD])
        return UnblockReply(was_blocked=True) if lifted else None

    return until_committed(attempt)


def list_blocks(call: OperatorCall) -> BlockList:
    records = sorted(call.table.all(BlockRecord, layout.BLOCKS, call.now), key=lambda record: record.at)
    return BlockList([BlockView(record.block, record.at, record.by, record.reason) for record in records])


def _commit_with_head(call: OperatorCall, write: Write, head: PolicyHead | None) -> bool:
    """The head's new `blocks_version` is what makes every warm function load the blocks again."""
    moved = replace(require_policy(head), blocks_version=secrets.token_hex(8))
    return call.table.commit(write, put(layout.POLICY_HEAD, moved, replacing=head, now=call.now))


def _check_block(index: PolicyIndex, request: BlockRequest) -> None:
    """Refuses a malformed block or an unknown source: it would never match, and the operator would not know.

    A workload or an identity that is not in the policy is accepted.
    """
    kind, name, member = request.block.kind, request.block.name, request.block.member
    if (
        len(name) > MAX_SPIFFE_ID
        or len(member.encode()) > MAX_ALLOCATION_ID
        or len(request.reason) > MAX_REASON
    ):
        raise Refusal(Code.TOO_LARGE, "the block's name, member or reason is too long")
    if not name or bool(member) != (kind in ("key", "allocation")):
        raise Refusal(
            Code.INVALID_REQUEST, "a block needs `name`, and `member` only for a key or an allocation"
        )
    if kind in ("source", "key", "allocation"):
        rules.named_source(index.policy, name)
    if kind == "identity" and "/" not in name:
        raise Refusal(Code.INVALID_REQUEST, "name the identity in full, as WORKLOAD/IDENTITY")
    if kind == "token" and not _SHA256.fullmatch(name):
        raise Refusal(Code.INVALID_REQUEST, "name a token by the SHA-256 of its signed part, in hex")


def _allocation(call: OperatorCall, covering: Block) -> Allocation | None:
    if covering.kind != "allocation" or not covering.member:
        return None
    return call.table.get(layout.allocation(covering.name, covering.member), call.now)


def _impact(
    call: OperatorCall, index: PolicyIndex, covering: Block, record: Allocation | None
) -> RevocationImpact:
    """Call this after the write: it reads old policies, which can be slow or missing."""
    now = int(call.now)
    earlier, complete = _recently_in_force(call, index)
    seen = record.attributes if record else {}
    found = [one for each in (index, *earlier) for one in impact.covered_identities(each, covering, seen)]
    life = max((identity.longest_life for identity, _ in found), default=0)
    roles = {role for identity, values in found if (role := impact.aws_role_of(identity, values))}
    return RevocationImpact(
        at=now,
        issued_expire_by=now + (life if complete else MAX_CREDENTIAL_LIFE),
        aws_roles=sorted(roles),
        known=record is not None if covering.kind == "allocation" else bool(found),
    )


def _recently_in_force(call: OperatorCall, index: PolicyIndex) -> tuple[list[PolicyIndex], bool]:
    """Earlier policies whose credentials may still be valid, and whether that is all of them."""
    cutoff = call.now - MAX_CREDENTIAL_LIFE
    try:
        history = call.table.get(layout.POLICY_HISTORY, call.now)
        applied = history.applied if history else []
        versions = {older.version: None for newer, older in pairwise(applied) if newer.at > cutoff}
        versions.pop(index.version, None)
        indexes = [
            call.head.policies.policy_index(version) for version in list(versions)[:VERSIONS_CONSULTED]
        ]
    except Unavailable:
        return [], False  # the stop or block is already written, so do not report a failure
    return indexes, len(versions) <= VERSIONS_CONSULTED
