"""One run of the keys function: the effects that the rotation plan calls for, in a safe order."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from carnet.api.schemas.keys import KeyList, KeyView
from carnet.common.errors import Code, Refusal, Unavailable, quoted
from carnet.common.limits import HOUR
from carnet.common.names import TRUST_DOMAIN
from carnet.keys import documents, orphan_keys, plan
from carnet.keys.keyring import KINDS, Intent, Keyring, Kind, SigningKey
from carnet.keys.kms import KmsKeyring
from carnet.keys.schedule import RotationSchedule, can_sign, gone_at
from carnet.keys.store import KeyringStore
from carnet.runtime.telemetry import log

SUPPLY_ROUNDS = 5  # an empty ring takes three; the rest are for races lost to other runs
KMS_MAY_LAG = HOUR  # before "no such key" is believed of a key that has just changed


@dataclass
class Rotation:
    store: KeyringStore
    kms: KmsKeyring
    fetch_public: Callable[[str], bytes]
    schedule: RotationSchedule
    now: int
    warnings: list[str] = field(default_factory=list)

    def deploy(self, issuer: str, *, may_change: bool, may_go_back: bool) -> None:
        self._update(partial(plan.set_issuer, issuer=issuer, may_change=may_change, may_go_back=may_go_back))
        self._tend()

    def maintain(self) -> None:
        with self._upkeep("reading the policy"):
            self._update(partial(plan.follow_policy, policy=self.store.policy(self.now), now=self.now))
        self._tend()
        with self._upkeep("sweeping"):
            ring = self._update(partial(orphan_keys.forget_old, now=self.now))
            if orphan_keys.sweep_is_due(ring, self.now):
                self._update(partial(orphan_keys.sweep, strays=self.kms.strays(ring.knows), now=self.now))
        self._destroy_withdrawn()

    def rotate(self, kind: Kind, *, emergency: bool) -> None:
        ring = self.store.read(self.now)
        outgoing = ring.first(kind, "active")
        if outgoing is None or not plan.is_wanted(ring, kind):
            message = "no root is in use, since the policy has no x509 identity"
            raise Refusal(Code.KEY_NOT_FOUND, message if kind == "root" else "the deploy has not made a key")
        self._ready_successor(kind)
        if not emergency:
            self._look(kind)
        self._update(lambda ring: plan.rotate(ring, outgoing, self.schedule, self.now, emergency=emergency))
        self._finish(kind)

    def revoke(self, kid: str) -> None:
        key = next((key for key in self.store.read(self.now).keys if key.kid == kid), None)
        if key and key.state == "active":
            self._ready_successor(key.kind)
        self._update(partial(plan.revoke, kid=kid, now=self.now))
        try:
            self.store.publish(self.now)
        except Unavailable as fault:
            message = "the key signs no more, but may still be published; revoke it again"
            raise Unavailable(message, cause=fault.detail.get("cause")) from None
        self._finish(*KINDS)
        self._destroy_withdrawn()

    def ensure_root(self, trust_domain: str) -> None:
        if not TRUST_DOMAIN.allows(trust_domain):
            raise Refusal(Code.INVALID_REQUEST, f"{quoted(trust_domain)} is not a trust domain")
        ring = self._update(partial(plan.ask_for_root, trust_domain=trust_domain, now=self.now))
        self._check(key for key in ring.of("root") if key.state != "retired")
        self.store.publish(self.now)
        ring = self._supply("root")
        root = ring.first("root", "active")
        if not (root and ring.trust_domain == trust_domain and can_sign(ring, root, self.now)):
            raise Unavailable("another policy is being applied; try again", cause="Contention")
        self._finish("root")

    def listing(self) -> KeyList:
        ring = self.store.read(self.now)
        keys = [self._view(key) for kind in KINDS for key in ring.of(kind)]
        return KeyList(
            keys=keys, overdue_seconds=self.schedule.overdue(ring, self.now), warnings=self.warnings
        )

    def _tend(self) -> None:
        for key in self._check(self.store.read(self.now).keys).keys:
            with self._upkeep(f"repairing the policy of key {key.kid}"):
                if not key.lost and self.kms.repair_policy(key):
                    log.warning("key policy repaired", extra={"kid": key.kid, "arn": key.arn})
        # Before any repair of the documents, to see what verifiers have been seeing.
        for kind in KINDS:
            self._look(kind)
        self._advance()
        with self._upkeep("publishing"):
            self.store.publish(self.now)
        self._finish(*KINDS)

    def _ready_successor(self, kind: Kind) -> None:
        if prepared := self.store.read(self.now).first(kind, "prepared"):
            self._check([prepared])
        with self._upkeep(f"preparing a {kind} key"):
            self._supply(kind)

    def _finish(self, *kinds: Kind) -> None:
        """What follows any change: the next key is made, and starts its wait."""
        for kind in kinds:
            with self._upkeep(f"preparing the next {kind} key"):
                prepared = self._supply(kind).first(kind, "prepared")
                if prepared and prepared.readable_since is None:
                    self._look(kind)

    def _supply(self, kind: Kind) -> Keyring:
        """Makes and publishes keys until one is active and another is prepared."""
        for _ in range(SUPPLY_ROUNDS):
            ring = self._advance()
            if plan.lacks_successor(ring, kind):
                self._make(kind)
            elif all(key.published for key in ring.of(kind)):
                return ring
            self.store.publish(self.now)
        raise Unavailable("too many changes of keys at once; try again", cause="Contention")

    def _make(self, kind: Kind) -> None:
        intent = Intent(secrets.token_hex(16), kind, self.now)
        ring = self._update(partial(orphan_keys.intend, intent=intent))
        if intent not in ring.intents:
            return
        if kind == "root" and ring.trust_domain:
            key = self.kms.make_root(intent, ring.trust_domain, self.schedule.root_life)
        else:
            key = self.kms.make_token_key(intent)
        self._update(partial(orphan_keys.admit, intent=intent, key=key, now=self.now))

    def _check(self, keys: Iterable[SigningKey]) -> Keyring:
        """Finds the keys that were disabled or deleted behind our back."""
        lost = {}
        for key in keys:
            with self._upkeep(f"checking key {key.kid}"):
                enabled = self.kms.is_enabled(key.arn)
                if enabled is not None or key.since + KMS_MAY_LAG <= self.now:
                    lost[key.kid] = not enabled
                if lost.get(key.kid) and not key.lost:
                    log.warning("key was disabled or deleted in KMS", extra={"kid": key.kid, "arn": key.arn})
        return self._update(partial(plan.note_lost, lost=lost))

    def _look(self, kind: Kind) -> None:
        """Reads the public URL as a verifier would. Silence is no news: a new domain may not resolve."""
        ring = self.store.read(self.now)
        keys = [key for key in ring.of(kind) if key.published]
        if not keys:
            return
        url = ring.issuer + documents.path_of(documents.WHERE_VERIFIERS_LOOK[kind])
        try:
            document = self.fetch_public(url)
        except Unavailable as fault:
            log.warning("the public URL cannot be read", extra={"url": url, **fault.detail})
            return
        readable = {key.kid: documents.holds(document, key) for key in keys}
        self._update(partial(plan.note_readable, readable=readable, now=self.now))

    def _destroy_withdrawn(self) -> None:
        with self._upkeep("deleting keys"):
            for gone in self.store.read(self.now).withdrawn:
                if not gone.destroyed:
                    with self._upkeep(f"deleting {gone.arn}"):
                        self.kms.destroy(gone.arn)
                        self._update(partial(orphan_keys.note_destroyed, arn=gone.arn))

    def _advance(self) -> Keyring:
        return self._update(partial(plan.advance, schedule=self.schedule, now=self.now))

    def _update(self, step: Callable[[Keyring], Keyring]) -> Keyring:
        return self.store.update(step, self.now)

    @contextmanager
    def _upkeep(self, doing: str) -> Iterator[None]:
        """A step whose failure must not hold back the others. The next run takes it up."""
        try:
            yield
        except Unavailable as fault:
            log.warning(f"{doing} failed", extra=fault.detail)
            self.warnings.append(f"{doing} failed: {fault.message} ({fault.detail.get('cause')})")

    def _view(self, key: SigningKey) -> KeyView:
        until = {"active": self.schedule.due_at(key), "retired": gone_at(key)}
        return KeyView(
            kid=key.kid,
            kind=key.kind,
            state=key.state,
            arn=key.arn,
            jwk=documents.entry(key),
            since=key.since,
            until=until.get(key.state),
            readable_since=key.readable_since,
            ready_at=self.schedule.ready_at(key) if key.state == "prepared" else None,
            lost=key.lost,
            trust_domain=key.certificate.trust_domain if key.certificate else None,
            not_after=key.certificate.not_after if key.certificate else None,
        )
