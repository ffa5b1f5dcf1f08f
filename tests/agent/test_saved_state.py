"""An upgrade must not cost an agent its key, nor a workload its start during an outage."""

import json
import secrets
import shutil
import ssl
import time
from pathlib import Path
from string import Template

import jwt
import pytest
import time_machine
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from jwt.algorithms import ECAlgorithm

from carnet_agent.agent import CredentialAgent
from carnet_agent.attested import AttestedAgent, FileStore
from carnet_agent.client import Broker
from carnet_agent.config_file import read_config
from carnet_agent.outputs.base import WrittenFiles
from carnet_agent.outputs.workload import remove_files
from carnet_agent.state import StateDirectory
from tests.support.agent_process import claims
from tests.support.peers.certificates import OldAuthority

SNAPSHOT = Path(__file__).parent / "state-1"


def new_secrets(name, folder):
    """A value for each placeholder in the snapshot. The agent's own code makes none of them."""
    signing_key = rsa.generate_private_key(65537, 2048)
    tokens = json.loads((SNAPSHOT / f"{name}-tokens.json").read_text())
    certificate, key_file = OldAuthority(folder).issue("settle.internal")
    certificate_key = load_pem_private_key(Path(key_file).read_bytes(), None)
    agent_key = ECAlgorithm.to_jwk(ec.generate_private_key(ec.SECP256R1()), as_dict=True)
    return {
        **{
            placeholder: jwt.encode(token["claims"], signing_key, headers=token["header"])
            for placeholder, token in tokens.items()
        },
        **{f"agent_key_{member}": agent_key[member] for member in "xyd"},
        "certificate": Path(certificate).read_text(),
        "certificate_key": certificate_key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
        ).decode(),
        "aws_key_id": f"ASIA{secrets.token_hex(8).upper()}",
        "aws_secret": secrets.token_urlsafe(30),
        "aws_session_token": secrets.token_urlsafe(200),
    }


@pytest.fixture
def unpack(tmp_path, tmp_path_factory, monkeypatch):
    """Makes a snapshot the working directory. Returns the time at which its first credential expires."""

    def unpack(name):
        shutil.copytree(SNAPSHOT / name, tmp_path, dirs_exist_ok=True)
        values = new_secrets(name, tmp_path_factory.mktemp("ca")) | {"root": str(tmp_path)}
        escaped = {placeholder: json.dumps(value)[1:-1] for placeholder, value in values.items()}
        for path in [*tmp_path.glob("token"), *tmp_path.glob("state/**/*.json")]:
            path.write_text(Template(path.read_text()).substitute(escaped))
        [held] = tmp_path.glob("state/held/*.json")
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


@pytest.mark.parametrize("name", ["workload", "host"])
def test_the_state_is_still_written_as_it_was(unpack, name):
    """So that a release can be rolled back."""
    unpack(name)
    [path] = Path("state/held").iterdir()
    before, state = path.read_bytes(), StateDirectory(Path("state"))
    [saved] = state.load()
    path.unlink()
    state.save(saved)
    assert path.read_bytes() == before


def test_an_agent_without_the_key_gets_none_of_the_old_agents_allocations(unpack):
    with time_machine.travel(unpack("host") - 600):
        Path("state/agent.json").unlink()
        agent = CredentialAgent(
            read_config(Path("agent.yaml"), url=None, has_command=False, once=True), time.time
        )
        agent.restore()
        assert not agent.is_ready(every_allocation=True)
    assert not Path("run/db-1/vault.jwt").exists()
