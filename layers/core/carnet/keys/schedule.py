"""When a key may start signing, when it should stop, and when it may go."""

from dataclasses import dataclass

from carnet.common.limits import DAY, HOUR, MAX_TTL
from carnet.keys.keyring import KINDS, Keyring, SigningKey

# The last thing that a key signed expires a `MAX_TTL` after it retired. The hour is for skew and slow runs.
RETIRED_KEPT = MAX_TTL + HOUR
# A root outlives its two turns, as prepared and as active, by a year, in case rotation stalls.
ROOT_SPARE_LIFE = 365 * DAY
# Before its certificate ends, a root first falls due whatever the period, and then may sign no more.
ROOT_DUE_BEFORE_END = 60 * DAY
ROOT_SPENT_BEFORE_END = 7 * DAY


@dataclass(frozen=True)
class RotationSchedule:
    period: int
    prepublication: int

    @property
    def turn(self) -> int:
        """How long a key signs: its successor is made when it starts, and must be prepublished."""
        return max(self.period, self.prepublication)

    @property
    def root_life(self) -> int:
        return 2 * self.turn + ROOT_SPARE_LIFE

    def ready_at(self, prepared: SigningKey) -> int | None:
        """None until the key has been seen at the public URL."""
        return None if prepared.readable_since is None else prepared.readable_since + self.prepublication

    def is_ready(self, prepared: SigningKey, now: int) -> bool:
        ready_at = self.ready_at(prepared)
        return ready_at is not None and ready_at <= now

    def due_at(self, active: SigningKey) -> int:
        due = active.since + self.turn
        return min(due, active.certificate.not_after - ROOT_DUE_BEFORE_END) if active.certificate else due

    def overdue(self, ring: Keyring, now: int) -> int:
        """Seconds by which the latest rotation is late."""
        active = [key for kind in KINDS if (key := ring.first(kind, "active"))]
        return max([0, *(now - self.due_at(key) for key in active)])


def gone_at(retired: SigningKey) -> int:
    return retired.since + RETIRED_KEPT


def can_sign(ring: Keyring, key: SigningKey, now: int) -> bool:
    if key.lost:
        return False
    if key.certificate is None:
        return True
    in_domain = ring.trust_domain in (None, key.certificate.trust_domain)
    return in_domain and now < key.certificate.not_after - ROOT_SPENT_BEFORE_END
