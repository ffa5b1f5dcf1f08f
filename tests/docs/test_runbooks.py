"""Every command of docs/operations/runbooks.md, run as written."""

import re
import shlex
from pathlib import Path
from string import Template

import jwt
import pytest

from tests.support.agents import HttpAgent, joined
from tests.support.outcomes import outcome
from tests.support.paths import ROOT

PAGE = (ROOT / "docs/operations/runbooks.md").read_text()
POLICY = """
version: 1
trust_domain: fern.example
sources:
  west: {type: nomad, issuer: "ISSUER", audience: carnet, keys: {type: pushed}, reported_by: west-bridge}
  east: {type: nomad, issuer: "ISSUER", audience: east}
workloads:
  payments/settle:
    match: [{source: [west, east], where: {namespace: payments}}]
    identities:
      writer: {type: aws, role_arn: "arn:aws:iam::ACCOUNT:role/settle-writer"}
attestors:
  west-bridge: {type: join_token}
"""


@pytest.fixture
def bridge(stack, platform):
    stack.apply(POLICY.replace("ISSUER", platform.issuer).replace("ACCOUNT", stack.account))
    bridge = joined(stack, "west-bridge")
    bridge.push("west", platform.jwks)
    return bridge


def steps(stack, title, **values):
    """Runs one block of commands at each `next`, and gives what they printed."""
    section = PAGE.split(f"## {title}\n")[1].split("\n## ")[0]
    for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL):
        commands = [shlex.split(Template(line).substitute(values)) for line in block.splitlines()]
        assert {command[0] for command in commands} == {"carnet"}
        yield [stack.cli(*command[1:]).ok().out for command in commands]


def test_a_leaked_token(bridge, stack, platform, tmp_path, monkeypatch):
    leaked, renewed = platform.nomad(allocation="a1"), platform.nomad(allocation="a1")
    assert outcome(stack.aws_credentials(leaked, "writer")) == "ok"
    monkeypatch.chdir(tmp_path)
    Path("leaked.jwt").write_text(leaked + "\n")
    runbook = steps(stack, "A leaked token", ALLOCATION="a1")

    assert "role/settle-writer" in next(runbook)[0]
    assert [outcome(stack.aws_credentials(token, "writer")) for token in (leaked, renewed)] == [
        "blocked",
        "ok",
    ]
    assert "a1" in next(runbook)[0]
    assert len(list(runbook)) == 1
    assert outcome(stack.aws_credentials(renewed, "writer")) == "allocation_stopped"
    assert outcome(stack.aws_credentials(platform.nomad(), "writer")) == "ok"


def test_a_compromised_cluster(bridge, stack, platform):
    def ask(**claims):
        return outcome(stack.exchange(platform.nomad(**claims), "writer"))

    assert ask(allocation="forged") == "ok"
    runbook = steps(stack, "A compromised cluster", BRIDGE_ID=bridge.id, OLD_KID="k1")

    next(runbook)
    assert (ask(), ask(aud="east")) == ("blocked", "ok")
    assert "forged" in next(runbook)[2]
    assert outcome(bridge.push("west", platform.jwks)) == "agent_banned"

    platform.rotate()
    new_bridge = HttpAgent(stack)
    new_bridge.attest("west-bridge", next(runbook)[1])
    new_bridge.push("west", platform.jwks)
    assert len(list(runbook)) == 1
    stack.advance(5)
    assert (ask(), ask(kid="k1")) == ("ok", "blocked")


def test_a_suspect_key(bridge, stack, platform):
    def issue():
        return stack.exchange(platform.nomad(), "writer").json()["access_token"]

    stack.run_schedule("exchange")
    suspect = issue()
    kid = jwt.get_unverified_header(suspect)["kid"]

    (listed, _), _ = steps(stack, "A suspect key", KID=kid)

    assert kid in listed
    assert kid not in stack.get("/.well-known/jwks.json").text
    assert stack.post("/v1/introspect", data={"token": suspect}).json() == {"active": False}
    assert stack.verify(issue(), "sts.amazonaws.com")["workload"] == "payments/settle"
