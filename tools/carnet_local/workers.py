"""Simulates Lambda: each instance of a function is a separate process that handles one event at a time."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Condition
from typing import Any

from carnet_local.template import STACK_ROOT, FunctionSpec

INSTANCES = 4  # of each function; more requests than this wait their turn

LogWriter = Callable[[FunctionSpec, str, list[str]], None]


class FunctionError(Exception):
    """A handler raised, timed out or died. `payload` is the error that Lambda would return."""

    def __init__(self, payload: dict[str, str]) -> None:
        super().__init__(f"{payload['errorType']}: {payload['errorMessage']}")
        self.payload = payload


class Runtime:
    """The process that instances are forked from. It inherits nothing of the user's environment."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "carnet_local.runtime", str(STACK_ROOT)],
                stdin=theirs.fileno(),
                env={
                    "AWS_CONFIG_FILE": os.devnull,
                    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
                    "AWS_EC2_METADATA_DISABLED": "true",
                    "NO_PROXY": "*",
                    "PYTHONPATH": os.pathsep.join(path for path in sys.path if path),
                    "PYTHONUTF8": "1",
                    "TZ": "UTC",
                },
                start_new_session=True,  # Ctrl-C reaches only the stack, which then stops this process
            )

    def fork(self, output: Path) -> Connection:
        ours, theirs = socket.socketpair()
        with theirs, output.open("ab") as file:
            socket.send_fds(self._socket, [b"."], [theirs.fileno(), file.fileno()])
        return Connection(ours.detach())

    def close(self) -> None:
        self._socket.close()
        self._process.kill()
        self._process.wait()


class Instance:
    def __init__(self, runtime: Runtime, spec: FunctionSpec, environment: Mapping[str, str]) -> None:
        self._spec, self.alive = spec, True
        self.log_stream = uuid.uuid4().hex
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115 - lives as long as the instance
        self._channel = runtime.fork(Path(self._output.name))
        self.pid: int = self._channel.recv()
        self._channel.send(
            {
                **environment,
                "_HANDLER": spec.handler,
                "AWS_LAMBDA_FUNCTION_NAME": spec.arn.rpartition(":")[2],
                "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(spec.memory),
                "AWS_LAMBDA_LOG_GROUP_NAME": spec.log_group,
                "AWS_LAMBDA_LOG_STREAM_NAME": self.log_stream,
            }
        )

    def invoke(self, event: object, clock_offset: float) -> Any:
        timeout = self._spec.timeout
        try:
            self._channel.send((json.dumps(event), str(uuid.uuid4()), self._spec.arn, timeout, clock_offset))
            if not self._channel.poll(timeout):
                self.kill()
                message = f"Task timed out after {timeout} seconds"
                raise FunctionError({"errorType": "Sandbox.Timedout", "errorMessage": message})
            returned, payload = self._channel.recv()
        except (EOFError, OSError):
            self.alive = False
            raise FunctionError(
                {"errorType": "Runtime.ExitError", "errorMessage": "Runtime exited"}
            ) from None
        if not returned:
            raise FunctionError(json.loads(payload))
        return json.loads(payload)

    def new_output(self) -> list[str]:
        return [line.decode(errors="replace") for line in self._output.read().splitlines()]

    def kill(self) -> None:
        if self.alive:
            self.alive = False
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def close(self) -> None:
        self._channel.close()
        self._output.close()


class LocalFunction:
    """A Lambda function. An event goes to the first free instance, so sequential requests share one."""

    def __init__(self, runtime: Runtime, spec: FunctionSpec, write_log: LogWriter) -> None:
        self.spec = spec
        self.environment: dict[str, str] = {}  # read when an instance starts
        self.slots = range(INSTANCES)  # the instances that may take an event
        self.clock_offset = 0.0
        self._runtime, self._write_log = runtime, write_log
        self._instances: dict[int, Instance] = {}
        self._busy: set[int] = set()
        self._changed = Condition()

    def invoke(self, event: object) -> Any:
        """Returns the handler's result, after writing its output to the log. Raises `FunctionError`."""
        with self._instance() as instance:
            try:
                return instance.invoke(event, self.clock_offset)
            finally:
                self._write_log(self.spec, instance.log_stream, instance.new_output())

    @property
    def pids(self) -> list[int]:
        with self._changed:
            return [instance.pid for instance in self._instances.values() if instance.alive]

    def retire(self) -> None:
        """Kills every instance, even a busy one. The next event starts a cold one."""
        with self._changed:
            for slot, instance in list(self._instances.items()):
                instance.kill()
                if slot not in self._busy:
                    self._instances.pop(slot).close()

    def close(self) -> None:
        self.retire()
        with self._changed:
            self._changed.wait_for(lambda: not self._busy, timeout=5)

    @contextmanager
    def _instance(self) -> Iterator[Instance]:
        with self._changed:
            slot = min(self._changed.wait_for(lambda: set(self.slots) - self._busy))
            if slot not in self._instances:
                self._instances[slot] = Instance(self._runtime, self.spec, self.environment)
            instance = self._instances[slot]
            self._busy.add(slot)
        try:
            yield instance
        finally:
            with self._changed:
                if not instance.alive:
                    self._instances.pop(slot).close()
                self._busy.remove(slot)
                self._changed.notify_all()
