"""What an agent does besides fetch identities: list its own allocations, or report for a source."""

import secrets
from contextlib import suppress

from msgspec.structs import replace

from carnet.agents.rules import caller_for, check_reporter
from carnet.allocations import rules
from carnet.allocations.store import agents_for_placing, cursor_at, key_at, record_news, view_of, views_of
from carnet.api.schemas.audit import AuditRecord
from carnet.api.schemas.public import AllocationPage, KeysReply, Report, ReportReply
from carnet.authn.authenticator import Authenticator
from carnet.authn.key_sets import KeySet
from carnet.authn.proofs import Proof
from carnet.common.errors import Code, Refusal
from carnet.common.limits import MAX_REPORT
from carnet.common.templates import render_workload
from carnet.sources.base import TokenSource
from carnet.sources.key_settings import PushedKeys
from carnet.storage import layout
from carnet.storage.head import HeadState
from carnet.storage.records import Agent, Heartbeat, Push, PushedHead, Record, SourceKeys
from carnet.storage.table import ItemKey, Snapshot, put, unchanged, until_committed

HEARTBEAT_INTERVAL = 20


def placed_allocations(
    authenticator: Authenticator, proof: Proof, cursor: str | None, line: AuditRecord, now: float
) -> AllocationPage:
    agent, view, _ = authenticator.admit_agent(proof, [], line, now)
    records, last = authenticator.head.table.running("placed_on", agent.handle, now, key_at(cursor))
    index, views = view.index, []
    for record in records:
        with suppress(Refusal):  # its source has left the policy
            caller = caller_for(index.policy, agent, record)
            identities = []
            for entry in index.matching(caller):
                with suppress(Refusal):  # it has no legal name as this workload
                    workload = render_workload(entry.workload, caller.values)
                    identities += [
                        f"{workload}/{name}" for name in index.policy.workloads[entry.workload].identities
                    ]
            views.append(replace(view_of(record, agent), identities=identities))
    return AllocationPage(views, cursor_at(last))


class ReporterCall:
    """One call by a source's reporter."""

    def __init__(
        self, authenticator: Authenticator, proof: Proof, source: str, line: AuditRecord, now: float
    ) -> None:
        self._authenticator, self._proof, self._source, self._line, self._now = (
            authenticator,
            proof,
            source,
            line,
            now,
        )
        self._table = authenticator.head.table

    def running(self, cursor: str | None) -> AllocationPage:
        """Leaves out what cannot be stopped, since a reporter lists in order to stop."""
        _, view, _ = self._admit()
        records, last = self._table.running(
            "running_in", self._source, self._now, key_at(cursor, self._source)
        )
        source = view.index.policy.sources[self._source]
        stoppable = [record for record in records if source.names_one_run(record.id)]
        return AllocationPage(views_of(self._table, stoppable, self._now), cursor_at(last))

    def report(self, report: Report) -> ReportReply:
        """Every entry is checked before any is written."""
        agent, view, snapshot = self._admit()
        if len(report.allocations) > MAX_REPORT:
            raise Refusal(Code.TOO_LARGE, f"a report may hold {MAX_REPORT} allocations")
        policy, source, now = view.index.policy, self._source, self._now
        placed_on = {one.agent for one in report.allocations if one.agent and one.status == "running"}
        agents = agents_for_placing(self._table, policy, placed_on, now)
        news = [
            rules.stopped(policy, source, one.id, agent.agent_id, now, for_good=False)
            if one.status == "stopped"
            else rules.running(
                policy,
                source,
                one.id,
                dict(one.attributes),
                agents.get(one.agent or ""),
                self._proof.made_at,
            )
            for one in report.allocations
        ]
        self._line.target = {
            status: [one.id for one in news if one.status == status] for status in ("running", "stopped")
        }
        record_news(self._table, news, now)
        self._beat(agent, snapshot)
        return ReportReply(len(news))

    def push_keys(self, document: bytes) -> KeysReply:
        key, now = layout.pushed_keys(self._source), self._now

        def attempt() -> KeysReply | None:
            agent, view, snapshot = self._admit(key)
            source = view.index.policy.sources[self._source]
            if not isinstance(source, TokenSource) or not isinstance(source.keys, PushedKeys):
                raise Refusal(
                    Code.INVALID_REQUEST, f"the source {self._source} does not have `keys: {{type: pushed}}`"
                )
            keys = _pushable(document)
            self._line.target = {"kids": keys.kids}
            record = SourceKeys(
                source=self._source, origin=source.key_origin, jwks=keys.json, as_of=self._proof.made_at
            )
            stored, head = snapshot[key], snapshot[layout.PUSHED_HEAD]
            in_force = (
                stored if stored and self._source in view.pushed and stored.origin == record.origin else None
            )
            # A repeat is written too, or a delayed push from between the two would win. It moves no head.
            writes = [put(key, record, replacing=stored, now=now)]
            if in_force is None or in_force.jwks != record.jwks:
                writes += [
                    put(layout.PUSHED_HEAD, self._head_after_push(view, agent), replacing=head, now=now),
                    unchanged(layout.agent(agent.handle), agent, now=now),  # or it could undo a ban
                ]
            if in_force and in_force.as_of > record.as_of:
                keys = KeySet.parse(in_force.jwks)  # overtaken by a later push
            elif not self._table.commit(*writes):
                return None
            self._beat(agent, snapshot)
            return KeysReply(keys.kids)

        return until_committed(attempt)

    def _head_after_push(self, view: HeadState, agent: Agent) -> PushedHead:
        return PushedHead(sources={**view.pushed, self._source: Push(secrets.token_hex(8), agent.handle)})

    def _admit(self, *keys: ItemKey[Record]) -> tuple[Agent, HeadState, Snapshot]:
        wanted = [layout.heartbeat(self._source), *keys]
        agent, view, snapshot = self._authenticator.admit_agent(self._proof, wanted, self._line, self._now)
        check_reporter(view.index.policy, agent, self._source)
        self._line.source = self._source
        return agent, view, snapshot

    def _beat(self, agent: Agent, snapshot: Snapshot) -> None:
        key, now = layout.heartbeat(self._source), self._now
        last = snapshot[key]
        if last is None or now - last.at >= HEARTBEAT_INTERVAL:
            beat = Heartbeat(source=self._source, agent_id=agent.agent_id, at=int(now))
            self._table.commit(put(key, beat, replacing=last, now=now))  # whoever wins a race wrote one too


def _pushable(document: bytes) -> KeySet:
    keys = KeySet.parse(document)
    if keys.has_secrets:
        raise Refusal(
            Code.INVALID_KEY_SET, "the key set holds a private or symmetric key: push public keys only"
        )
    if not keys.keys:
        raise Refusal(Code.INVALID_KEY_SET, "the key set holds no key that can verify a token")
    return keys
