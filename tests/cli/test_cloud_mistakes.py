"""Mistakes that people really make, planted one at a time. For each, one command names the cause."""

import time

import pytest

from carnet_local.server import Response
from tests.support.clouds import cloud_policy
from tests.support.clouds.deployment import Deployment
from tests.support.platform import JWKS_PATH


@pytest.fixture(scope="module")
def _deployment(module_stack, module_platform):
    return Deployment(module_stack, module_platform)


@pytest.fixture
def deployment(_deployment):
    yield _deployment
    _deployment.platform.fail(None)


def names(result, *words):
    assert result.code == 1, result.text
    for word in words:
        assert word in result.text


def explain(deployment, token, identity, old="", new=""):
    assert old in deployment.policy
    policy, token_file = (
        deployment.stack.file("policy.yaml", deployment.policy.replace(old, new)),
        deployment.stack.file("t", token),
    )
    return deployment.stack.cli(
        "explain", "--policy", policy, "--token-file", token_file, "--identity", identity
    )


def test_with_no_mistake_all_three_commands_pass(deployment):
    deployment.apply()
    explain(deployment, deployment.platform.nomad(), "writer").ok()
    deployment.stack.cli("policy", "check", deployment.stack.file("policy.yaml", deployment.policy)).ok()
    trial = [flag for name in ("writer", "bucket", "entra", "vault") for flag in ("--identity", name)]
    deployment.doctor(
        "--via-role",
        "auditor",
        "--token-file",
        deployment.stack.file("t", deployment.platform.nomad()),
        *trial,
    ).ok()


# On the source's side

SOURCE = {
    "Nomad without oidc_issuer": (lambda p: p.nomad(iss=None), "writer", "oidc_issuer"),
    "a Nomad identity without ttl": (lambda p: p.nomad(exp=None), "writer", "ttl"),
    "Nomad's default identity": (lambda p: p.nomad(aud="nomadproject.io"), "writer", "nomadproject.io"),
    "an issuer with a trailing slash": (lambda p: p.nomad(iss=p.issuer + "/"), "writer", "trailing slash"),
    "Kubernetes' year-long token": (
        lambda p: p.kubernetes(aud="shop", ttl=365 * 86400),
        "own",
        "token_lifetime",
    ),
    "a token bound to no pod": (lambda p: p.kubernetes(aud="shop", pod=None), "own", "allow_unbound"),
    "a source whose clock is fast": (lambda p: p.nomad(iat=int(time.time()) + 900), "writer", "clock"),
    "a branch that is no legal tag": (
        lambda p: p.github(ref="refs/heads/fix#9", aud="ci"),
        "deploy",
        "fix#9",
    ),
    "a subject too long for Google": (
        lambda p: p.kubernetes("shop-eu", "s" * 100, aud="shop"),
        "data",
        "Google allows 127",
    ),
}


@pytest.mark.parametrize("mistake", SOURCE)
def test_explain_names_on_the_sources_side(deployment, mistake):
    token, identity, cause = SOURCE[mistake]
    names(explain(deployment, token(deployment.platform), identity), cause)


def test_doctor_names_a_cluster_that_hides_its_keys_from_anonymous_callers(deployment):
    deployment.apply(
        "audience: shop}", f'audience: shop, keys: {{type: url, url: "{deployment.platform.jwks_url}"}}}}'
    )
    deployment.platform.fail(lambda request: request.path == JWKS_PATH and Response(403))
    names(deployment.doctor(), "shop: from here, the source's key URL answered 403", "type: pushed")


def test_doctor_names_a_bridge_that_was_never_started(deployment):
    pushed = "audience: carnet, keys: {type: pushed}, reported_by: bridge}"
    deployment.stack.apply(
        deployment.policy.replace("audience: carnet}", pushed) + "attestors: {bridge: {type: join_token}}"
    )
    names(deployment.doctor(), "west: no keys have been pushed", "carnet agents token bridge")


# In the policy


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("namespace: payments,", "namespace: Payments,", "letter case"),
        ("job: settle}", "job: 'sett*'}", "glob"),
    ],
)
def test_explain_names_in_the_policy(deployment, old, new, cause):
    names(explain(deployment, deployment.platform.nomad(), "writer", old, new), cause, "policy.yaml:11")


def test_explain_names_a_name_where_an_id_belongs(deployment):
    result = explain(
        deployment, deployment.platform.github(aud="ci"), "deploy", "_id: 77", "_id: fern/settle"
    )
    names(result, "a name where an id belongs", "'77'")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("ttl: 4h", "ttl: 5m", "STS allows 15m to 12h"),
        ("ttl: 4h", "ttl: 13h", "STS allows 15m to 12h"),
        ("namespace: payments,", "nomad_namespace: payments,", "nomad_namespace"),
        ("projects/999999999999", "projects/fern", "the project's number"),
        ("vault.azure.net/.default", "vault.azure.net", "/.default"),
        ("payments/settle:", f"payments/{'s' * 100}:", "Google allows 127"),
        ("audience: ci}", 'audience: ci, attributes: {team: "https://example.com/team"}}', "~1~1example.com"),
    ],
)
def test_policy_check_names(deployment, old, new, cause):
    result = deployment.stack.cli(
        "policy", "check", deployment.stack.file("policy.yaml", deployment.policy.replace(old, new))
    )
    names(result, "policy.yaml:", cause)


def test_policy_check_warns_of_a_session_that_boto3_would_fetch_for_every_call(deployment):
    short = deployment.stack.file("policy.yaml", deployment.policy.replace("ttl: 4h", "ttl: 15m"))
    assert "use 30m or more" in deployment.stack.cli("policy", "check", short).ok().text


# On the cloud's side


def provider_with(deployment, *, suffix="", audience="sts.amazonaws.com"):
    deployment.iam.delete_open_id_connect_provider(OpenIDConnectProviderArn=deployment.provider)
    deployment.iam.create_open_id_connect_provider(Url=deployment.stack.url + suffix, ClientIDList=[audience])


def role_under_a_path(deployment):
    deployment.iam.delete_role(RoleName="settle-writer")
    deployment.iam.create_role(RoleName="settle-writer", Path="/team/", AssumeRolePolicyDocument="{}")


def session_capped_at_an_hour(deployment):
    deployment.apply('settle-writer"}', 'settle-writer", ttl: 4h}')
    deployment.iam.update_role(RoleName="settle-writer", MaxSessionDuration=3600)


AWS = {
    "a provider's URL with a trailing slash": (
        lambda s: provider_with(s, suffix="/"),
        "InvalidIdentityToken",
        "/ is close, but an issuer must match letter for letter",
    ),
    "a provider with another audience": (
        lambda s: provider_with(s, audience="carnet"),
        "InvalidIdentityToken",
        "['carnet'], without sts.amazonaws.com",
    ),
    "a role that was never made": (
        lambda s: s.iam.delete_role(RoleName="settle-writer"),
        "AccessDenied",
        "no such role",
    ),
    "a role under a path": (role_under_a_path, "AccessDenied", f"is {cloud_policy.ROLE}team/settle-writer"),
    "a subject with a capital": (
        lambda s: s.edit_trust("settle/writer", "Settle/writer"),
        "AccessDenied",
        f"/Settle/writer', and Carnet sends '{cloud_policy.SETTLE}/writer'",
    ),
    "a condition key with the scheme": (
        lambda s: s.edit_trust(f'"{s.name}:sub', f'"http://{s.name}:sub'),
        "AccessDenied",
        "and Carnet sends no such key",
    ),
    "a role capped at one hour": (
        session_capped_at_an_hour,
        "ValidationError",
        "maximum session length is 1h, and payments/settle/writer has a ttl of 4h",
    ),
}


@pytest.mark.parametrize("mistake", AWS)
def test_doctor_names_what_aws_refuses(deployment, mistake):
    plant, cloud_code, cause = AWS[mistake]
    deployment.apply()
    plant(deployment)
    reply = deployment.stack.aws_credentials(deployment.platform.nomad(), "writer")
    assert (reply.status_code, reply.json()["code"], reply.json()["cloud_code"]) == (
        424,
        "cloud_refused",
        cloud_code,
    )
    names(deployment.doctor("--via-role", "auditor"), cause)


def test_doctor_names_trust_that_does_not_allow_tags(deployment):
    deployment.apply()
    deployment.edit_trust('"sts:TagSession", ', "")
    assert deployment.stack.aws_credentials(deployment.platform.github(aud="ci"), "deploy").status_code == 424
    names(
        deployment.doctor("--via-role", "auditor"),
        "does not admit ci/release/deploy: the actions lack sts:TagSession",
    )


def google(deployment):
    return deployment.clouds.google.providers[cloud_policy.PROVIDER]


def entra(deployment):
    return deployment.clouds.entra.applications[
        f"{cloud_policy.TENANT}/{cloud_policy.CLIENT}"
    ].federated_identity_credentials[0]


OTHER_CLOUDS = {
    "no provider": (lambda s: s.clouds.google.providers.clear(), "bucket", "pool or provider is missing"),
    "Google's issuer": (
        lambda s: setattr(google(s).oidc, "issuer_uri", s.stack.url + "/"),
        "bucket",
        "another issuer",
    ),
    "a stale condition": (
        lambda s: setattr(google(s), "attribute_condition", 'assertion.sub in ["spiffe://fern.example/old"]'),
        "bucket",
        "attribute condition",
    ),
    "no binding": (
        lambda s: s.clouds.google.service_accounts.clear(),
        "bucket",
        "roles/iam.workloadIdentityUser",
    ),
    "Entra's issuer": (
        lambda s: setattr(entra(s), "issuer", s.stack.url + "/"),
        "entra",
        "has Carnet's issuer",
    ),
    "Entra's subject": (
        lambda s: setattr(entra(s), "subject", cloud_policy.SETTLE),
        "entra",
        "has this subject",
    ),
}


@pytest.mark.parametrize("mistake", OTHER_CLOUDS)
def test_explain_names_what_google_and_entra_refuse(deployment, mistake):
    plant, identity, cause = OTHER_CLOUDS[mistake]
    deployment.apply()
    plant(deployment)
    refused = deployment.stack.exchange(deployment.platform.nomad(), identity, access_token=True).json()
    assert refused["code"] == "cloud_refused"
    names(deployment.stack.cli("explain", refused["request_id"]), refused["cloud_code"], cause)


def test_doctor_names_them_too_when_given_a_token(deployment):
    deployment.apply()
    deployment.clouds.google.service_accounts.clear()
    result = deployment.doctor(
        "--token-file", deployment.stack.file("t", deployment.platform.nomad()), "--identity", "bucket"
    )
    names(result, "the cloud refused with PERMISSION_DENIED", "roles/iam.workloadIdentityUser")
