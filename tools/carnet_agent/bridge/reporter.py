"""The part that all bridges share: four loops, so that a fault in one holds up no other."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from carnet.api import routes
from carnet.api.schemas.public import AllocationReport, Report
from carnet.authn.key_sets import KeySet
from carnet.common.errors import Failure, Refusal, Unavailable
from carnet.common.limits import MAX_BATCH, MINUTE
from carnet_agent.attested import AttestedAgent
from carnet_agent.bridge.cluster import Cluster
from carnet_agent.client import Backoff

Chore = Callable[[], object]

log = logging.getLogger("carnet")


@dataclass(frozen=True)
class Pace:
    """Seconds between rounds."""

    keys: float = 2  # a key can start signing the moment it is made
    reconcile: float = MINUTE
    again: float = 1  # for a watch or a chore that has ended


class Reporter:
    """Everything that it sends is safe to repeat, so two may serve one source at once."""

    def __init__(self, cluster: Cluster, agent: AttestedAgent, source: str, pace: Pace | None = None) -> None:
        self._cluster, self._agent, self._pace = cluster, agent, pace or Pace()
        self._source = source
        self._path = {"source": source}
        self._offered_keys: bytes | None = None
        self._keys_outcome: str | None = None
        self._keys_lock = threading.Lock()
        self._own_kids: set[str] = set()  # also those that the cluster has since withdrawn
        self._strange_kids: set[str] = set()
        self._unsent: set[str] = set()
        self._sent: set[str] = set()
        self._stops_lock = threading.Lock()
        self._stops_waiting = threading.Event()
        self._reconcile_now = threading.Event()
        self._closing = threading.Event()
        self._crash: Exception | None = None

    def run(self, chores: Iterable[Chore] = ()) -> None:
        """Until `close`. A refusal at the start is raised, since only a person can mend it."""
        self._introduce()
        self._reconcile_now.set()
        loops: list[tuple[Chore, float]] = [
            (self.push_changed_keys, self._pace.keys),
            (self._follow, self._pace.again),
            (self._reconcile_when_due, 0),
            (self._send_when_waiting, 0),
            *((chore, self._pace.again) for chore in chores),
        ]
        for loop in loops:
            threading.Thread(target=self._repeat, args=loop, daemon=True).start()
        self._closing.wait()
        if self._crash:
            raise self._crash

    def close(self) -> None:
        for event in (self._closing, self._stops_waiting, self._reconcile_now):
            event.set()

    def push_changed_keys(self, *, even_unchanged: bool = False) -> None:
        with self._keys_lock:  # or an older reading could overtake a newer one
            keys = self._cluster.keys()
            if keys == self._offered_keys and not even_unchanged:
                return
            try:
                reply = self._agent.call(routes.PUSH_KEYS, keys, path=self._path)
            except Refusal as refusal:  # as for a source whose keys the broker fetches: stops still count
                outcome, level, news = (
                    str(refusal.code),
                    logging.WARNING,
                    f"keys not taken: {refusal.message}",
                )
            else:
                outcome = ", ".join(reply.kids)
                level, news = logging.INFO, f"pushed keys {outcome}"
            if outcome != self._keys_outcome:
                log.log(level, "%s", news)
            self._offered_keys, self._keys_outcome = keys, outcome

    def reconcile(self) -> None:
        """Catches the stops that the watch missed."""
        census = self._cluster.census()
        with self._stops_lock:
            self._sent &= census.ended  # the rest are gone from the cluster, and will not be heard of again
        self._note_stops(census.ended)
        self._own_kids.update(KeySet.parse(self._cluster.keys()).kids)
        strange_kids = set()
        for allocation in self._agent.allocations(routes.LIST_RUNNING, **self._path):
            if allocation.id in census.live or allocation.id in self._unsent:
                continue
            if allocation.id in census.ended:
                self._note_stops([allocation.id], even_sent=True)
            elif allocation.kid and allocation.kid not in self._own_kids:
                strange_kids.add(allocation.kid)  # every other cluster's allocations are absent from this one
            elif self._cluster.has_ended(allocation):
                self._note_stops([allocation.id], even_sent=True)
        self._warn_of(strange_kids)
        # Only now, so that a bridge that cannot see its cluster falls silent and raises the alarm.
        self._agent.call(routes.REPORT_ALLOCATIONS, Report([]), path=self._path)
        self.push_changed_keys(even_unchanged=True)  # the broker drops keys when their pusher is evicted

    def send_stops(self) -> None:
        """Also those that the broker has not seen: their tokens are still valid, and could turn up yet."""
        with self._stops_lock:
            waiting = sorted(self._unsent)
        for start in range(0, len(waiting), MAX_BATCH):
            batch = waiting[start : start + MAX_BATCH]
            report = Report([AllocationReport(allocation, "stopped") for allocation in batch])
            self._agent.call(routes.REPORT_ALLOCATIONS, report, path=self._path)
            with self._stops_lock:
                self._unsent.difference_update(batch)
                self._sent.update(batch)
            log.info("reported as stopped: %s", " ".join(batch))

    def _warn_of(self, strange_kids: set[str]) -> None:
        if news := strange_kids - self._strange_kids:
            log.warning(
                "allocations of %s that were signed by key %s are left running: this cluster has no such "
                "key. Is it the right cluster for that source?",
                self._source,
                ", ".join(sorted(news)),
            )
        self._strange_kids = strange_kids

    def _note_stops(self, allocations: Iterable[str], *, even_sent: bool = False) -> None:
        with self._stops_lock:
            self._unsent.update(each for each in allocations if even_sent or each not in self._sent)
        self._stops_waiting.set()

    def _introduce(self) -> None:
        backoff = Backoff()
        while not self._closing.is_set():
            try:
                next(self._agent.allocations(routes.LIST_RUNNING, **self._path), None)
            except Unavailable as fault:
                self._back_off(backoff, fault)
            else:
                log.info("reporting for source %s as %s", self._source, self._agent.agent_id)
                return

    def _follow(self) -> None:
        ended = self._cluster.watch()
        self._reconcile_now.set()  # for the gap before this watch
        for allocation in ended:
            self._note_stops([allocation])

    def _reconcile_when_due(self) -> None:
        self._on(self._reconcile_now, self.reconcile, or_after=self._pace.reconcile)

    def _send_when_waiting(self) -> None:
        self._on(self._stops_waiting, self.send_stops)

    def _on(self, signal: threading.Event, work: Chore, or_after: float | None = None) -> None:
        signal.wait(or_after)
        if self._closing.is_set():
            return
        signal.clear()
        try:
            work()
        except Exception:
            signal.set()  # it is still to be done
            raise

    def _repeat(self, step: Chore, pause: float) -> None:
        backoff = Backoff()
        while not self._closing.is_set():
            started = time.monotonic()
            try:
                step()
            except (Failure, OSError) as failure:
                if time.monotonic() - started > MINUTE:  # a watch that broke after running well
                    backoff.reset()
                self._back_off(backoff, failure)
            except Exception as bug:  # noqa: BLE001 - raised by `run`: half a bridge would look like a whole one
                self._crash = bug
                self.close()
            else:
                backoff.reset()
                self._closing.wait(pause)

    def _back_off(self, backoff: Backoff, failure: Exception) -> None:
        seconds = backoff.after(failure)
        cause = f"{failure.code}: {failure}" if isinstance(failure, Refusal) else failure
        log.warning("%s; trying again in %.0f s", cause, seconds)
        self._closing.wait(seconds)
