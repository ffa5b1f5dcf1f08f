"""An upgrade must not cost an agent its key, nor a workload its start during an outage."""

import json
import shutil
import ssl
import time
from pathlib import Path

import pytest
import time_machine

from carnet_agent.agent import CredentialAgent
from carnet_agent.attested import AttestedAgent, FileStore
from carnet_agent.client import Broker
from carnet_agent.config_file import read_config
from carnet_agent.outputs.base import WrittenFiles
from carnet_agent.outputs.workload import remove_files
from carnet_agent.state import StateDirectory
from tests.support.agent_process import claims

SNAPSHOT = Path(__file__).parent / "state-1"


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def unpack(name):
        shutil.copytree(SNAPSHOT / name, tmp_path, dirs_exist_ok=True)
        [held] = tmp_path.glob("state/held/*.json")
        held.write_text(held.read_text().replace('"ROOT/', f'"{tmp_path}/'))
        monkeypatch.chdir(tmp_path)
        return min(each["good_until"] for each in json.loads(held.read_text())["held"].values())

    return unpack


@pytest.mark.parametrize(("name", "folder"), [("workload", "run"), ("host", "run/db-1")])
def test_saved_credentials_go_back_in_place(unpack, name, folder):
    with time_machine.travel(unpack(name) - 600):
        config = read_config(Path("agent.yaml"), url=None, has_command=False, once=True)
        agent = CredentialAgent(config, time.time)
        agent.restore()
        assert agent.is_ready(every_allocation=True)
    assert (
        claims(Path(folder, "vault.jwt").read_text())["sub"] == "spiffe://fern.example/payments/settle/vault"
    )
    assert json.loads(Path(folder, "aws.d/writer").read_text())["AccessKeyId"].startswith("ASIA")
    ssl.create_default_context().load_cert_chain(f"{folder}/tls/svid.pem", f"{folder}/tls/svid_key.pem")


def test_the_saved_key_needs_no_new_evidence(unpack):
    unpack("host")
    agent = AttestedAgent(
        Broker("http://127.0.0.1:9"), "hosts", pytest.fail, FileStore(Path("state/agent.json"))
    )
    assert agent.agent_id.startswith("spiffe://fern.example/spire/agent/hosts/")


def test_an_allocations_files_are_still_known(unpack):
    unpack("host")
    Path("run/db-1").mkdir(parents=True)
    Path("run/db-1/vault.jwt").touch()
    [saved] = StateDirectory(Path("state")).load()
    remove_files(WrittenFiles(saved.paths, saved.directories))
    assert list(Path("run").iterdir()) == []
