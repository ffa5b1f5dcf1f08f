"""A bridge reads keys only over a connection on which nobody could forge them."""

import json

import pytest

from carnet.common.errors import Refusal
from carnet_agent.bridge.kubernetes.api import connect
from carnet_agent.bridge.nomad.api import NomadApi

OPTIONS = ["--url=http://127.0.0.1:9", "--source=west", "--attestor=bridge"]
REMOTE = "http://cluster.invalid:4646"


def kubeconfig(folder, cluster):
    config = {
        "clusters": [{"name": "it", "cluster": cluster}],
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "current-context": "it",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return str(folder / "kubeconfig")


def test_nomad_needs_a_verified_connection(cli):
    skipping = {"NOMAD_ADDR": "https://127.0.0.1:9", "NOMAD_SKIP_VERIFY": "True"}
    refused = cli("bridge", "nomad", *OPTIONS, env=skipping)
    assert (refused.code, "NOMAD_CACERT" in refused.err) == (1, True)
    with pytest.raises(Refusal, match="use https://"):
        NomadApi({"NOMAD_ADDR": REMOTE})  # this connects to nothing
    for address in ("https://127.0.0.1:9", "http://127.0.0.1:9"):
        NomadApi({"NOMAD_ADDR": address, "NOMAD_SKIP_VERIFY": "false"})


def test_kubernetes_needs_a_verified_connection(cli, tmp_path):
    skipping = kubeconfig(tmp_path, {"server": "https://127.0.0.1:9", "insecure-skip-tls-verify": True})
    refused = cli("bridge", "kubernetes", *OPTIONS, "--kubeconfig", skipping)
    assert (refused.code, "certificate-authority" in refused.err) == (1, True)
    with pytest.raises(Refusal, match="not HTTPS"):
        connect(kubeconfig(tmp_path, {"server": REMOTE}), None)  # this connects to nothing
    for server in ("https://127.0.0.1:9", "http://127.0.0.1:9"):
        connect(kubeconfig(tmp_path, {"server": server}), None)
