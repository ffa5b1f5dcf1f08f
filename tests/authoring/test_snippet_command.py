"""What `carnet snippet` chooses, and how it refuses."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.support.paths import ROOT
from tests.support.snippets.runner import GITLAB_AUDIENCE, TYPES, WORDS, policy_for

EXAMPLES = ROOT / "examples"
POLICY = """
version: 1
trust_domain: fern.example
sources:
  west: {type: nomad, issuer: "https://west.fern.example", audience: carnet}
  east: {type: nomad, issuer: "https://east.fern.example", audience: carnet-east}
  shop: {type: kubernetes, issuer: "https://kube.fern.example", audience: "0123"}
  gitlab: {type: gitlab, audience: "$CI_SERVER_URL"}
  racks: {type: scheduler, attributes: [role], reported_by: scheduler}
attestors: {scheduler: {type: join_token}, blue: {type: join_token}, green: {type: join_token}}
workloads:
  payments/settle:
    match:
      - {source: [west, east], where: {namespace: payments, job: settle}}
      - {source: gitlab, where: {project_id: 77}}
      - {source: racks, where: {role: settle}}
    identities:
      vault: {type: jwt, audience: vault}
      store:
        {type: aws, role_arn: "arn:minio:iam:::role/x", sts_endpoint: "https://s3.fern.example", audience: s3}
  apps/${namespace}:
    match: [{source: shop, where: {namespace: {glob: "shop-*"}}}]
    identities:
      vault: {type: jwt, audience: vault}
      writer: {type: aws, role_arn: "arn:aws:iam::111122223333:role/writer"}
"""


@pytest.fixture
def snippet(cli, tmp_path):
    def snippet(arguments, *words, policy=POLICY, url="https://id.fern.example/"):
        (tmp_path / "policy.yaml").write_text(policy)
        options = ["--policy", tmp_path / "policy.yaml", *(() if "--url" in arguments else ("--url", url))]
        return cli("snippet", *options, *arguments.split(), *words)

    return snippet


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nomad --identity vault", "name it in full, as in payments/settle/vault"),
        ("nomad --identity stroe", "did you mean 'store'?"),
        ("nomad --identity store", "runs on west and east: choose one with --source"),
        ("nomad --identity store --source shop", "matches no nomad source 'shop': it runs on west (nomad)"),
        ("github --identity writer", "matches no github source: it runs on shop (kubernetes)"),
        ("gitlab --identity store", "GitLab would read a variable in '$CI_SERVER_URL'"),
        ("host --identity store --source racks", "choose --attestor from blue, green"),
        ("host --identity store --source racks --attestor scheduler", "choose --attestor from blue, green"),
        ("host --identity store --source racks --attestor blue -- ls", "give no command"),
        ("host --identity writer --url http://id.fern.example", "must be the broker's https:// URL"),
        ("host --identity writer --url https://id.fern.example/?a", "with no query"),
    ],
)
def test_misuse_names_its_cause(snippet, arguments, cause):
    result = snippet(arguments)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


def test_a_nomad_job_has_its_sources_audience_and_a_ttl(snippet):
    job = " ".join(snippet("nomad --identity store --source east --image fern/app").ok().out.split())
    assert 'job "settle" { namespace = "payments"' in job
    assert 'driver = "docker" config { image = "fern/app"' in job
    assert 'identity { name = "carnet" aud = ["carnet-east"] ttl = "1h" file = true }' in job
    assert '"https://id.fern.example/v1/aws/credentials/payments/settle/store"' in job
    assert 'AWS_ENDPOINT_URL_S3 = "https://s3.fern.example"' in job


def test_a_pod_of_a_templated_workload_asks_by_short_name_with_a_token_of_its_own(snippet):
    printed = snippet("kubernetes --identity apps/${namespace}/writer --json").json
    pod = yaml.safe_load(printed["text"])
    assert (printed["identity"], pod["metadata"]["namespace"]) == ("writer", "shop-default")
    token = pod["spec"]["volumes"][0]["projected"]["sources"][0]["serviceAccountToken"]
    assert token == {"audience": "0123", "expirationSeconds": 3600, "path": "token"}


def test_a_url_cannot_become_a_variable(snippet):
    job = (
        snippet("nomad --identity store --source west", url="https://id.fern.example/${a}{{b}}$(c)").ok().out
    )
    assert "https://id.fern.example/%24%7Ba%7D%7B%7Bb%7D%7D%24%28c%29/v1/" in job


def test_gitlab_jobs_fit_gitlabs_schema(snippet, tmp_path):
    policy = json.dumps(policy_for("gitlab", audience=GITLAB_AUDIENCE))
    files = [EXAMPLES / "gitlab-ci/gitlab-ci.yml"]
    for identity in TYPES:
        files.append(tmp_path / f"{identity}.yml")
        files[-1].write_text(
            snippet(f"gitlab --identity {identity} --image a --", *WORDS, policy=policy).ok().out
        )
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.gitlab-ci", *files]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("example", ["nomad-gcs", "nomad-aws", "github-actions", "gitlab-ci"])
def test_an_examples_policy_passes_without_a_warning(cli, example):
    result = cli("policy", "check", EXAMPLES / example / "policy.yaml").ok()
    assert "warning" not in result.text
