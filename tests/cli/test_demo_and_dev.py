"""`carnet demo` and `carnet dev`, as processes."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jwt
import psutil
import pytest
import requests

from carnet.api.schemas.public import JWT_TYPE, TOKEN_EXCHANGE
from tests.support.demo import assert_shows_the_main_job

CARNET = Path(sys.executable).with_name("carnet")
# A user's own settings, any of which would break the run if it were used. Nothing listens on port 9.
USERS_OWN = {
    "AWS_PROFILE": "no-such-profile",
    "AWS_SESSION_TOKEN": "stale",
    "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:9",
    "GOOGLE_APPLICATION_CREDENTIALS": "/no/such/file",
    "CARNET_URL": "http://127.0.0.1:9",
    "http_proxy": "http://127.0.0.1:9",
}


def carnet(*arguments, folder):
    command = [CARNET, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | USERS_OWN, capture_output=True, text=True)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return carnet("demo", "--save", "sample", folder=folder), folder / "sample"


def test_the_demo_shows_the_main_job_whatever_the_users_settings(demo):
    assert_shows_the_main_job(demo[0])


def test_the_saved_key_set_verifies_the_saved_tokens(demo):
    key = jwt.PyJWKSet.from_json((demo[1] / "jwks.json").read_text())["sample"]
    for job in ("settle", "report"):
        assert jwt.decode((demo[1] / f"{job}.jwt").read_text(), key, audience="carnet")["nomad_job_id"] == job


def test_dev_serves_the_saved_sample_and_leaves_nothing_behind(demo, tmp_path, cli):
    sample, env_file = demo[1], tmp_path / "carnet.env"
    env_file.write_text("CARNET_URL=http://127.0.0.1:9\n")  # left by a kill
    command = [CARNET, "dev", "--policy", sample / "policy.yaml", "--env-file", env_file]
    environment = os.environ | USERS_OWN | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as dev:
        try:
            assert any(str(env_file) in line for line in dev.stdout), dev.stderr.read()
            settings = dict(line.split("=", 1) for line in env_file.read_text().splitlines())
            assert env_file.stat().st_mode & 0o777 == 0o600
            form = {"grant_type": TOKEN_EXCHANGE, "subject_token_type": JWT_TYPE, "audience": "vault"}
            form["subject_token"] = (sample / "settle.jwt").read_text()
            assert requests.post(f"{settings['CARNET_URL']}/v1/token", form).ok
            assert cli("allocations", "list", "--json", env=settings).json[0]["workload"] == "payments/settle"
            children = psutil.Process(dev.pid).children(recursive=True)
        finally:
            dev.send_signal(signal.SIGTERM)
        assert (dev.wait(60), dev.stderr.read()) == (0, "")
    assert children
    assert [
        child for child in psutil.wait_procs(children, 3)[1] if child.status() != psutil.STATUS_ZOMBIE
    ] == []
    assert list(tmp_path.iterdir()) == []


def test_dev_names_a_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = carnet("dev", "--port", str(port), folder=tmp_path)
    assert (ran.returncode, ran.stderr) == (
        1,
        f"error: cannot listen on port {port}: Address already in use\n",
    )


def test_dev_names_the_line_of_a_bad_policy(cli, tmp_path):
    (tmp_path / "policy.yaml").write_text("version: 1\ntrust_domain: fern.example\nworkload: {}\n")
    ran = cli("dev", "--policy", tmp_path / "policy.yaml")
    assert ran.code == 1
    assert "policy.yaml:3" in ran.err


@pytest.mark.parametrize("command", [("dev", "--env-file", "policy.yaml"), ("demo", "--save", ".")])
def test_a_users_file_is_never_overwritten(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("policy.yaml").write_text("mine")
    ran = cli(*command)
    assert (ran.code, Path("policy.yaml").read_text()) == (2, "mine")
    assert "policy.yaml exists" in ran.err


def test_the_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "moto", None)
    ran = cli("demo")
    assert ran.code == 1
    assert 'pip install ".[local]"' in ran.err
