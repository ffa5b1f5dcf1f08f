"""One evidence token admits one key, and a proof asks for credentials once."""

import json
import time
import uuid

import pytest
from jwt.utils import base64url_decode, base64url_encode

from carnet.api import routes
from carnet.api.schemas.public import BatchItem, BatchRequest
from carnet.common.errors import Unavailable
from carnet.common.limits import CLOCK_SKEW, PROOF_LIFE
from carnet_agent.attested import AttestedAgent, FileStore
from carnet_agent.client import Broker
from tests.support.agents import HttpAgent, join_token, joined
from tests.support.outcomes import outcome, outcomes
from tests.support.sample_policy import sample_policy

P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


@pytest.fixture(scope="module")
def stack(module_stack, module_platform):
    module_platform.add_key("ec", algorithm="ES256")
    module_stack.apply(sample_policy(module_platform))
    return module_stack


@pytest.fixture
def evidence(module_platform):
    """Makes tokens of one new host."""
    host = {"aud": ["attest-daily", "attest-first"], "sub": uuid.uuid4().hex, "fleet": "blue"}
    return lambda **options: module_platform.token(host, kid="ec", **options)


def with_other_signature(token):
    """ECDSA's (r, -s) is as valid as (r, s)."""
    signed, _, signature = token.rpartition(".")
    raw = base64url_decode(signature)
    other = raw[:32] + (P256_ORDER - int.from_bytes(raw[32:])).to_bytes(32)
    return f"{signed}.{base64url_encode(other).decode()}"


def placed_on(agent):
    allocation = uuid.uuid4().hex
    agent.place("hosts", allocation, app="settle")
    return "hosts", allocation, "vault"


def request_of(agent, item, **claims):
    """A proof, and a function that sends one body with any proof."""
    body = json.dumps({"identities": [dict(zip(("source", "allocation", "identity"), item, strict=True))]})

    def send(proof):
        return agent.stack.post(
            "/v1/identities", data=body, headers={"Authorization": f"Carnet-Agent {proof}"}
        )

    return agent.proof("POST", "/v1/identities", body.encode(), **claims), send


def test_a_token_admits_one_key_under_any_attestor(stack, evidence):
    token, host, thief = evidence(), HttpAgent(stack), HttpAgent(stack)
    assert outcome(host.attest("daily", token)) == outcome(host.attest("daily", token)) == "ok"
    item = placed_on(host)
    before = stack.items()

    for attestor in ("daily", "first"):
        for copy in (token, f" {token}\n", with_other_signature(token)):
            assert outcome(thief.attest(attestor, copy)) == "evidence_used"
    assert stack.items() == before
    assert outcomes(host.fetch(item)) == ["ok"]

    restarted = HttpAgent(stack)
    assert outcome(restarted.attest("daily", evidence())) == "ok"
    assert outcomes(restarted.fetch(item)) == ["ok"]
    stack.cli("agents", "evict", restarted.id).ok()
    assert outcome(thief.attest("daily", token)) == "evidence_used"


def test_a_token_stays_used_for_as_long_as_it_passes(stack, evidence):
    token = evidence(ttl=300)
    assert outcome(HttpAgent(stack).attest("daily", token)) == "ok"
    assert outcome(HttpAgent(stack).attest("daily", evidence())) == "ok"
    stack.advance(300)
    assert outcome(HttpAgent(stack).attest("daily", token)) == "evidence_used"


def test_a_token_that_admitted_a_key_under_release_0_1_is_used(stack, evidence):
    token, host = evidence(), HttpAgent(stack)
    host.attest("daily", token)
    for item in stack.items():
        if item["pk"]["S"].startswith("evidence#"):
            stack.client("dynamodb").delete_item(
                TableName=stack.table, Key={"pk": item["pk"], "sk": item["sk"]}
            )

    assert {outcome(HttpAgent(stack).attest(name, token)) for name in ("daily", "first")} == {"evidence_used"}
    assert outcome(host.attest("daily", token)) == "ok"


def test_of_two_keys_at_once_one_is_admitted(stack, evidence):
    token = evidence()

    def overtake(call):
        assert HttpAgent(stack).attest("first", token).ok

    with stack.fail("dynamodb", overtake, operation="TransactWriteItems", function="agents", times=1):
        assert outcome(HttpAgent(stack).attest("daily", token)) == "evidence_used"


def test_a_proof_gets_credentials_once(stack):
    agent = joined(stack, "host")
    item = placed_on(agent)
    proof, send = request_of(agent, item, iat=int(time.time()) + CLOCK_SKEW)
    assert outcomes(send(proof)) == ["ok"]

    with stack.instance(2, function="exchange"), stack.recording() as calls:
        for copy in (proof, with_other_signature(proof)):
            assert "has been used" in send(copy).json()["error_description"]
        stack.advance(PROOF_LIFE + 1.5 * CLOCK_SKEW)
        assert outcome(send(proof)) == "invalid_proof"
    assert "kms:Sign" not in {call.name for call in calls}
    assert outcomes(agent.fetch(item)) == ["ok"]


def test_a_stranger_spends_nothing(stack):
    agent, stranger = joined(stack, "host"), HttpAgent(stack)
    item = placed_on(agent)
    before = stack.items()
    for handle in (agent.handle, "0" * 64, None):
        stranger.handle = handle
        assert stranger.fetch(item).status_code == 401
    assert stack.items() == before


def test_a_failed_write_is_no_denial_and_our_client_signs_anew(stack, tmp_path):
    agent = AttestedAgent(
        Broker(stack.url), "host", lambda: join_token(stack, "host"), FileStore(tmp_path / "key")
    )
    stack.cli(
        "allocations", "register", "hosts", "own", "--agent", agent.agent_id, "--attr", "app=settle"
    ).ok()
    request = BatchRequest([BatchItem("vault", source="hosts", allocation="own")])

    with stack.fail("dynamodb", operation="PutItem", after=True), pytest.raises(Unavailable):
        agent.call(routes.ISSUE_BATCH, request)
    assert [len(agent.call(routes.ISSUE_BATCH, request).signed) for _ in range(2)] == [1, 1]
