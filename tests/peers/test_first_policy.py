"""`carnet init` and `carnet explain`, on tokens that a real Nomad and a real Kubernetes made."""

import json

import pytest

from tests.support.peers.programs import eventually

JOB = """
job "first-policy" {
  group "main" {
    task "main" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["600"]
      }
      identity {
        file = true
      }
      identity {
        name = "carnet"
        aud  = ["carnet"]
        ttl  = "1h"
        file = true
      }
    }
  }
}
"""


@pytest.fixture
def first_policy(cli, tmp_path):
    """Writes a policy from a sample token. Gives a function that explains any token by it."""
    policy, keys, token_file = (tmp_path / name for name in ("policy.yaml", "keys.json", "token.jwt"))

    def explain(token):
        token_file.write_text(token)
        return cli("explain", "--policy", policy, "--token-file", token_file, "--identity", "token")

    def write(sample, jwks):
        token_file.write_text(sample)
        keys.write_text(json.dumps(jwks))
        cli("init", "--token-file", token_file, "--jwks", keys, "--output", policy).ok()
        return explain

    return write


def test_a_nomad_tasks_named_identity_works_and_its_default_one_is_explained(nomad, first_policy):
    allocation = nomad.run_job(JOB)
    token = nomad.token_of(allocation)
    explain = first_policy(token, nomad.get("/.well-known/jwks.json"))
    assert "spiffe://example.com/default/first-policy/token" in explain(token).ok().out

    file = nomad.directory(allocation) / "main/secrets/nomad_token"
    refused = explain(eventually(lambda: file.exists() and file.read_text(), "the default token"))
    assert refused.code == 1
    assert "the task's default identity" in refused.out
    assert "set `ttl`" in refused.out


def test_a_pods_projected_token_works_and_its_default_one_is_explained(kube, first_policy):
    kube.add_namespace("first-policy")
    kube.add_service_account("first-policy", "web")
    kube.add_pod("first-policy", "web-1", "web")
    token = kube.token("first-policy", "web", pod="web-1")
    explain = first_policy(token, kube.jwks())
    assert "spiffe://example.com/first-policy/web/token" in explain(token).ok().out

    refused = explain(kube.token("first-policy", "web", pod="web-1", audiences=(), seconds=3607))
    assert refused.code == 1
    assert "to a year" in refused.out
    assert '`audience: "carnet"`' in refused.out
