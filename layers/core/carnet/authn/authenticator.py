"""Letting a request in: a platform token, or an agent's proof."""

from collections.abc import Sequence

from carnet.agents.rules import check_agent, check_host, id_warning
from carnet.api.audit import note_caller
from carnet.api.schemas.audit import AuditRecord
from carnet.authn.caller import Caller
from carnet.authn.jws import UnverifiedToken
from carnet.authn.key_cache import Verifier
from carnet.authn.proofs import Proof
from carnet.authn.tokens import ClaimedSource, select_source
from carnet.common.errors import Code, Refusal
from carnet.policy.model import JwtAttestor
from carnet.runtime.settings import Settings
from carnet.storage import layout
from carnet.storage.head import Head, HeadState
from carnet.storage.records import Agent, Record
from carnet.storage.table import ItemKey, Snapshot

# Anyone can sign a proof, so more records than this are read only for an agent that has been let in before.
READS_ON_TRUST = 4


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        self.issuer = settings.issuer
        self.head = Head(settings)
        self._verifier = Verifier(self.head.table, settings.fetch_timeout)
        self._admitted: set[tuple[str, str]] = set()

    def verify_token(
        self, view: HeadState, text: str, line: AuditRecord, now: float, attestor: JwtAttestor | None = None
    ) -> tuple[ClaimedSource, Caller]:
        line.policy_version = view.index.version
        token = UnverifiedToken.parse(text)
        line.token_hash = token.hash
        claimed = select_source(view.index.policy, token, self.issuer, attestor)
        line.source = claimed.name
        caller = self._verifier.verify(view, claimed, token, now)
        note_caller(line, caller)
        return claimed, caller

    def admit_workload(self, text: str, line: AuditRecord, now: float) -> tuple[Caller, HeadState, Snapshot]:
        """The snapshot has the caller's allocation."""

        def verify(view: HeadState) -> tuple[Caller, list[ItemKey[Record]]]:
            _, caller = self.verify_token(view, text, line, now)
            return caller, [layout.allocation(caller.source, caller.allocation)]

        return self.head.authenticate(verify, now)

    def admit_agent(
        self, proof: Proof, keys: Sequence[ItemKey[Record]], line: AuditRecord, now: float
    ) -> tuple[Agent, HeadState, Snapshot]:
        """The snapshot has the agent's record and `keys`."""
        if proof.handle is None:
            raise Refusal(Code.INVALID_PROOF, "the agent's proof needs the handle from attesting, as `sub`")
        asker = proof.handle, proof.key
        if len(set(keys)) > READS_ON_TRUST and asker not in self._admitted:
            self.admit_agent(proof, [], line, now)
        self._admitted.discard(asker)
        view, snapshot = self.head.read([layout.agent(proof.handle), *keys], now)
        known = snapshot[layout.agent(proof.handle)]
        line.policy_version, line.agent_id = view.index.version, known.agent_id if known else None
        agent = check_agent(view.index, view.blocks, known, proof, now)
        if evidence := agent.evidence:
            check_host(self.head.table.get(layout.allocation(evidence.source, evidence.allocation), now))
        line.warning = id_warning(view.index.policy, agent)
        self._admitted.add(asker)
        return agent, view, snapshot
