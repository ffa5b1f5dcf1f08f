"""`carnet explain` for a token against a policy file."""

import json
import time

import pytest

from carnet.api.schemas.audit import AuditRecord
from carnet_authoring.explain.from_record import explain_record
from tests.support.policies import EXAMPLE, ROLE, workload

POLICY = f"""\
version: 1
trust_domain: fern.example
sources:
  west: {{type: nomad, issuer: "ISSUER", audience: carnet}}
  shop: {{type: kubernetes, issuer: "ISSUER", audience: carnet-shop}}
  ci: {{type: github, issuer: "ISSUER", audience: carnet-ci}}
  edge: {{type: nomad, issuer: "ISSUER", audience: carnet-edge, keys: {{type: pushed}}, reported_by: hosts}}
attestors:
  hosts: {{type: jwt, source: west, audience: carnet-agent, where: {{namespace: payments, job: agent}}}}
workloads:
  payments/settle:
    match:
      - source: [west, edge]
        where: {{namespace: payments, job: settle}}
        except: {{task: debug}}
      - source: ci
        where: {{repository_id: 77, ref: [refs/heads/main, {{glob: "refs/tags/v*"}}]}}
    identities:
      writer: {{type: aws, role_arn: "{ROLE}/writer"}}
      tls: {{type: x509, dns_names: ["${{allocation}}.internal"]}}
  shop/web:
    match: [{{source: shop, where: {{namespace: shop-eu}}}}]
    identities: {{cart: {{type: jwt, audience: cart}}}}
"""
YEAR = 365 * 86400
DEFAULT_POD_TOKEN = {"kubernetes.io": {"namespace": "shop-eu", "pod": {"uid": "u1"}, "warnafter": 1}}


@pytest.fixture
def explain(cli, write, module_platform):
    def explain(token, *options, identity="writer", text=POLICY):
        file = write(text.replace("ISSUER", module_platform.issuer), "policy.yaml")
        asking = "--policy", file, "--token-file", write(f"{token}\r\n"), "--identity", identity
        result = cli("explain", *asking, *options)
        assert not token or token not in result.text
        return result

    return explain


def on_ci(platform, **claims):
    return platform.github(aud="carnet-ci", **claims)


def test_an_allowed_request_names_its_rule_and_subject(explain, module_platform):
    said = explain(module_platform.nomad()).ok().out
    assert said.startswith(f"Allowed: aws {ROLE}/writer, for 1h")
    assert "spiffe://fern.example/payments/settle/writer" in said
    assert "policy.yaml:13" in said
    assert "not checked" not in said


def test_a_refusal_has_its_stage_code_line_and_both_values(explain, module_platform):
    token = on_ci(module_platform, ref="refs/heads/fix")
    result = explain(token, "--json")
    found = json.loads(result.out)
    assert (result.code, found["allowed"]) == (1, False)
    assert (found["stage"], found["code"]) == ("rules", "no_matching_workload")
    assert found["rule"] == {"workload": "payments/settle", "position": 1, "line": 16}
    assert found["mismatches"] == [
        {
            "attribute": "ref",
            "expected": ["refs/heads/main", {"glob": "refs/tags/v*"}],
            "actual": "refs/heads/fix",
        }
    ]
    said = explain(token).out
    assert (
        "expected    ref ['refs/heads/main', {glob: 'refs/tags/v*'}]\n  actual      ref 'refs/heads/fix'"
        in said
    )


@pytest.mark.parametrize(
    ("token_of", "code", "words"),
    [
        (lambda p: "", "token_missing", "is not empty"),
        (lambda p: f"TOKEN={p.nomad()}", "token_malformed", "other text comes before"),
        (lambda p: p.nomad(exp="soon"), "token_malformed", "wrong type"),
        (lambda p: p.nomad(iss=p.issuer + "/"), "unknown_issuer", "only in a trailing slash"),
        (lambda p: p.nomad(iss=p.issuer.replace("http", "https")), "unknown_issuer", "only in the scheme"),
        (lambda p: p.nomad(iss="https://else.example"), "unknown_issuer", "add a source with the issuer"),
        (lambda p: p.nomad(iss=None), "unknown_issuer", "set `oidc_issuer`"),
        (lambda p: p.nomad(iss=None, exp=None), "unknown_issuer", "set `ttl`"),
        (lambda p: p.token(iss=None, sub="spiffe://mesh/a"), "unknown_issuer", "trust_domain 'mesh'"),
        (lambda p: p.nomad(aud="nomadproject.io"), "wrong_audience", "the task's default identity"),
        (lambda p: p.nomad(aud="Carnet"), "wrong_audience", "only in letter case"),
        (lambda p: p.nomad(aud="carnet-agent"), "wrong_audience", "for the attestor 'hosts'"),
        (
            lambda p: p.github(aud="https://github.com/fern"),
            "wrong_audience",
            'with the audience "carnet-ci"',
        ),
        (lambda p: p.kubernetes(aud=p.issuer), "wrong_audience", '`audience: "carnet-shop"`'),
        (lambda p: p.nomad(aud=["carnet", "carnet-ci"]), "ambiguous_source", "sources: west, ci"),
        (lambda p: p.nomad(header={"kid": "gone"}), "unknown_key", "the source's keys: k1"),
        (lambda p: p.nomad()[:-8] + "A" * 8, "bad_signature", "the rules would allow it"),
        (lambda p: p.nomad(exp=None), "token_lifetime", "set `ttl`"),
        (lambda p: p.token(DEFAULT_POD_TOKEN, aud="carnet-shop", ttl=YEAR), "token_lifetime", "3607 s"),
        (
            lambda p: p.token(
                {"kubernetes.io/serviceaccount/namespace": "a"}, iss="kubernetes/serviceaccount"
            ),
            "unknown_issuer",
            "a service account's Secret",
        ),
        (lambda p: p.nomad(job="lab", iat=1, nbf=1, exp=9), "token_expired", "refuse it too"),
        (lambda p: p.nomad(nbf=int(time.time()) + 900), "token_not_yet_valid", "clock"),
        (lambda p: p.kubernetes(aud="carnet-shop", pod=None), "invalid_attribute", "allow_unbound"),
        (lambda p: p.kubernetes(), "invalid_attribute", "this token is of kubernetes"),
        (lambda p: p.nomad(job="Settle"), "no_matching_workload", "only in letter case"),
        (lambda p: p.nomad(job="settle "), "no_matching_workload", "only in spaces"),
        (lambda p: p.nomad(task="debug"), "no_matching_workload", "`except` leaves this caller out"),
        (lambda p: p.nomad(job="pay", task="settle"), "no_matching_workload", "is this caller's task"),
        (lambda p: p.nomad(nomad_job_id=None), "no_matching_workload", "a missing attribute never matches"),
        (lambda p: on_ci(p, ref="refs/tags/v1/rc"), "no_matching_workload", "use ** to cross it"),
        (lambda p: on_ci(p, ref="refs/tags/V1"), "no_matching_workload", "but for letter case"),
        (
            lambda p: on_ci(p, event_name="pull_request_target"),
            "no_matching_workload",
            "a rule that names it",
        ),
        (lambda p: p.kubernetes(aud="carnet-shop"), "identity_not_found", "no rule for the source 'shop'"),
    ],
)
def test_a_mistake_on_the_platform_is_named(explain, module_platform, token_of, code, words):
    result = explain(token_of(module_platform))
    assert result.code == 1
    assert f"code        {code}\n" in result.out
    assert words in result.out


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("repository_id: 77", "repository_id: fern/settle", "a name where an id belongs"),
        ("repository_id: 77", "repository_id: 077", "only in leading zeros"),
        ("refs/heads/main", "main", "only in the prefix refs/heads/"),
        ("refs/heads/main", "refs/heads/*", "write {glob: 'refs/heads/*'}"),
        ("refs/heads/main", "{glob: 'ma*'}", "matches only a part"),
        ('github, issuer: "ISSUER"', 'github, issuer: "ISSUER/"', "set `issuer` to"),
    ],
)
def test_a_mistake_in_the_policy_is_named(explain, module_platform, right, wrong, words):
    result = explain(on_ci(module_platform), text=POLICY.replace(right, wrong))
    assert (result.code, words in result.out) == (1, True), result.out


@pytest.mark.parametrize(
    ("identity", "options", "allocation", "words"),
    [
        ("writter", [], "a1", "did you mean 'writer'?"),
        ("payments/other/writer", [], "a1", "ask for 'writer' alone"),
        ("tls", ["--format", "jwt"], "a1", "format_not_allowed"),
        ("tls", [], "A_1", "must be one DNS label"),
    ],
)
def test_a_mistake_in_the_request_is_named(explain, module_platform, identity, options, allocation, words):
    result = explain(module_platform.nomad(allocation=allocation), *options, identity=identity)
    assert (result.code, words in result.out, "policy.yaml:13" in result.out) == (1, True, True), result.out


def test_the_nearest_rule_is_sought_among_all(explain, module_platform):
    others = (
        workload(f"w{n}", where=f"{{namespace: lab, job: job-{n}}}", identity="far") for n in range(400)
    )
    text = POLICY + "".join(f"  {other}\n" for other in others)
    result = explain(module_platform.nomad("lab", "JOB-345"), "--json", identity="far", text=text)
    assert json.loads(result.out)["rule"]["workload"] == "w345"


def test_the_nearest_issuer_is_sought_among_all(explain, module_platform):
    others = "".join(
        f'  s{n}: {{type: oidc, issuer: "https://{n}.example", audience: a}}\n' for n in range(40)
    )
    text = POLICY.replace("attestors:", f"{others}attestors:")
    assert (
        "only in a trailing slash" in explain(module_platform.nomad(iss="https://39.example/"), text=text).out
    )


def test_without_the_keys_it_says_so_and_does_not_exit_0(explain, module_platform, write):
    token = module_platform.nomad(aud="carnet-edge")
    forged = token[:-8] + "A" * 8
    unverified = explain(forged)
    assert (unverified.code, unverified.out.startswith("Not verified")) == (1, True)
    assert "the signature was not checked: the source's keys are pushed" in unverified.out
    assert "the signature was not checked" in explain(forged, "--skip-signature").ok().out
    assert explain(module_platform.nomad(aud="carnet-edge", job="lab"), "--skip-signature").code == 1

    keys = write(json.dumps(module_platform.jwks))
    explain(token, "--jwks", keys).ok()
    assert "bad_signature" in explain(forged, "--jwks", keys).out


def test_a_source_that_is_down_is_no_denial(explain, module_platform):
    module_platform.fail("error")
    try:
        result = explain(module_platform.nomad(), "--json")
    finally:
        module_platform.fail(None)
    found = json.loads(result.out)
    assert (result.code, found["outcome"], found["code"]) == (1, "unverified", None)
    assert "answered 500" in found["notes"][0]


def test_a_tokens_text_stays_text(explain, module_platform):
    said = explain(module_platform.nomad(job="\x1b[2J\nAllowed", allocation="\x1b]0;x\x07")).out
    assert "\x1b" not in said
    assert "\nAllowed" not in said


@pytest.mark.parametrize(
    "arguments",
    [[], ["--identity", "a"], ["id", "--identity", "a"], ["id"], ["--token-file", "t", "--identity", "a"]],
)
def test_misuse(cli, arguments):
    assert cli("explain", *arguments, env={"CARNET_URL": ""}).code == 2


@pytest.mark.parametrize("before", [[], ["--identity", "a", "--policy", EXAMPLE, "--token-file"]])
def test_a_token_given_as_an_argument_is_not_repeated(cli, module_platform, before):
    token = module_platform.nomad()
    result = cli("explain", *before, token)
    assert result.code != 0
    assert "token" in result.err
    assert "CARNET_URL" not in result.err  # it was refused before the broker was sought
    assert token.rpartition(".")[2] not in result.text


def test_a_record_is_explained_even_without_its_policy():
    miss = {"attribute": "job", "expected": "agent", "actual": "Agent"}
    nearest = {"workload": "a", "rule": 0, "line": 7, "mismatches": [miss]}
    for code, detail in (
        ("evidence_refused", {"mismatches": [miss]}),
        ("no_matching_workload", {"nearest": nearest}),
    ):
        found = explain_record(AuditRecord("id", 0, "route", "refused", code, detail=detail), None)
        assert "only in letter case" in found.fixes[-1]
