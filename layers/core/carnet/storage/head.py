"""The head: three small items that say whether anything a function has cached is out of date.

Every request that is let in reads it consistently, so access that was taken away is gone by the next one.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from carnet.common.errors import Failure, Unavailable
from carnet.policy.index import PolicyIndex
from carnet.revocation.blocks import Block
from carnet.runtime.settings import Settings
from carnet.storage import layout
from carnet.storage.bucket import Bucket
from carnet.storage.policies import PolicyStore, require_policy
from carnet.storage.records import BlockRecord, KeyHead, Push, Record
from carnet.storage.table import ItemKey, Snapshot, Table

T = TypeVar("T")

# A bad token may cost one look at the head this often, in case it is the cache that is wrong.
RECHECK_INTERVAL = 1.0
MOST_RELOADS = 3


@dataclass(frozen=True, eq=False)
class HeadState:
    """What one state of the head names."""

    index: PolicyIndex
    blocks: frozenset[Block]
    keys: KeyHead | None
    pushed: dict[str, Push]
    blocks_version: str
    revisions: tuple[str | None, ...]


class Head:
    def __init__(self, settings: Settings) -> None:
        self.table = Table(settings.table, settings.aws_timeout)
        self.bucket = Bucket(settings.bucket, settings.aws_timeout)
        self.policies = PolicyStore(self.bucket)
        self._view: HeadState | None = None
        self._read_at = self._rechecked_at = float("-inf")

    def read(self, keys: Iterable[ItemKey[Record]], now: float) -> tuple[HeadState, Snapshot]:
        """The head and `keys`, in one consistent read."""
        snapshot = self.table.read([*layout.HEAD, *keys], now)
        revisions = tuple(item.revision if (item := snapshot[key]) else None for key in layout.HEAD)
        if self._view is None or self._view.revisions != revisions:
            self._view = self._load(snapshot, revisions, now)
        self._read_at = now
        return self._view, snapshot

    def recent(self, now: float, *, max_age: float) -> HeadState:
        """For what neither gives nor refuses access."""
        if self._view and abs(now - self._read_at) < max_age:
            return self._view
        return self.read([], now)[0]

    def authenticate(
        self, verify: Callable[[HeadState], tuple[T, Sequence[ItemKey[Record]]]], now: float
    ) -> tuple[T, HeadState, Snapshot]:
        """Verify against the cache, read the head with the records that `verify` asks for, and verify
        again if the head has moved. What comes back has passed under the head that was read with it."""
        view, snapshot = (self._view, None) if self._view else self.read([], now)
        for _ in range(MOST_RELOADS + 1):
            try:
                verified, keys = verify(view)
            except Failure:
                if snapshot is not None or not self._may_recheck(now):
                    raise
                latest, snapshot = self.read([], now)
                if latest is view:
                    raise
            else:
                latest = view
                if snapshot is None or not all(key in snapshot.records for key in keys):
                    latest, snapshot = self.read(keys, now)
                if latest is view:
                    return verified, view, snapshot
            view = latest
        raise Unavailable("the policy keeps changing; try again")

    def _may_recheck(self, now: float) -> bool:
        if abs(now - self._rechecked_at) >= RECHECK_INTERVAL:
            self._rechecked_at = now
            return True
        if self._read_at < self._rechecked_at:  # the last look failed, so nothing vouches for the cache
            raise Unavailable("the policy could not be read; try again")
        return False

    def _load(self, snapshot: Snapshot, revisions: tuple[str | None, ...], now: float) -> HeadState:
        policy, pushed = require_policy(snapshot[layout.POLICY_HEAD]), snapshot[layout.PUSHED_HEAD]
        if self._view and self._view.blocks_version == policy.blocks_version:
            blocks = self._view.blocks
        elif policy.blocks_version:
            blocks = frozenset(record.block for record in self.table.all(BlockRecord, layout.BLOCKS, now))
        else:
            blocks = frozenset()
        index = self.policies.policy_index(policy.version)
        sources = pushed.sources if pushed else {}
        return HeadState(index, blocks, snapshot[layout.KEY_HEAD], sources, policy.blocks_version, revisions)
