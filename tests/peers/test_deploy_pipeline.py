"""The example pipeline cannot run here, so it is linted."""

from carnet_local.template import STACK_ROOT
from tests.support.peers.programs import run

EXAMPLE = STACK_ROOT / "examples/deploy-pipeline"


def test_the_workflow_passes_actionlint():
    assert run("actionlint", "-shellcheck=", EXAMPLE / "deploy.yml").stdout == ""


def test_the_roles_pass_cfn_lint():
    assert run("cfn-lint", EXAMPLE / "roles.yaml").stdout == ""
