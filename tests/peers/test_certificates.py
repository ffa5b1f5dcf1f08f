"""Certificates with real nginx, and between workloads of real Nomad and real Kubernetes."""

import grp
import json
import pwd
import runpy
import shlex
import shutil
import signal
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPSConnection

from cryptography import x509

from tests.support.paths import ROOT
from tests.support.peers.nomad import ISSUER as NOMAD_ISSUER
from tests.support.peers.programs import TIMEOUT_SECONDS, Program, eventually, free_port, locate, run

EXAMPLE = ROOT / "examples/route-integrity"
MTLS = EXAMPLE / "mtls.py"
LEDGER, WEB = "spiffe://fern.example/payments/ledger/tls", "spiffe://fern.example/shop/web/tls"

JOB = """
job "ledger" {
  group "ledger" {
    task "serve" {
      driver = "raw_exec"
      identity {
        name = "carnet"
        aud  = ["carnet"]
        ttl  = "1h"
        file = true
      }
      config {
        command = COMMAND
        args    = ARGUMENTS
      }
    }
  }
}
"""
NGINX = """
daemon off;
pid nginx.pid;
error_log stderr;
user nobody GROUP;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    scgi_temp_path temp; uwsgi_temp_path temp;
    server {
        listen 127.0.0.1:PORT ssl;
        ssl_certificate tls/svid.pem;
        ssl_certificate_key tls/svid_key.pem;
        ssl_client_certificate tls/svid_bundle.pem;
        ssl_verify_client on;
        location / { return 200 $ssl_client_i_dn; }
    }
}
"""


def policy(sources, ledger, web, ttl="1h"):
    workloads = {
        "payments/ledger": {"match": [ledger], "identities": {"tls": {"type": "x509", "ttl": ttl}}},
        "shop/web": {"match": [web], "identities": {"tls": {"type": "x509"}}},
    }
    return json.dumps(
        {"version": 1, "trust_domain": "fern.example", "sources": sources, "workloads": workloads}
    )


def test_a_stale_route_delivers_nothing_unless_the_check_is_off(tmp_path):
    locate("nginx")
    from_router = "answered spiffe://fern.example/router/client"
    lines = [line.strip() for line in run("sh", EXAMPLE / "run.sh", tmp_path).stdout.splitlines()[1:]]
    assert lines == [
        "Each route reaches its own app:",
        f"a.example: 200 a-1 {from_router}",
        f"b.example: 200 b-1 {from_router}",
        "App A ends, and app B takes over its port. The router's table is now stale.",
        "With the check:",
        "a.example: 502",
        "requests that B received: 0",
        "Control, with the check off:",
        f"a.example: 200 b-1 {from_router}",
        "requests that B received: 1",
    ]
    assert 'certificate does not match "a-1.apps.internal"' in (tmp_path / "nginx.log").read_text()
    shown = [line.strip() for line in (EXAMPLE / "README.md").read_text().splitlines()]
    assert set(lines) <= set(shown)


def test_the_manuals_commands_get_a_certificate_with_no_agent(stack, platform, tmp_path):
    page = (EXAMPLE.parents[1] / "docs/guides/certificates.md").read_text()
    written, commands = (page.split(f"```{language}\n")[1].split("```")[0] for language in ("yaml", "sh"))
    stack.apply(written.replace("https://nomad.fern.example", platform.issuer))
    (tmp_path / "token").write_text(platform.nomad(job="ledger"))
    assert run("sh", "-ec", commands, cwd=tmp_path).stdout == "svid.pem: OK\n"


def test_a_nomad_job_and_a_pod_read_each_others_spiffe_id(stack, nomad, kube, tmp_path):
    def source(kind, issuer, jwks):
        return {
            "type": kind,
            "issuer": issuer,
            "audience": "carnet",
            "keys": {"type": "inline", "jwks": jwks},
        }

    def with_certificate(token_file, role, peer):
        script = (
            f'exec {shlex.join([sys.executable, str(MTLS), role])} "$CARNET_SVID_DIR_tls" {address} {peer}'
        )
        return [
            "exec",
            "--url",
            stack.url,
            "--token-file",
            token_file,
            "--identity",
            "tls",
            "--",
            "sh",
            "-c",
            script,
        ]

    sources = {
        "west": source("nomad", NOMAD_ISSUER, nomad.get("/.well-known/jwks.json")),
        "shop": source("kubernetes", kube.url, kube.jwks()),
    }
    on_nomad = {"source": "west", "where": {"namespace": "default", "job": "ledger"}}
    stack.apply(policy(sources, on_nomad, {"source": "shop", "where": {"namespace": "mutual-tls"}}))
    address = f"127.0.0.1:{free_port()}"

    kube.add_namespace("mutual-tls")
    kube.add_service_account("mutual-tls", "web")
    kube.add_pod("mutual-tls", "web-1", "web")
    (tmp_path / "token").write_text(kube.token("mutual-tls", "web", pod="web-1"))

    arguments = with_certificate("${NOMAD_SECRETS_DIR}/nomad_carnet.jwt", "serve", WEB)
    job = JOB.replace("COMMAND", json.dumps(locate("carnet"))).replace("ARGUMENTS", json.dumps(arguments))
    allocation = nomad.run_job(job)
    try:
        assert eventually(lambda: nomad.logs(allocation), "the job's first line") == "listening\n"
        said = run("carnet", *with_certificate(tmp_path / "token", "call", LEDGER)).stdout
        assert (said.startswith(f"{LEDGER}: "), said.endswith(f" answered {WEB}\n")) == (True, True)
        mistaken = run("carnet", *with_certificate(tmp_path / "token", "call", WEB), check=False)
        assert (mistaken.returncode, mistaken.stderr) == (1, f"reached {LEDGER}, and sent it nothing\n")
    finally:
        nomad.stop_job(allocation, purge=True)
    assert {line["source"] for line in stack.audit(outcome="issued", type="x509")} == {"west", "shop"}


def test_handshakes_go_on_through_renewal_and_a_root_rotation(stack, platform, tmp_path):
    stack.configure({"PrepublicationHours": "0"})
    sources = {"west": {"type": "nomad", "issuer": platform.issuer, "audience": "carnet"}}
    stack.apply(
        policy(
            sources,
            *(
                {"source": "west", "where": {"namespace": {"glob": "*"}, "job": job}}
                for job in ("ledger", "web")
            ),
            "30s",
        )
    )
    tls_context, port = runpy.run_path(str(MTLS))["tls_context"], free_port()
    seen, done = [], threading.Event()  # for each handshake: the server's serial, its root, the client's root

    def agent(job, **output):
        folder = tmp_path / job
        folder.mkdir()
        (folder / "token").write_text(platform.nomad(job=job))
        outputs = [{"identity": "tls", "directory": "tls", **output}]
        config = {"auth": {"type": "file", "path": "token"}, "state_dir": "state", "outputs": outputs}
        (folder / "agent.yaml").write_text(json.dumps(config | {"ready_file": "ready"}))
        program = running.enter_context(Program("carnet", "agent", "--config", "agent.yaml", folder=folder))
        program.wait_until((folder / "ready").exists, f"the certificate of {job}")
        return program

    def handshake(directory=tmp_path / "web/tls"):
        context = tls_context(directory, ssl.PROTOCOL_TLS_CLIENT)
        connection = HTTPSConnection("127.0.0.1", port, context=context, timeout=TIMEOUT_SECONDS)
        try:
            connection.connect()
            server = x509.load_der_x509_certificate(connection.sock.getpeercert(binary_form=True))
            connection.request("GET", "/")
            reply = connection.getresponse()
            client_root = reply.read().decode() if reply.status == 200 else None
            return server.serial_number, server.issuer.rfc4514_string(), client_root
        finally:
            connection.close()

    def keep_shaking():
        while not done.wait(0.02):
            seen.append(handshake())

    def wait_for(condition, what):
        eventually(lambda: (shaking.done() and shaking.result()) or condition(*seen[-1]), what)

    with ExitStack() as running:
        ledger = agent("ledger", change_mode="signal", change_signal="SIGHUP", pid_file="nginx.pid")
        web = agent("web")
        shutil.copytree(tmp_path / "web/tls", tmp_path / "never-renewed")
        group = grp.getgrgid(pwd.getpwnam("nobody").pw_gid).gr_name
        (tmp_path / "ledger/nginx.conf").write_text(NGINX.replace("PORT", str(port)).replace("GROUP", group))
        arguments = ("-p", tmp_path / "ledger", "-c", "nginx.conf", "-e", "stderr")
        nginx = Program("nginx", *arguments, folder=tmp_path / "ledger", stop_with=signal.SIGTERM)
        running.enter_context(nginx).wait_until((tmp_path / "ledger/nginx.pid").exists, "nginx")
        seen.append(handshake())
        [(first_serial, old_root, _)] = seen

        shaking = running.enter_context(ThreadPoolExecutor(1)).submit(keep_shaking)
        running.callback(done.set)
        wait_for(lambda serial, *_: serial != first_serial, "the server's renewal")
        stack.cli("keys", "rotate", "--root").ok()
        wait_for(lambda _, server_root, __: server_root != old_root, "the server's move to the new root")
        web.process.send_signal(signal.SIGHUP)
        # Both roots, since nginx's old workers still take connections for a moment after a reload.
        wait_for(lambda _, *roots: old_root not in roots, "the client's move to the new root")
        done.set()
        shaking.result()

        [new_root] = {server_root for _, server_root, _ in seen} - {old_root}
        assert {roots[1:] for roots in seen} >= {
            (old_root, old_root),
            (new_root, old_root),
            (new_root, new_root),
        }

        # The control: it is the overlap that kept the old root's certificates working.
        assert handshake(tmp_path / "never-renewed")[2] == old_root
        stack.cli("keys", "revoke", old_root.split()[-1]).ok()
        ledger.process.send_signal(signal.SIGHUP)
        eventually(lambda: handshake(tmp_path / "never-renewed")[2] is None, "nginx to refuse the old root")
        assert handshake()[2] == new_root
