"""Running other people's programs: only in isolation, on free ports, and stopped by process id."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil
import requests

from tests.support.paths import ROOT

GUARDS = ROOT / "tests/peers/guards.env"
PATIENCE = 120  # seconds; a busy machine starts these programs slowly

_ports_given = set()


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
        command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=PATIENCE, **options
    )
    if check and done.returncode:
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def free_port():
    """Never the same one twice, since a program binds its port some time after it is chosen."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def eventually(condition, what, *, timeout=PATIENCE):
    """The first true value of `condition()`. A peer that is still starting may fail to answer."""
    deadline, last = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except requests.RequestException as error:
            last = error
        time.sleep(0.1)
    raise AssertionError(f"waited {timeout} s for {what}; last saw {last!r}")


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
            method, self.url + path, headers=headers, timeout=PATIENCE, **self._options, **options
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
