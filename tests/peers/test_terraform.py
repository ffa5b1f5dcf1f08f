"""What `carnet trust` writes, as OpenTofu and the clouds' real providers read it."""

import json

import pytest

from carnet_authoring.trust.hcl import HclBlock, JsonEncoded, document
from tests.support.clouds import cloud_policy
from tests.support.peers.tofu import tofu, validate

VALUES = ["--set", "namespace=shop-eu", "--set", "namespace=shop-us", "--set", "service_account=web"]


@pytest.mark.parametrize("cloud", ["aws", "gcp", "azure"])
def test_generated_trust_is_valid_and_formatted(cli, tmp_path, cloud):
    (tmp_path / "policy.yaml").write_text(cloud_policy.policy())
    issuer = "https://id.fern.example/${var.x}"
    flags = ["--policy", tmp_path / "policy.yaml", "--issuer", issuer, "--format", "terraform", *VALUES]
    (tmp_path / "trust.tf").write_text(cli("trust", cloud, *flags).ok().out)
    tofu(tmp_path, "fmt", "-check", "-diff")
    validate(tmp_path)


def test_validation_can_fail(tmp_path):
    wrong = HclBlock("resource", "azuread_application_federated_identity_credential", "a", subjects=["x"])
    (tmp_path / "trust.tf").write_text(document([], [wrong]))
    with pytest.raises(RuntimeError, match='"subjects" is not expected'):
        validate(tmp_path)


def test_text_stays_text(tmp_path):
    texts = ["${1+1}", "$${1}", "$$${1}", "%{if true}a%{endif}", "%%{", "$%{", "%${1}", "$", '"\\', "\\${1}"]
    texts += ["a\nb\r\t\x1b\x7f", "\u2028é\U0001f600", "for", "null", "*/ # //", ""]
    value = {text: [text, True, 1.5, None, {}, []] for text in texts}
    output = HclBlock("output", "echo", value=JsonEncoded(value))
    (tmp_path / "main.tf").write_text(document(['a\noutput "echo" { value = 1 }'], [output]))
    tofu(tmp_path, "apply", "-auto-approve")
    assert json.loads(tofu(tmp_path, "output", "-raw", "echo").stdout) == value
