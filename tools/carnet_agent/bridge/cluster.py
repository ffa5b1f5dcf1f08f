"""What a bridge needs to know of a cluster. Each method is called from a thread of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from carnet.api.schemas.public import AllocationView
from carnet.common.errors import Unavailable


class ClusterError(Unavailable):
    """The cluster failed or refused to answer. The bridge logs it and asks again."""


@dataclass(frozen=True)
class Census:
    """The ids in one listing. A listing can be stale, or filtered by permission."""

    live: set[str]
    ended: set[str]


class Cluster(Protocol):
    def keys(self) -> bytes:
        """The JWKS that verifies its tokens."""

    def census(self) -> Census:
        """Every allocation that the bridge may see."""

    def watch(self) -> Iterator[str]:
        """The id of each allocation whose tasks end after this call has returned.

        It ends, or raises, wherever it may have missed some.
        """

    def has_ended(self, allocation: AllocationView) -> bool:
        """By a direct, consistent read. A stop is final, so any doubt is False."""
