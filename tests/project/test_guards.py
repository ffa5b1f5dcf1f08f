"""The rules that hold for every test."""

import subprocess
import sys

from carnet_local.template import STACK_ROOT
from tests.support.guards import guard


def test_a_users_credentials_and_proxy_are_out_of_reach(monkeypatch):
    monkeypatch.setattr("tests.support.guards.proxies", {})
    environment = {
        "AWS_PROFILE": "real",
        "AWS_ACCESS_KEY_ID": "real",
        "VAULT_TOKEN": "real",
        "https_proxy": "real",
    }
    guard(environment, STACK_ROOT / "tests/peers/guards.env")
    assert "real" not in environment.values()
    assert environment["AWS_EC2_METADATA_DISABLED"] == "true"


def test_a_skipped_test_fails(tmp_path):
    (tmp_path / "test_skip.py").write_text("import pytest\ndef test_nothing(): pytest.skip()\n")
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "tests.conftest", tmp_path]
    ran = subprocess.run(command, cwd=STACK_ROOT, capture_output=True, text=True)
    assert ran.returncode == 1
    assert "A skipped test proves nothing" in ran.stdout
