"""When a repeated task is next due: after a given wait if it succeeded, or after a back-off if it failed."""

import logging
from collections.abc import Callable

from carnet.common.durations import format_duration
from carnet.common.errors import Failure, Refusal, Unavailable
from carnet_agent.client import Backoff

log = logging.getLogger("carnet")

# Seconds since the epoch. It must be the wall clock, because the monotonic clock stops during a suspend.
Clock = Callable[[], float]


class RetryTimer:
    """The timer of one task. A new one is due at once."""

    def __init__(self, clock: Clock) -> None:
        self.failure: Failure | None = None  # of the last attempt
        self._clock = clock
        self._started_at = self._due_at = 0.0
        self._backoff = Backoff()

    @property
    def seconds_left(self) -> float:
        """Zero if the clock was set back to before the wait began."""
        now = self._clock()
        return max(0.0, self._due_at - now) if now >= self._started_at else 0.0

    @property
    def is_due(self) -> bool:
        return not self.seconds_left

    def succeeded(self, *, next_in: float) -> None:
        self.failure = None
        self._backoff.reset()
        self._wait(next_in)

    def failed(self, task: object, error: Failure | OSError) -> None:
        """Logs the failure, and backs off."""
        self.failure = failure = as_failure(error)
        self._wait(seconds := self._backoff.after(failure))
        level = logging.ERROR if isinstance(failure, Refusal) else logging.WARNING
        delay = format_duration(round(seconds))
        log.log(level, "%s: %s: %s; next try in %s", task, failure.code, failure.message, delay)

    def make_due(self) -> None:
        self._wait(0)

    def _wait(self, seconds: float) -> None:
        self._started_at = self._clock()
        self._due_at = self._started_at + seconds


def as_failure(error: Failure | OSError) -> Failure:
    """An `OSError`, such as a full disk, counts as a temporary fault."""
    if isinstance(error, Failure):
        return error
    return Unavailable(f"{error.filename}: {error.strerror}", retry_after=0)
