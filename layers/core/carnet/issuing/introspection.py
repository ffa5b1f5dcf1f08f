"""Whether one of our JWTs still stands: for a relying party that cannot wait for it to expire."""

import msgspec

from carnet.agents.rules import check_host
from carnet.allocations.rules import is_stopped
from carnet.api.audit import note_failure
from carnet.api.schemas.audit import AuditRecord
from carnet.api.schemas.public import Introspection
from carnet.authn.jws import UnverifiedToken
from carnet.authn.key_sets import KeySet
from carnet.common.errors import Code, Refusal, Unavailable
from carnet.identities.claims import OwnClaims
from carnet.revocation.blocks import Block, blocks_on_caller, blocks_on_identity, refuse_if_blocked
from carnet.storage import layout
from carnet.storage.head import Head, HeadState
from carnet.storage.records import Agent, Record
from carnet.storage.table import ItemKey, Snapshot

PUBLISHED_KEYS = "public/jwks.json"


class Introspector:
    def __init__(self, head: Head, issuer: str) -> None:
        self._head, self._issuer = head, issuer
        self._published = KeySet()

    def introspect(self, text: str, line: AuditRecord, now: float) -> Introspection:
        def verify(view: HeadState) -> tuple[OwnClaims, list[ItemKey[Record]]]:
            token = UnverifiedToken.parse(text)
            line.token_hash = token.hash
            claims = self._verify(view, token, now)
            agent = [layout.agent(claims.via.agent)] if claims.via.agent else []
            return claims, [layout.allocation(claims.source, claims.allocation), *agent]

        try:
            claims, view, snapshot = self._head.authenticate(verify, now)
            line.source, line.allocation, line.jti = claims.source, claims.allocation, claims.jti
            line.workload, line.identity = claims.workload, claims.identity
            _check_standing(claims, line.token_hash or "", view, snapshot)
            if claims.via.agent:
                self._check_agent(view, snapshot[layout.agent(claims.via.agent)], now)
        except Refusal as refusal:
            if refusal.code is Code.NO_POLICY:
                raise
            note_failure(line, refusal)  # RFC 7662: the caller is given no reason
            return Introspection(active=False)
        return msgspec.convert({**msgspec.to_builtins(claims), "active": True}, Introspection)

    def _verify(self, view: HeadState, token: UnverifiedToken, now: float) -> OwnClaims:
        kid = token.header.kid
        if view.keys is None or kid not in view.keys.trusted_kids:
            raise Refusal(Code.UNKNOWN_KEY, "the token's key is not Carnet's, or has been revoked")
        if kid not in self._published.kids:
            self._published = self._read_published(kid)
        token.signed_by(self._published)
        claims = msgspec.convert(token.claims, OwnClaims)
        if claims.iss != self._issuer:
            raise Refusal(Code.UNKNOWN_ISSUER, "the token is from before the issuer changed")
        if claims.exp <= now:
            raise Refusal(Code.TOKEN_EXPIRED, "the token has expired")
        return claims

    def _check_agent(self, view: HeadState, agent: Agent | None, now: float) -> None:
        if agent is None or agent.status != "active":
            raise Refusal(Code.AGENT_BANNED, "its agent has been banned or evicted")
        if host := agent.evidence:
            refuse_if_blocked(view.blocks, blocks_on_caller(host.source, host.allocation, host.via))
            check_host(self._head.table.get(layout.allocation(host.source, host.allocation), now))

    def _read_published(self, kid: str | None) -> KeySet:
        stored = self._head.bucket.get(PUBLISHED_KEYS)
        try:
            if stored and kid in (keys := KeySet.parse(stored.body)).kids:
                return keys
        except Refusal:
            pass  # damage in our own bucket says nothing about the token
        raise Unavailable("the published keys are missing or damaged; the keys function repairs them")


def _check_standing(claims: OwnClaims, token_hash: str, view: HeadState, snapshot: Snapshot) -> None:
    if is_stopped(snapshot[layout.allocation(claims.source, claims.allocation)]):
        raise Refusal(Code.ALLOCATION_STOPPED, "its allocation has been stopped")
    written_as = view.index.written_as(claims.workload) or claims.workload
    covering = [
        Block("token", token_hash),
        *blocks_on_caller(claims.source, claims.allocation, claims.via),
        *blocks_on_identity(claims.identity, claims.workload, written_as),
    ]
    refuse_if_blocked(view.blocks, covering)
