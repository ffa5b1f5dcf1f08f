"""What an earlier run left is used only by the workload that it was issued to."""

import pytest

from carnet_agent.client import Broker
from carnet_agent.requesters import TokenRequester
from carnet_agent.token_sources import GITHUB_SECRET_VARIABLE, GITHUB_URL_VARIABLE, GitHubToken
from tests.support.agent_process import claims, cut, text_of

CONSUL = {"identity": "consul", "file": "consul.jwt"}
VAULT = {"identity": "vault", "file": "vault.jwt", "optional": True}


@pytest.mark.parametrize("job", ["settle", "report"])
def test_exec_waits_for_the_token_and_in_an_outage_starts_only_the_same_workload(machine, job):
    start = ("exec", "--state-dir=kept", "--token-file=token", "--wait=2m", "--identity=consul")
    before = machine.start(*start, "--identity=bucket", "printenv", "CARNET_TOKEN_consul").ok().out
    (machine / "token").unlink()
    with machine.gateway(cut):
        process = machine.start(*start, "printenv", "CARNET_TOKEN_consul").says("token is missing")
        assert not process.out and not list((machine / "kept/files").iterdir())
        machine.new_token(job=job)
        if job == "settle":
            assert process.ok().out == before
            return
        assert not process.says("could not be reached").out
    assert claims(process.ok().out.strip())["workload"] == "payments/report"


@pytest.mark.parametrize("job", ["settle", "report"])
def test_files_in_place_stay_only_for_the_same_workload(machine, make_agent, job):
    machine.configure(
        CONSUL,
        {"identity": "tls", "directory": "tls"},
        {"identity": "writer", "aws_profile": "w"},
        aws_config_file="aws",
    )
    machine.agent("--once").ok()
    machine.new_token(job=job)
    make_agent(CONSUL).restore()
    left = {(machine / name).exists() for name in ("consul.jwt", "tls/svid_key.pem", "aws.d/w")}
    assert left == {job == "settle"}


def test_with_no_state_a_file_stays_until_the_broker_refuses_it(machine, make_agent):
    machine.put("vault.jwt", "of an earlier run")
    machine.new_token(job="report")
    agent = make_agent(CONSUL, VAULT)
    agent.restore()
    assert (machine / "vault.jwt").exists()  # an init container may have written it, for this workload
    agent.step()
    assert agent.is_ready(every_allocation=True)
    assert not (machine / "vault.jwt").exists()


def test_a_running_agent_drops_its_credentials_only_for_another_workloads_token(machine, make_agent):
    agent = make_agent(CONSUL, VAULT)
    agent.step()
    machine.new_token(nonce="rotated")
    assert not agent.step()
    assert (machine / "vault.jwt").exists()
    machine.new_token(job="report")
    agent.step()
    assert claims(text_of(machine / "consul.jwt"))["workload"] == "payments/report"
    assert not (machine / "vault.jwt").exists()
    assert "payments/settle" not in text_of(machine / "state/held/own.json")


def test_a_github_job_owns_only_its_own(monkeypatch):
    def owner(secret, audience="carnet"):
        monkeypatch.setenv(GITHUB_URL_VARIABLE, "http://127.0.0.1:9/token")
        monkeypatch.setenv(GITHUB_SECRET_VARIABLE, secret)
        return TokenRequester(Broker("http://127.0.0.1:9"), GitHubToken(audience)).owner()

    assert owner("one").owns(owner("one"))
    assert not owner("two").owns(owner("one"))
    assert not owner("one", "lab").owns(owner("one"))
    assert owner("") is None
