"""Says whether one of Carnet's JWTs is still active, for a service that cannot wait for it to expire."""

import msgspec

from carnet.agents.rules import check_not_revoked
from carnet.allocations.rules import is_stopped
from carnet.api.audit import note_failure
from carnet.api.schemas.audit import AuditRecord
from carnet.api.schemas.public import Introspection
from carnet.authn.authenticator import Authenticator
from carnet.authn.jws import UnverifiedToken
from carnet.authn.key_sets import KeySet
from carnet.common.errors import Code, Refusal, Unavailable
from carnet.identities.claims import OwnClaims
from carnet.keys import documents
from carnet.revocation.blocks import Block, blocks_on_caller, blocks_on_identity, refuse_if_blocked
from carnet.storage import layout
from carnet.storage.head import HeadState
from carnet.storage.records import Agent, Record
from carnet.storage.table import ItemKey, Snapshot


class Introspector:
    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator = authenticator
        self._head, self._issuer = authenticator.head, authenticator.issuer
        self._published = KeySet()

    def introspect(self, text: str, audit: AuditRecord, now: float) -> Introspection:
        """Active only if Carnet signed it, it has not expired, and nothing that it came from was revoked."""

        def verify(state: HeadState) -> tuple[OwnClaims, list[ItemKey[Record]]]:
            token = UnverifiedToken.parse(text)
            audit.token_hash = token.hash
            claims = self._verify(state, token, now)
            agent = [layout.agent(claims.via.agent)] if claims.via.agent else []
            return claims, [layout.allocation(claims.source, claims.allocation), *agent]

        try:
            claims, state, snapshot = self._head.verify_and_read(verify, now)
            audit.source, audit.allocation, audit.jti = claims.source, claims.allocation, claims.jti
            audit.workload, audit.identity = claims.workload, claims.identity
            _check_not_stopped_or_blocked(claims, audit.token_hash or "", state, snapshot)
            if claims.via.agent:
                self._check_agent(state, snapshot[layout.agent(claims.via.agent)], now)
        except Refusal as refusal:
            if refusal.code is Code.NO_POLICY:
                raise
            note_failure(audit, refusal)  # RFC 7662: the caller is given no reason
            return Introspection(active=False)
        return msgspec.convert({**msgspec.to_builtins(claims), "active": True}, Introspection)

    def _verify(self, state: HeadState, token: UnverifiedToken, now: float) -> OwnClaims:
        kid = token.header.kid
        if state.keys is None or kid not in state.keys.trusted_kids:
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

    def _check_agent(self, state: HeadState, agent: Agent | None, now: float) -> None:
        # The agent itself is told to attest again in these two cases, but the caller here is someone else.
        if agent is None or agent.status == "evicted":
            raise Refusal(Code.AGENT_BANNED, "its agent has been banned or evicted")
        check_not_revoked(agent, state.blocks)
        self._authenticator.check_host(agent, now)

    def _read_published(self, kid: str | None) -> KeySet:
        stored = self._head.bucket.get(documents.bucket_key(documents.JWKS))
        try:
            if stored and kid in (keys := KeySet.parse(stored.body)).kids:
                return keys
        except Refusal:
            pass  # damage in our own bucket says nothing about the token
        raise Unavailable("the published keys are missing or damaged; the keys function repairs them")


def _check_not_stopped_or_blocked(
    claims: OwnClaims, token_hash: str, state: HeadState, snapshot: Snapshot
) -> None:
    if is_stopped(snapshot[layout.allocation(claims.source, claims.allocation)]):
        raise Refusal(Code.ALLOCATION_STOPPED, "its allocation has been stopped")
    declared_name = state.index.declared_name(claims.workload) or claims.workload
    covering = [
        Block("token", token_hash),
        *blocks_on_caller(claims.source, claims.allocation, claims.via),
        *blocks_on_identity(claims.identity, claims.workload, declared_name),
    ]
    refuse_if_blocked(state.blocks, covering)
