"""When a thing is next due. By the wall clock, since the monotonic one stands still during a suspend."""

import logging
import time

from carnet.common.durations import format_duration
from carnet.common.errors import Failure, Refusal, Unavailable
from carnet_agent.client import Backoff

log = logging.getLogger("carnet")


class Schedule:
    """Due at once, until told to wait."""

    def __init__(self) -> None:
        self.failure: Failure | None = None
        self._since = self._until = 0.0
        self._backoff = Backoff()

    @property
    def remaining(self) -> float:
        """Nothing remains of a wait once the clock is set back to before it began."""
        now = time.time()
        return max(0.0, self._until - now) if now >= self._since else 0.0

    @property
    def is_due(self) -> bool:
        return not self.remaining

    def succeeded(self, *, next_in: float) -> None:
        self.failure = None
        self._backoff.reset()
        self._wait(next_in)

    def failed(self, what: object, error: Failure | OSError) -> None:
        self.failure = failure = as_failure(error)
        self._wait(wait := self._backoff.after(failure))
        level = logging.ERROR if isinstance(failure, Refusal) else logging.WARNING
        later = format_duration(round(wait))
        log.log(level, "%s: %s: %s; next try in %s", what, failure.code, failure.message, later)

    def bring_forward(self) -> None:
        self._wait(0)

    def _wait(self, seconds: float) -> None:
        self._since = time.time()
        self._until = self._since + seconds


def as_failure(error: Failure | OSError) -> Failure:
    """A full disk, like an outage, may pass."""
    if isinstance(error, Failure):
        return error
    return Unavailable(f"{error.filename}: {error.strerror}", retry_after=0)
