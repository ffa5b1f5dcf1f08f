"""What `carnet snippet` prints, given to the platforms themselves, and the examples to their linters."""

import json
import shutil

import pytest

from tests.support.kube.kubelet import Kubelet
from tests.support.peers.nomad import ISSUER
from tests.support.peers.nomad_bridge import ROOT
from tests.support.peers.programs import run
from tests.support.peers.tofu import validate
from tests.support.snippets import runner
from tests.support.snippets.runner import TYPES, check_probe, run_command, snippet


def test_nomad_runs_a_job_for_each_type_of_identity(stack, nomad):
    keys = {"type": "inline", "jwks": nomad.get("/.well-known/jwks.json")}
    policy = runner.apply(stack, "nomad", issuer=ISSUER, keys=keys)
    texts = {name: snippet(stack, "nomad", policy, name, "--driver", "raw_exec") for name in TYPES}
    jobs = {name: nomad.run_job(text.replace("settle-app", f"settle-{name}")) for name, text in texts.items()}
    for identity, job in jobs.items():
        check_probe(stack, identity, nomad.output_of(job))


def test_kubernetes_admits_a_pod_for_each_type_of_identity(stack, kube, tmp_path):
    policy = runner.apply(stack, "kubernetes", issuer=kube.url, keys={"type": "inline", "jwks": kube.jwks()})
    kube.add_namespace("snippets")
    kube.add_service_account("snippets", "settle")

    def token(audience, seconds):
        return kube.token("snippets", "settle", audiences=[audience], pod="app", seconds=seconds)

    for identity in TYPES:
        manifest = snippet(stack, "kubernetes", policy, identity)
        pod = json.loads(kube.kubectl("create", "--validate=strict", "-ojson", "-f-", input=manifest).stdout)
        kubelet = Kubelet(pod, tmp_path / identity, token)
        words = kubelet.containers["app"]["command"]
        command = [kubelet.locate("app", word).replace("$$", "$") for word in words]
        check_probe(stack, identity, run_command(command, tmp_path, **kubelet.environment("app")))
        kube.call("DELETE", "/api/v1/namespaces/snippets/pods/app?gracePeriodSeconds=0")


def test_workflows_pass_actionlint(stack, tmp_path):
    policy = stack.file("policy.yaml", json.dumps(runner.policy_for("github")))
    shutil.copy(ROOT / "examples/github-actions/publish.yml", tmp_path)
    for identity in TYPES:
        (tmp_path / f"{identity}.yml").write_text(snippet(stack, "github", policy, identity))
    assert run("actionlint", "-shellcheck=", *tmp_path.glob("*.yml")).stdout == ""


@pytest.mark.parametrize("example", ["nomad-gcs", "nomad-aws"])
def test_an_examples_terraform_is_valid(tmp_path, example):
    shutil.copy(ROOT / "examples" / example / "main.tf", tmp_path)
    validate(tmp_path)


def test_the_bridges_job_takes_an_image(nomad):
    variables = ["url=https://id.fern.example", "source=west", "attestor=bridge", "image=fern/carnet:1"]
    options = [f"-var={variable}" for variable in variables]
    job = json.loads(
        nomad.cli("job", "run", "-output", *options, ROOT / "deploy/nomad/bridge.nomad.hcl").stdout
    )
    [task] = job["Job"]["TaskGroups"][0]["Tasks"]
    arguments = [
        "bridge",
        "nomad",
        "--url",
        "https://id.fern.example",
        "--source",
        "west",
        "--attestor",
        "bridge",
    ]
    assert (task["Driver"], task["Config"]) == ("docker", {"image": "fern/carnet:1", "args": arguments})
