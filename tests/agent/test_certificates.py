"""A certificate directory, through renewal and changes of root."""

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from carnet.api import routes
from carnet_agent.certificates import is_rooted_in
from carnet_local.server import Response
from tests.support.agent_process import text_of
from tests.support.peers.certificates import OldAuthority


@pytest.fixture
def agent(make_agent):
    agent = make_agent({"identity": "tls", "directory": "tls"})
    assert agent.step()
    return agent


def read(directory):
    """The three files, which must fit one another."""
    leaf, key, bundle = (
        text_of(directory / name) for name in ("svid.pem", "svid_key.pem", "svid_bundle.pem")
    )
    public_key = x509.load_pem_x509_certificate(leaf.encode()).public_key()
    assert load_pem_private_key(key.encode(), None).public_key() == public_key
    assert is_rooted_in(leaf, bundle)
    return leaf, key, bundle


def test_key_and_certificate_change_together_and_the_key_stays_here(machine, agent):
    pinned = (machine / "tls/.svid").resolve()
    before = read(pinned)
    machine.advance(1800)
    with machine.gateway() as requests:
        assert agent.step()
    after = read(machine / "tls")
    assert after[0] != before[0] and after[1] != before[1]
    assert read(pinned) == before  # for a reader that was half way through
    assert not any(b"PRIVATE" in request.body for request in requests)


def test_the_bundle_is_refreshed_between_renewals(machine, agent):
    before = read(machine / "tls")
    machine.advance(301)
    assert agent.step() == []
    machine.stack.cli("keys", "rotate", "--root", "--emergency").ok()
    machine.advance(301)
    assert agent.step()
    leaf, _, bundle = read(machine / "tls")
    assert leaf == before[0]
    assert bundle == machine.stack.get("/.well-known/spiffe-bundle.pem").text != before[2]


def test_a_revoked_root_brings_renewal_forward(machine, agent):
    old_leaf = read(machine / "tls")[0]
    keys = msgspec.to_builtins(machine.stack.admin.call(routes.LIST_KEYS))["keys"]
    [root] = [key for key in keys if key["kind"] == "root" and key["state"] == "active"]
    machine.stack.cli("keys", "revoke", root["kid"]).ok()
    machine.advance(301)
    agent.step()
    assert not is_rooted_in(old_leaf, read(machine / "tls")[2])


@pytest.mark.parametrize("served", ["not a certificate", "nothing"])
def test_a_leaf_waits_for_a_good_bundle(machine, agent, served):
    before = read(machine / "tls")
    body = b"<html>" if served == "not a certificate" else b""
    machine.advance(1800)
    with machine.gateway(
        lambda request, real: Response(200, body) if request.method == "GET" else real(request)
    ):
        assert agent.step() == []
    assert read(machine / "tls") == before
    machine.advance(5)
    agent.step()
    assert read(machine / "tls")[0] != before[0]


def test_a_leaf_is_not_put_in_place_before_its_root(machine, make_agent):
    agent, other_root = make_agent({"identity": "tls", "directory": "tls"}), OldAuthority(machine / "ca").file
    stale = Response(200, other_root.read_bytes())
    with machine.gateway(lambda request, real: stale if request.method == "GET" else real(request)):
        assert agent.step() == []
    assert not (machine / "tls").exists()
