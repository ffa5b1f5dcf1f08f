"""A run of the agent: a thread for the broker, one for signals, and the main one, which acts on both."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from signal import Signals
from time import monotonic
from typing import NamedTuple

from carnet.common.durations import parse_duration
from carnet.common.errors import Failure, Refusal, Unavailable
from carnet_agent import files, supervisor
from carnet_agent.config import Config
from carnet_agent.holder import Slot
from carnet_agent.keeper import TICK, Keeper
from carnet_agent.supervisor import STOPPING, Command, Signalled

# With valid credentials on disk, how long the broker gets to refuse them before the command starts.
PATIENCE = 2.0

log = logging.getLogger("carnet")


class Progress(NamedTuple):
    """The keeper's state after a step, copied so that the main thread shares nothing with it."""

    ready: bool
    failures: list[Failure]
    changed: list[Slot]
    environment: dict[str, str] | None


class Run:
    def __init__(self, config: Config, command: Sequence[str], *, once: bool, wait: float | None) -> None:
        """`wait` bounds the time until every output is in place. With `once`, nothing is renewed."""
        self._keeper = Keeper(config)
        self._command = Command(command, parse_duration(config.kill_timeout)) if command else None
        self._ready_file = files.absolute(config.ready_file) if config.ready_file else None
        self._once, self._wait = once, wait
        self._events: SimpleQueue[Progress | Signalled | Exception] = SimpleQueue()
        self._asked_to_renew = threading.Event()

    def until_it_ends(self) -> int:
        """The exit code, negative for a signal."""
        supervisor.hold_signals()
        self._mark_ready(False)
        self._keeper.restore()
        restored = self._progress([])
        self._in_background(self._watch_signals)
        self._in_background(self._keep_fresh)
        started = self._start_up(restored)
        if isinstance(started, Signalled):
            return -started.number
        self._mark_ready(True)
        if self._once and not self._command:
            return 0
        try:
            if self._command:
                self._command.environment = started.environment or os.environ
                self._command.start()
            return self._serve()
        finally:
            self._mark_ready(False)

    def _start_up(self, latest: Progress) -> Progress | Signalled:
        began = monotonic()
        while True:
            limit = PATIENCE if latest.ready else self._wait
            match self._next_event(None if limit is None else max(0, began + limit - monotonic())):
                case Progress() as latest:
                    _signal_pid_files(latest.changed)
                    for failure in latest.failures:
                        if isinstance(failure, Refusal):
                            raise failure
                    if latest.ready:
                        return latest
                case Signalled(number) as received if number in (*STOPPING, Signals.SIGHUP):
                    return received
                case None if latest.ready:
                    log.warning("the broker is slow to answer: starting with the saved credentials")
                    return latest
                case None:
                    raise next(iter(latest.failures), Unavailable("the broker did not answer in time"))

    def _serve(self) -> int:
        command, ready = self._command, True
        while True:
            match self._next_event(TICK):
                case Progress() as progress:
                    if progress.ready != ready:
                        ready = progress.ready
                        self._note_readiness(ready)
                    _signal_pid_files(progress.changed)
                    if command:
                        _tell(command, progress)
                case Signalled(Signals.SIGCHLD):
                    pass
                case Signalled() as received if command:
                    command.forward(received)
                case Signalled(Signals.SIGHUP):
                    self._asked_to_renew.set()
                case Signalled(number) if number in STOPPING:
                    return 0
            if command and (code := command.reap()) is not None:
                return code

    def _next_event(self, timeout: float | None) -> Progress | Signalled | None:
        try:
            event = self._events.get(timeout=timeout)
        except Empty:
            return None
        if isinstance(
            event, Exception
        ):  # better to end, and be restarted, than to let credentials run out unseen
            if self._command:
                self._command.send(Signals.SIGTERM)
            raise event
        return event

    def _in_background(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:  # noqa: BLE001  # the main thread raises it
                self._events.put(error)

        threading.Thread(target=guarded, daemon=True).start()

    def _watch_signals(self) -> None:
        while True:
            self._events.put(supervisor.next_signal())

    def _keep_fresh(self) -> None:
        while True:
            progress = self._progress(self._keeper.step())
            self._events.put(progress)
            if self._once and progress.ready:
                return
            if self._asked_to_renew.wait(self._keeper.pause()):
                self._asked_to_renew.clear()
                self._keeper.renew_now()

    def _progress(self, changed: list[Slot]) -> Progress:
        keeper, whole = self._keeper, self._once
        return Progress(
            keeper.is_ready(whole=whole), list(keeper.failures(whole=whole)), changed, keeper.environment()
        )

    def _note_readiness(self, ready: bool) -> None:
        if not ready:
            log.error("a credential has expired, and could not be renewed")
        with suppress(OSError):  # a full disk is no reason to end the command
            self._mark_ready(ready)

    def _mark_ready(self, ready: bool) -> None:
        if self._ready_file and ready:
            files.replace(self._ready_file, b"", 0o644)
        elif self._ready_file:
            files.remove(self._ready_file)


def _tell(command: Command, progress: Progress) -> None:
    """However many outputs changed together, one restart, or each signal once."""
    command.environment = progress.environment or os.environ
    outputs = [slot.output for slot in progress.changed if slot.output.pid_file is None]
    if any(output.change_mode == "restart" for output in outputs):
        log.info("restarting the command with its new credentials")
        command.restart()
        return
    for name in {output.change_signal for output in outputs if output.change_signal}:
        command.send(Signals[name])


def _signal_pid_files(changed: list[Slot]) -> None:
    wanted = {
        (slot.holder.layout.path(slot.output.pid_file), slot.output.change_signal)
        for slot in changed
        if slot.output.pid_file and slot.output.change_signal
    }
    for path, name in wanted:
        try:
            os.kill(_read_pid(path), Signals[name])
        except FileNotFoundError:
            log.info("%s is missing, so no process got %s", path, name)
        except (OSError, ValueError, OverflowError):
            log.warning("%s does not name a process that the agent can signal", path)


def _read_pid(path: Path) -> int:
    pid = int(path.read_bytes())
    if pid < 1:  # `kill` would take it for a whole group, or for every process
        raise ValueError(pid)
    return pid
