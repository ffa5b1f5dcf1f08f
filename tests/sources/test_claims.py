"""Claims of every JSON type against rules as people type them, on the broker and in `explain` alike."""

import jwt
import pytest

POLICY = """\
version: 1
trust_domain: fern.example
sources:
  sso:
    type: oidc
    shared: false
    issuer: ISSUER
    audience: carnet
    attributes:
      protected: /protected
      runner: /runner
      group: /groups
      team: /https:~1~1example.com~1team
      account: /account
      namespace: /namespace
      ref: /ref
workloads:
  typed:
    match: [{source: sso, where: {protected: true, runner: 41}}]
    identities: {typed: &jwt {type: jwt, audience: vault}}
  listed:
    match: [{source: sso, where: {group: ops}}]
    identities: {listed: *jwt, filled: {<<: *jwt, claims: {group: "${group}"}}}
  slashed:
    match: [{source: sso, where: {team: payments}}]
    identities: {slashed: *jwt}
  unquoted:
    match: [{source: sso, where: {account: 001122334455, namespace: no, ref: 1.10}}]
    identities: {unquoted: *jwt}
tests:
  - source: sso
    attributes: &as-typed {account: 001122334455, namespace: no, ref: 1.10}
    identity: unquoted
    expect: allow
  - {source: sso, attributes: {<<: *as-typed, account: 1122334455}, identity: unquoted, expect: deny}
  - {source: sso, attributes: {<<: *as-typed, namespace: false}, identity: unquoted, expect: deny}
  - {source: sso, attributes: {<<: *as-typed, ref: 1.1}, identity: unquoted, expect: deny}
"""
UNQUOTED = {"account": "001122334455", "namespace": "no", "ref": "1.10"}


@pytest.fixture(scope="module")
def applied(module_stack, module_platform):
    file = module_stack.file("policy.yaml", POLICY.replace("ISSUER", module_platform.issuer))
    module_stack.cli("policy", "apply", file).ok()
    return file


@pytest.mark.parametrize(
    ("identity", "claims", "code"),
    [
        ("typed", {"protected": True, "runner": 41}, None),
        ("typed", {"protected": "true", "runner": "41"}, None),
        ("typed", {"protected": False, "runner": 41}, "no_matching_workload"),
        ("typed", {"protected": [None], "runner": 41}, "no_matching_workload"),
        ("listed", {"groups": ["dev", "ops"]}, None),
        ("listed", {"groups": ["dev", "ops2"]}, "no_matching_workload"),
        ("filled", {"groups": "ops"}, None),
        ("filled", {"groups": ["dev", "ops"]}, "invalid_attribute"),
        ("slashed", {"https://example.com/team": "payments"}, None),
        ("slashed", {"https:": {"": {"example.com": {"team": "payments"}}}}, "no_matching_workload"),
        ("unquoted", UNQUOTED, None),
        ("unquoted", UNQUOTED | {"namespace": False}, "no_matching_workload"),
        ("unquoted", UNQUOTED | {"account": 1122334455}, "no_matching_workload"),
    ],
)
def test_the_broker_and_explain_agree(module_stack, module_platform, applied, write, identity, claims, code):
    token = module_platform.token(claims)
    reply = module_stack.exchange(token, identity)
    assert (reply.status_code, reply.json().get("code")) == (400 if code else 200, code)
    result = module_stack.cli(
        "explain", "--policy", applied, "--token-file", write(token), "--identity", identity
    )
    assert result.code == (1 if code else 0)
    assert (code or "Allowed") in result.out


def test_a_null_claim_is_a_missing_one(module_stack, module_platform, applied, write):
    algorithm, key = module_platform.keys[module_platform.kid]
    claims = jwt.decode(module_platform.token(runner=41), options={"verify_signature": False})
    token = jwt.encode(claims | {"protected": None}, key, algorithm)
    assert module_stack.exchange(token, "typed").json()["code"] == "no_matching_workload"
    result = module_stack.cli("explain", "--token-file", write(token), "--identity", "typed")
    assert "protected missing" in result.out
