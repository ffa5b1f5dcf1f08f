"""Runs the real command as a process of its own, on a clock that a test can move."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import jwt

from carnet_local.server import Server, json_response

CARNET = str(Path(sys.executable).with_name("carnet"))
TIMEOUT_SECONDS = 120

# Only the wall clock moves, as after a suspend. On a busy machine, the broker needs longer to reply.
ON_OUR_CLOCK = """
import pathlib, sys, time, carnet_agent.main_loop
carnet_agent.main_loop.FIRST_REPLY_TIMEOUT_SECONDS = 120
real, offset = time.time, pathlib.Path(sys.argv.pop(1))
time.time = lambda: real() + float(offset.read_text())
from carnet_cli.main import main
main()
"""

POLICY = """
version: 1
trust_domain: fern.example
sources:
  west: {type: nomad, issuer: ISSUER, audience: carnet}
  github: {type: github, issuer: ISSUER, audience: carnet-ci}
  hosts: {type: scheduler, attributes: [role]}
  racks: {type: scheduler, attributes: [role]}
workloads:
  payments/settle:
    match:
      - {source: west, where: {namespace: payments, job: settle}}
      - {source: github, where: {repository_id: 77}}
      - {source: [hosts, racks], where: {role: settle}}
    identities:
      vault: {type: jwt, audience: vault}
      consul: {type: jwt, audience: consul}
      brief: {type: jwt, audience: brief, ttl: 1m}
      writer: {type: aws, role_arn: "arn:aws:iam::111122223333:role/writer", region: eu-west-1}
      reader: {type: aws, role_arn: "arn:aws:iam::111122223333:role/reader"}
      narrow:
        type: aws
        role_arn: arn:aws:iam::111122223333:role/narrow
        session_policy:
          Version: "2012-10-17"
          Statement: [{Effect: Allow, Action: "s3:Get*", Resource: "*"}]
      bucket:
        type: gcp
        provider: projects/999999999999/locations/global/workloadIdentityPools/fern/providers/carnet
        service_account: settle@fern-project.iam.gserviceaccount.com
      graph:
        type: azure
        tenant_id: 11111111-1111-4111-8111-111111111111
        client_id: 22222222-2222-4222-8222-222222222222
      store:
        type: azure
        tenant_id: 11111111-1111-4111-8111-111111111111
        client_id: 22222222-2222-4222-8222-222222222222
        scope: https://storage.azure.com/.default
      tls: {type: x509, dns_names: [settle.internal]}
  payments/report:
    match:
      - {source: west, where: {namespace: payments, job: report}}
      - {source: hosts, where: {role: report}}
    identities:
      consul: {type: jwt, audience: consul}
attestors:
  hosts: {type: join_token}
  nodes: {type: jwt, source: west, audience: carnet-node, where: {namespace: infra, job: node}}
"""


def until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def claims(token):
    return jwt.decode(token, options={"verify_signature": False})


def text_of(path):
    with suppress(FileNotFoundError):
        return path.read_text()


class Process:
    def __init__(self, arguments, folder, name, env, **options):
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **options}
            self.popen = subprocess.Popen(arguments, cwd=folder, env=env, start_new_session=True, **options)

    out = property(lambda self: self._out.read_text())
    err = property(lambda self: self._err.read_text())

    def until(self, condition):
        """Fails at once if the process ends first."""

        def holds():
            running, result = self.popen.poll() is None, condition()
            assert running or result, self.err
            return result

        return until(holds)

    def says(self, text, times=1):
        self.until(lambda: (self.out + self.err).count(text) >= times)
        return self

    def send(self, number):
        self.popen.send_signal(number)
        return self

    def wait(self):
        return self.popen.wait(TIMEOUT_SECONDS)

    def ok(self):
        assert self.wait() == 0, self.err
        return self

    def stop(self):
        return self.send(signal.SIGTERM).ok()

    def kill(self):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.wait()


class Machine:
    """A folder with a platform token in it, and the processes that run there."""

    def __init__(self, stack, platform, folder):
        self.stack, self.platform, self.folder = stack, platform, folder
        self.processes, self.allocation = [], f"alloc-{os.urandom(4).hex()}"
        self.advance(0)
        self.new_token()

    def __truediv__(self, name):
        return self.folder / name

    def put(self, name, text):
        (self / "draft").write_text(text)
        (self / "draft").replace(self / name)

    def new_token(self, job="settle", **more):
        self.put(
            "token", self.platform.nomad("payments", job, "main", self.allocation, **{"ttl": 86400, **more})
        )

    def advance(self, seconds):
        if seconds:
            self.stack.advance(seconds)
        self.put("clock", str(self.stack._offset))

    def start(self, *arguments, env=None, before=(), **options):
        command = options.pop("command", [CARNET])
        env = {**os.environ, "XDG_STATE_HOME": str(self / "home"), **(env or {})}
        name = f"process-{len(self.processes)}"
        self.processes.append(Process([*before, *command, *arguments], self.folder, name, env, **options))
        return self.processes[-1]

    def configure(self, *outputs, **settings):
        usual = {"auth": {"type": "file", "path": "token"}, "state_dir": "state", "ready_file": "ready"}
        self.put("agent.yaml", json.dumps({**usual, "outputs": outputs, **settings}))

    def agent(self, *arguments, prelude="", **options):
        (self / "ready").unlink(missing_ok=True)
        command = [sys.executable, "-c", prelude + ON_OUR_CLOCK, self / "clock"]
        return self.start("agent", "--config", "agent.yaml", *arguments, command=command, **options)

    def ready_agent(self, *arguments, **options):
        process = self.agent(*arguments, **options)
        process.until((self / "ready").exists)
        return process

    def exec(self, identities, *command, **options):
        named = [word for name in identities for word in ("--identity", name)]
        return self.start("exec", "--token-file", "token", *named, "--wait=2m", "--", *command, **options)

    @contextmanager
    def gateway(self, respond=None):
        """Lists the broker's requests. `respond(request, real)` answers them, if it is given."""
        server, seen = self.stack.gateway_server, []
        real = server.respond

        def watching(request):
            seen.append(request)
            return respond(request, real) if respond else real(request)

        server.respond = watching
        try:
            yield seen
        finally:
            server.respond = real


@contextmanager
def serving(respond, context=None):
    with Server(tls=context) as server:
        server.start(respond)
        yield server.url


def cut(request, real):
    raise ConnectionError


def throttled(seconds):
    return lambda *_: json_response(429, {"message": "Too Many Requests"}, {"retry-after": str(seconds)})


def python(code):
    return sys.executable, "-u", "-c", code
