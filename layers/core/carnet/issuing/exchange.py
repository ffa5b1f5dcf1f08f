"""The one path to the signer: let the caller in, decide each item, record a first sight, issue."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import NamedTuple

from msgspec.structs import replace

from carnet.agents.rules import caller_for
from carnet.allocations.rules import first_sight, is_stopped
from carnet.api.audit import AuditTrail, as_failure, note_caller, note_failure
from carnet.api.schemas.audit import AuditRecord
from carnet.api.schemas.public import Signed
from carnet.authn.authenticator import Authenticator
from carnet.authn.caller import Caller
from carnet.authn.proofs import Proof
from carnet.common import names
from carnet.common.errors import Code, Failure, Refusal, Unavailable
from carnet.common.limits import MAX_ALLOCATION_ID
from carnet.common.redaction import redacted
from carnet.identities.facts import OutputFormat
from carnet.issuing.clouds import CloudSettings
from carnet.issuing.issuer import Issuer
from carnet.policy.decide import Grant, Revocations, decide
from carnet.runtime import aws
from carnet.storage import layout
from carnet.storage.head import HeadState
from carnet.storage.records import Allocation
from carnet.storage.table import ItemKey, put, until_committed

# Items still waiting after this many time-outs are given up, so that a batch ends before the function does.
BATCH_PATIENCE = 8


class IssueRequest(NamedTuple):
    identity: str
    form: OutputFormat
    csr: str | None = None
    source: str | None = None
    allocation: str | None = None


class Exchange:
    def __init__(self, authenticator: Authenticator, settings: CloudSettings) -> None:
        self._authenticator = authenticator
        self._issuer = Issuer(settings)
        self._patience = BATCH_PATIENCE * settings.aws_timeout
        self._pool = ThreadPoolExecutor(aws.PARALLEL_CALLS, thread_name_prefix="sign")

    def one(self, token: str, want: IssueRequest, trail: AuditTrail, now: float) -> Signed:
        line = trail.request
        _note_want(line, want)
        view, [decision] = self._decide_for_token(token, [want], line, now)
        outcome = self._finish(view, want, decision, line, now)
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

    def batch_for_token(
        self, token: str, wants: Sequence[IssueRequest], trail: AuditTrail, now: float
    ) -> list[Signed | Failure]:
        view, decisions = self._decide_for_token(token, wants, trail.request, now)
        return self._finish_all(
            view, wants, decisions, [trail.item(index) for index in range(len(wants))], now
        )

    def batch_for_agent(
        self, proof: Proof, wants: Sequence[IssueRequest], trail: AuditTrail, now: float
    ) -> list[Signed | Failure]:
        keys = [_allocation_key(want) for want in wants]
        agent, view, snapshot = self._authenticator.admit_agent(
            proof, [key for key in keys if key], trail.request, now
        )
        lines = [trail.item(index) for index in range(len(wants))]
        decisions: list[Grant | Refusal] = []
        for want, key, line in zip(wants, keys, lines, strict=True):
            record = snapshot[key] if key else None
            line.source, line.allocation = (want.source, want.allocation) if key else (None, None)
            try:
                caller = caller_for(view.index.policy, agent, record)
            except Refusal as refusal:
                decisions.append(refusal)
            else:
                note_caller(line, caller)
                decisions.append(_decide(view, caller, record, want))
        return self._finish_all(view, wants, decisions, lines, now)

    def _decide_for_token(
        self, token: str, wants: Sequence[IssueRequest], line: AuditRecord, now: float
    ) -> tuple[HeadState, list[Grant | Refusal]]:
        def attempt() -> tuple[HeadState, list[Grant | Refusal]] | None:
            caller, view, snapshot = self._authenticator.admit_workload(token, line, now)
            key = layout.allocation(caller.source, caller.allocation)
            decisions = [_decide(view, caller, snapshot[key], want) for want in wants]
            # Only a caller that the policy knows gets a record, so strangers cannot fill the table.
            grant = next((decision for decision in decisions if isinstance(decision, Grant)), None)
            if grant and snapshot[key] is None:
                recorded = self._authenticator.head.table.commit(
                    put(key, first_sight(grant, now), replacing=None, now=now)
                )
                if not recorded:
                    return None  # what came first may be a stop
            return view, decisions

        return until_committed(attempt)

    def _finish_all(
        self,
        view: HeadState,
        wants: Sequence[IssueRequest],
        decisions: Sequence[Grant | Refusal],
        lines: Sequence[AuditRecord],
        now: float,
    ) -> list[Signed | Failure]:
        deadline = monotonic() + self._patience

        def finish(want: IssueRequest, decision: Grant | Failure, line: AuditRecord) -> Signed | Failure:
            _note_want(line, want)
            if isinstance(decision, Grant) and monotonic() > deadline:
                decision = Unavailable("the batch ran out of time; ask again for this item")
            return self._finish(view, want, decision, line, now)

        return list(self._pool.map(finish, wants, decisions, lines))

    def _finish(
        self, view: HeadState, want: IssueRequest, decision: Grant | Failure, line: AuditRecord, now: float
    ) -> Signed | Failure:
        if isinstance(decision, Grant):
            line.workload, line.identity, line.type = decision.workload, decision.name, decision.identity.type
            line.rule, line.rule_line = decision.entry.position, view.index.line(decision.entry)
            try:
                return replace(
                    self._issuer.issue(decision, want.csr, view.keys, line, now), identity=want.identity
                )
            except Exception as error:  # noqa: BLE001 - one bad item spoils no other
                decision = as_failure(error)
        note_failure(line, decision)
        return decision


def _decide(
    view: HeadState, caller: Caller, record: Allocation | None, want: IssueRequest
) -> Grant | Refusal:
    if want.source not in (None, caller.source) or want.allocation not in (None, caller.allocation):
        return Refusal(Code.ALLOCATION_NOT_FOUND, "a platform token speaks only for its own allocation")
    try:
        return decide(
            view.index, caller, want.identity, want.form, Revocations(view.blocks, is_stopped(record))
        )
    except Refusal as refusal:
        return refusal


def _allocation_key(want: IssueRequest) -> ItemKey[Allocation] | None:
    """None for what no allocation could be called."""
    source, allocation = want.source or "", want.allocation or ""
    possible = names.NAME.allows(source) and 0 < len(allocation.encode()) <= MAX_ALLOCATION_ID
    return layout.allocation(source, allocation) if possible else None


def _note_want(line: AuditRecord, want: IssueRequest) -> None:
    line.identity = redacted(want.identity)[: names.MAX_SPIFFE_ID]
    line.form = want.form.name.lower()
