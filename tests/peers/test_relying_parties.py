"""A real cluster's token comes in, and real services judge what goes out."""

import json
import time
from datetime import datetime

import pytest

from tests.support.peers.programs import Api, eventually
from tests.support.peers.stores import start_seaweedfs


def policy(source, where, **identities):
    workload = {"match": [{"source": "cluster", "where": where}], "identities": identities}
    sources = {"cluster": {"audience": "carnet", **source}}
    return json.dumps(
        {
            "version": 1,
            "trust_domain": "fern.example",
            "sources": sources,
            "workloads": {"shop/web": workload},
        }
    )


def for_vault(audience="vault.fern.example"):
    return {"type": "jwt", "audience": audience}


def nomad_policy(platform, **identities):
    return policy(
        {"type": "nomad", "issuer": platform.issuer}, {"namespace": "payments", "job": "settle"}, **identities
    )


def test_a_pod_bound_token_is_exchanged(stack, kube):
    anyone = ["--clusterrole=system:service-account-issuer-discovery", "--group=system:unauthenticated"]
    kube.kubectl("create", "clusterrolebinding", "public-keys", *anyone)
    anonymous = Api(kube.url, ca_file=kube.ca_file)
    eventually(lambda: anonymous.get("/openid/v1/jwks"), "the binding to take effect")
    kube.add_namespace("exchange")
    kube.add_service_account("exchange", "web")
    pod = kube.add_pod("exchange", "web-1", "web")
    source = {"type": "kubernetes", "issuer": kube.url, "ca_pem": kube.ca_file.read_text()}
    stack.apply(policy(source, {"namespace": "exchange", "service_account": "web"}, vault=for_vault()))

    reply = stack.exchange(kube.token("exchange", "web", pod="web-1"), "vault")
    unbound = stack.exchange(kube.token("exchange", "web"), "vault")
    for_the_cluster = stack.exchange(kube.token("exchange", "web", pod="web-1", audiences=()), "vault")
    kube.kubectl("delete", "clusterrolebinding", "public-keys")

    assert reply.ok, reply.text
    claims = stack.verify(reply.json()["access_token"], "vault.fern.example")
    assert (claims["sub"], claims["allocation"]) == (
        "spiffe://fern.example/shop/web/vault",
        pod["metadata"]["uid"],
    )
    assert unbound.json()["code"] == "invalid_attribute"
    assert for_the_cluster.json()["code"] == "wrong_audience"


def test_vault_logs_in_by_discovery_alone(stack, platform, vault):
    stack.apply(nomad_policy(platform, vault=for_vault(), other=for_vault(), consul=for_vault("consul")))
    subject = "spiffe://fern.example/shop/web/vault"
    vault.trust(
        "web", audience="vault.fern.example", subject=subject, policies=["web"], oidc_discovery_url=stack.url
    )

    def log_in(identity):
        return vault.log_in("web", stack.exchange(platform.nomad(), identity).json()["access_token"])

    assert "web" in log_in("vault").json()["auth"]["policies"]
    assert [log_in(identity).status_code for identity in ("other", "consul")] == [400, 400]
    assert vault.log_in("web", platform.nomad(aud="vault.fern.example", sub=subject)).status_code == 400


def test_seaweedfs_holds_to_its_subject_and_gives_the_whole_ttl(stack, platform, tmp_path):
    with start_seaweedfs(tmp_path, stack.url, subject="spiffe://fern.example/shop/web/writer") as store:
        role = {"role_arn": store.role_arn, "sts_endpoint": store.url, "audience": store.audience}
        identity = {"type": "aws", "ttl": "4h", **role}
        stack.apply(nomad_policy(platform, writer=identity, intruder=identity))
        given = stack.aws_credentials(platform.nomad(ttl=300), "writer").json()
        refused = stack.aws_credentials(platform.nomad(), "intruder").json()

    lasts = datetime.fromisoformat(given["Expiration"]).timestamp() - time.time()
    assert lasts == pytest.approx(4 * 3600, abs=300)
    assert (refused["code"], refused["cloud_code"]) == ("cloud_refused", "AccessDenied")
