"""Runs the agent. One thread renews credentials, one waits for signals, and the main thread acts on both."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from signal import Signals
from typing import NamedTuple

from carnet.common.durations import parse_duration
from carnet.common.errors import Failure, Refusal, Unavailable
from carnet_agent import files, supervisor
from carnet_agent.agent import TICK_SECONDS, CredentialAgent
from carnet_agent.config import AgentConfig
from carnet_agent.outputs.base import OutputChange
from carnet_agent.supervisor import STOP_SIGNALS, ReceivedSignal, SupervisedCommand

# With valid saved credentials, how long to wait for the broker to refuse them before the command starts.
FIRST_REPLY_TIMEOUT_SECONDS = 2.0

log = logging.getLogger("carnet")


class StepResult(NamedTuple):
    """The agent's state after a step, copied so that the main thread shares nothing with it."""

    ready: bool
    failures: list[Failure]
    changed: list[OutputChange]
    environment: dict[str, str] | None


class Restored(NamedTuple):
    """The saved credentials were taken late, because the token was missing at the start."""

    result: StepResult


Event = StepResult | Restored | ReceivedSignal


class MainLoop:
    def __init__(
        self, config: AgentConfig, command: Sequence[str], *, once: bool, wait: float | None
    ) -> None:
        """`wait` is the time-out, in seconds, for getting ready. With `once`, nothing is renewed."""
        self._agent = CredentialAgent(config, time.time)
        self._command = SupervisedCommand(command, parse_duration(config.kill_timeout)) if command else None
        self._ready_file = files.absolute(config.ready_file) if config.ready_file else None
        self._once, self._wait_seconds = once, wait
        self._events: SimpleQueue[Event | Exception] = SimpleQueue()
        self._renewal_requested = threading.Event()

    def run(self) -> int:
        """Returns the exit code, negative for a signal. Raises `Failure` if the agent cannot get ready."""
        supervisor.block_signals()
        self._mark_ready(False)
        self._agent.restore()
        restored = self._step_result([])
        self._in_background(self._watch_signals)
        self._in_background(self._run_steps)
        started = self._start_up(restored)
        if isinstance(started, ReceivedSignal):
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

    def _start_up(self, latest: StepResult) -> StepResult | ReceivedSignal:
        began = restored_at = time.monotonic()
        while True:
            since, limit = (
                (restored_at, FIRST_REPLY_TIMEOUT_SECONDS) if latest.ready else (began, self._wait_seconds)
            )
            match self._next_event(None if limit is None else max(0, since + limit - time.monotonic())):
                case Restored(latest):
                    restored_at = time.monotonic()
                case StepResult() as latest:
                    _signal_pid_files(latest.changed)
                    for failure in latest.failures:
                        if isinstance(failure, Refusal):
                            raise failure
                    if latest.ready:
                        return latest
                case ReceivedSignal(number) as received if number in (*STOP_SIGNALS, Signals.SIGHUP):
                    return received
                case None if latest.ready:
                    log.warning("the broker is slow to answer: starting with the saved credentials")
                    return latest
                case None:
                    raise next(iter(latest.failures), Unavailable("the broker did not answer in time"))

    def _serve(self) -> int:
        command, ready = self._command, True
        while True:
            match self._next_event(TICK_SECONDS):
                case StepResult() as result:
                    if result.ready != ready:
                        ready = result.ready
                        self._note_readiness(ready)
                    _signal_pid_files(result.changed)
                    if command:
                        _notify_command(command, result)
                case ReceivedSignal(Signals.SIGCHLD):
                    pass
                case ReceivedSignal() as received if command:
                    command.forward(received)
                case ReceivedSignal(Signals.SIGHUP):
                    self._renewal_requested.set()
                case ReceivedSignal(number) if number in STOP_SIGNALS:
                    return 0
            if command and (code := command.reap()) is not None:
                return code

    def _next_event(self, timeout: float | None) -> Event | None:
        try:
            event = self._events.get(timeout=timeout)
        except Empty:
            return None
        if isinstance(event, Exception):
            # A thread has crashed. Exit and be restarted, or credentials would expire unnoticed.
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

    def _run_steps(self) -> None:
        while True:
            if self._agent.claim_saved():
                self._events.put(Restored(self._step_result([])))
            result = self._step_result(self._agent.step())
            self._events.put(result)
            if self._once and result.ready:
                return
            if self._renewal_requested.wait(self._agent.seconds_until_step()):
                self._renewal_requested.clear()
                self._agent.renew_now()

    def _step_result(self, changed: list[OutputChange]) -> StepResult:
        agent = self._agent
        return StepResult(
            agent.is_ready(every_allocation=self._once),
            list(agent.failures(every_allocation=self._once)),
            changed,
            agent.environment(),
        )

    def _note_readiness(self, ready: bool) -> None:
        if not ready:
            log.error("a credential has expired, and could not be renewed")
        with suppress(OSError):  # a full disk must not end the command
            self._mark_ready(ready)

    def _mark_ready(self, ready: bool) -> None:
        if self._ready_file and ready:
            files.replace(self._ready_file, b"", 0o644)
        elif self._ready_file:
            files.remove(self._ready_file)


def _notify_command(command: SupervisedCommand, result: StepResult) -> None:
    """Restarts the command once, or sends each signal once, however many outputs changed."""
    command.environment = result.environment or os.environ
    outputs = [change.output for change in result.changed if change.pid_file is None]
    if any(output.change_mode == "restart" for output in outputs):
        log.info("restarting the command with its new credentials")
        command.restart()
        return
    for name in {output.change_signal for output in outputs if output.change_signal}:
        command.send(Signals[name])


def _signal_pid_files(changed: list[OutputChange]) -> None:
    wanted = {
        (change.pid_file, change.output.change_signal)
        for change in changed
        if change.pid_file and change.output.change_signal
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
    if pid < 1:  # `kill` would signal a process group, or every process
        raise ValueError(pid)
    return pid
