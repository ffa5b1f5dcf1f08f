"""The contributor's page, followed on a copy of the layer: one new file, and one line elsewhere."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time

import pytest

from tests.support.paths import ROOT
from tests.support.tokens import sign

PAGE = (ROOT / "docs/development/adding-a-source-type.md").read_text()


def block(language):
    [text] = re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)
    return text


@pytest.fixture
def carnet(tmp_path):
    """Runs the command in `tmp_path`, with the new type."""
    sources = shutil.copytree(ROOT / "layers/core/carnet", tmp_path / "layer/carnet") / "sources"
    (sources / "forge.py").write_text(block("python"))
    registry, spiffe = sources / "registry.py", '    "carnet.sources.spiffe:'
    registry.write_text(registry.read_text().replace(spiffe, block("text") + spiffe))

    def run(*arguments):
        command = [sys.executable, "-c", "from carnet_cli.main import main; main()", *arguments]
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "layer")}
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return ran.stdout + ran.stderr

    return run


def test_the_new_type_works_everywhere_and_keeps_its_guards(carnet, tmp_path):
    claims = json.loads(block("json")) | {"iat": int(time.time()), "exp": int(time.time()) + 300}
    (tmp_path / "forge.jwt").write_text(sign(claims))
    (tmp_path / "fork.jwt").write_text(sign(claims | {"forge_trigger": "fork"}))
    steps = re.findall(r"^\$ carnet (.*)\n(.*)", block("console"), re.MULTILINE)
    assert [carnet(*shlex.split(command)).partition("\n")[0] for command, _ in steps] == [
        out for _, out in steps
    ]

    explain = shlex.split(steps[-1][0].replace("forge.jwt", "fork.jwt"))
    assert "anyone can start a fork's run" in carnet(*explain)
    snippet = ["snippet", "host", "--policy=policy.yaml", "--identity=token", "--url=https://id.example"]
    assert "carnet exec --url https://id.example --identity site/token" in carnet(*snippet)

    policy = tmp_path / "policy.yaml"
    policy.write_text(policy.read_text().replace("org_id:", "job_id:"))
    assert "match org_id exactly" in carnet("policy", "check", "policy.yaml")
