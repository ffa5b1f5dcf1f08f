"""When a key may start signing, when it should stop, and when it may be unpublished."""

from carnet.common.limits import DAY, HOUR, MAX_TTL
from carnet.common.schema import Frozen
from carnet.keys.keyring import KINDS, Keyring, SigningKey

# The last thing that a key signed expires a `MAX_TTL` after it retired. The hour is for skew and slow runs.
RETIRED_KEPT = MAX_TTL + HOUR
# A root's certificate lasts for its time as prepared and as active, and a year more in case rotation stalls.
ROOT_SPARE_LIFE = 365 * DAY
ROOT_DUE_BEFORE_END = 60 * DAY  # this long before its certificate ends, a root is rotated whatever the period
ROOT_UNUSABLE_BEFORE_END = 7 * DAY  # and this long before, it may no longer sign


class RotationSchedule(Frozen):
    period: int
    prepublication: int

    @property
    def active_time(self) -> int:
        """How long a key signs.

        At least `prepublication`: the next key is made when this one starts signing, and must wait that long.
        """
        return max(self.period, self.prepublication)

    @property
    def root_life(self) -> int:
        return 2 * self.active_time + ROOT_SPARE_LIFE

    def ready_at(self, prepared: SigningKey) -> int | None:
        """None until the key has been seen at the public URL."""
        return None if prepared.readable_since is None else prepared.readable_since + self.prepublication

    def is_ready(self, prepared: SigningKey, now: int) -> bool:
        ready_at = self.ready_at(prepared)
        return ready_at is not None and ready_at <= now

    def due_at(self, active: SigningKey) -> int:
        due = active.since + self.active_time
        return min(due, active.certificate.not_after - ROOT_DUE_BEFORE_END) if active.certificate else due

    def overdue(self, ring: Keyring, now: int) -> int:
        """Seconds by which the most overdue active key is past its rotation time, or 0."""
        active = [key for kind in KINDS if (key := ring.first(kind, "active"))]
        return max([0, *(now - self.due_at(key) for key in active)])


def unpublish_at(retired: SigningKey) -> int:
    return retired.since + RETIRED_KEPT


def can_sign(ring: Keyring, key: SigningKey, now: int) -> bool:
    if key.lost:
        return False
    if key.certificate is None:
        return True
    in_domain = ring.trust_domain in (None, key.certificate.trust_domain)
    return in_domain and now < key.certificate.not_after - ROOT_UNUSABLE_BEFORE_END
