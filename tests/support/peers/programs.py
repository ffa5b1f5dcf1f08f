"""Running other people's programs: only in isolation, on free ports, and stopped by process id."""

import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import requests

from tests.support.paths import ROOT

GUARDS = ROOT / "tests/peers/guards.env"
TIMEOUT_SECONDS = 120  # a busy machine starts these programs slowly

# Even ports only, since Vault also binds the next one. In random order, since SeaweedFS names files in the
# shared temporary folder after its ports.
_ports = iter(random.sample(range(10000, 32768, 2), 1000))


def require_isolation():
    reachable = {name for name, stats in psutil.net_if_stats().items() if stats.isup} - {"lo"}
    names = [line.partition("=")[0] for line in GUARDS.read_text().splitlines() if not line.startswith("#")]
    if reachable or not all(name in os.environ for name in names):
        raise RuntimeError("real programs run only under tests/peers/isolate.sh: use `make test-peers`")


def locate(name):
    require_isolation()
    if path := shutil.which(name):
        return path
    raise RuntimeError(f"{name} is not on PATH: `make test-peers` installs it")


def run(name, *arguments, env=None, check=True, **options):
    """Runs a program to its end. `env` is added to this process's environment."""
    command = [locate(name), *map(str, arguments)]
    done = subprocess.run(
        command,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        **options,
    )
    if check and done.returncode:
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def free_port():
    """A port that stays free until a program binds it.

    Nothing else listens in this network namespace, and the kernel picks its own ports from 32768 up. A port
    from `bind(0)` could be taken by any new connection before the program starts.
    """
    require_isolation()
    return next(_ports)


def eventually(condition, what):
    """The first true value of `condition()`. A peer that is still starting may fail to answer."""
    deadline, last = time.monotonic() + TIMEOUT_SECONDS, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except requests.RequestException as error:
            last = error
        time.sleep(0.1)
    raise AssertionError(f"waited {TIMEOUT_SECONDS} s for {what}; last saw {last!r}")


class Program:
    """A program in the background, as a context manager. Its output goes to a log in `folder`."""

    running = []  # whose logs a failed test shows

    def __init__(self, name, *arguments, folder, env=None, stop_with=signal.SIGKILL):
        self._command = [locate(name), *map(str, arguments)]
        self._folder, self._env, self._stop_with = folder, os.environ | (env or {}), stop_with
        self.log = folder / f"{Path(name).name}.log"

    def __enter__(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        Program.running.append(self)
        return self

    def __exit__(self, _type, error, _traceback):
        Program.running.remove(self)
        self.process.send_signal(self._stop_with)
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        if error:
            error.add_note(f"{self.log}:\n{self.tail()}")

    def output(self):
        return self.log.read_text(errors="replace")

    def tail(self):
        return "\n".join(self.output().splitlines()[-40:])

    def wait_until(self, condition, what):
        """Like `eventually`, but gives up as soon as the program has exited."""

        def while_alive():
            assert self.process.poll() is None, f"{self._command[0]} exited with {self.process.returncode}"
            return condition()

        return eventually(while_alive, what)

    def wait_for_output(self, text):
        self.wait_until(lambda: text in self.output(), repr(text))


class Api:
    """A peer's JSON API. A failed call raises, with the peer's own words."""

    def __init__(self, url, *, headers=None, ca_file=None, client_certificate=None):
        self.url = url
        self._options = {"verify": str(ca_file) if ca_file else True, "cert": client_certificate}
        self._headers = headers or {}

    def request(self, method, path, *, headers=None, **options):
        """The reply, whatever its status."""
        headers = self._headers | (headers or {})
        return requests.request(
            method, self.url + path, headers=headers, timeout=TIMEOUT_SECONDS, **self._options, **options
        )

    def call(self, method, path, body=None, **options):
        reply = self.request(method, path, json=body, **options)
        if not reply.ok:
            raise requests.HTTPError(f"{method} {path}: {reply.status_code} {reply.text}", response=reply)
        return reply.json() if reply.content else None

    def get(self, path, **query):
        return self.call("GET", path, params=query)

    def post(self, path, body=None):
        return self.call("POST", path, body)
