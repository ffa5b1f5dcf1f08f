"""Attestation: evidence and a key become an agent. One transaction spends the evidence and takes the ID."""

from dataclasses import dataclass

from msgspec.structs import replace

from carnet.agents import agent_ids
from carnet.agents.rules import admit_token, check_first_use, check_host, handle_of, id_warning
from carnet.api.schemas.audit import AuditRecord
from carnet.api.schemas.public import AttestReply, AttestRequest
from carnet.authn.authenticator import Authenticator
from carnet.authn.proofs import Proof
from carnet.common.errors import Code, Refusal, quoted
from carnet.policy.model import JwtAttestor
from carnet.revocation.blocks import blocks_on_caller, refuse_if_blocked
from carnet.storage import layout
from carnet.storage.head import HeadState
from carnet.storage.records import Agent, AgentIdClaim, Evidence, Record
from carnet.storage.table import ItemKey, Snapshot, Write, put, until_committed


@dataclass(frozen=True)
class _Shown:
    """Evidence, as far as it can be judged without the table. A join token has only its handle."""

    handle: str
    single_use: bool = True
    evidence: Evidence | None = None
    wanted_id: str | None = None


def attest(
    authenticator: Authenticator, request: AttestRequest, proof: Proof, line: AuditRecord, now: float
) -> AttestReply:
    def attempt() -> AttestReply | None:
        shown, view, snapshot = authenticator.head.authenticate(
            lambda view: _examine(authenticator, view, request, line, now), now
        )
        known = snapshot[layout.agent(shown.handle)]
        line.policy_version, line.agent_id = view.index.version, known.agent_id if known else None
        agent = _admit(view, snapshot, request.attestor, shown, proof, now)
        record = put(layout.agent(agent.handle), agent, replacing=known, now=now)
        if not authenticator.head.table.commit(record, *_claim_id(authenticator, agent, known, now)):
            return None
        line.agent_id, line.warning = agent.agent_id, id_warning(view.index.policy, agent)
        return AttestReply(agent.agent_id, agent.handle, line.warning)

    return until_committed(attempt)


def _examine(
    authenticator: Authenticator, view: HeadState, request: AttestRequest, line: AuditRecord, now: float
) -> tuple[_Shown, list[ItemKey[Record]]]:
    policy, name = view.index.policy, request.attestor
    if name not in policy.attestors:
        raise Refusal(Code.UNKNOWN_ATTESTOR, "the policy has no attestor of that name")
    line.target = {"attestor": name}
    attestor = policy.attestors[name]
    if not isinstance(attestor, JwtAttestor):
        handle = handle_of(name, request.evidence.strip())
        return _Shown(handle), [layout.agent(handle), layout.join_token(handle)]
    claimed, host = authenticator.verify_token(view, request.evidence, line, now, attestor)
    evidence = admit_token(policy, attestor, claimed.source, host)
    handle = handle_of(name, host.source, host.allocation)
    wanted_id = agent_ids.id_from_token(policy, name, attestor, host, handle)
    keys: list[ItemKey[Record]] = [layout.agent(handle), layout.allocation(host.source, host.allocation)]
    return _Shown(handle, attestor.once, evidence, wanted_id), keys


def _admit(
    view: HeadState, snapshot: Snapshot, attestor: str, shown: _Shown, proof: Proof, now: float
) -> Agent:
    policy, known, evidence = view.index.policy, snapshot[layout.agent(shown.handle)], shown.evidence
    check_first_use(known, proof, single_use=shown.single_use, spent_by_eviction=evidence is None)
    suffix = None
    if evidence:
        refuse_if_blocked(view.blocks, blocks_on_caller(evidence.source, evidence.allocation, evidence.via))
        check_host(snapshot[layout.allocation(evidence.source, evidence.allocation)])
    else:
        # The agent's record is the mark that the token is spent, and lets its own key repeat the call.
        grounds = known or snapshot[layout.join_token(shown.handle)]
        if grounds is None:
            raise Refusal(
                Code.EVIDENCE_REFUSED, "the join token is unknown, has expired, or is another attestor's"
            )
        suffix = grounds.suffix
    wanted_id = shown.wanted_id or f"{agent_ids.namespace(policy, attestor)}{suffix}"
    agent_id = agent_ids.choose_id(policy, attestor, wanted_id, known)
    agent_ids.refuse_if_reserved(view.index, attestor, agent_id)
    return Agent(
        handle=shown.handle,
        agent_id=agent_id,
        attestor=attestor,
        key=proof.key,
        status="active",
        attested_at=int(now),
        evidence=evidence,
        suffix=suffix,
    )


def _claim_id(authenticator: Authenticator, agent: Agent, known: Agent | None, now: float) -> list[Write]:
    new_key, old_key = layout.agent_id(agent.agent_id), layout.agent_id((known or agent).agent_id)
    claims = authenticator.head.table.read([new_key, old_key], now)
    holder, old = claims[new_key], claims[old_key]
    if holder and holder.handle != agent.handle and not holder.released:
        raise Refusal(Code.AGENT_ID_REFUSED, f"another agent holds the ID {quoted(agent.agent_id)}")
    writes = [put(new_key, AgentIdClaim(handle=agent.handle), replacing=holder, now=now)]
    if old and old_key != new_key and old.handle == agent.handle:
        writes.append(put(old_key, replace(old, released=True), replacing=old, now=now))
    return writes
