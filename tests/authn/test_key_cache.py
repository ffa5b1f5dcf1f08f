"""Fetching, caching and rotating a source's keys."""

import json

import pytest

from carnet.common.limits import DAY, MINUTE
from carnet_local.server import json_response
from tests.support.outcomes import outcome
from tests.support.platform import DISCOVERY_PATH, Platform
from tests.support.sample_policy import sample_policy

WEST = 'west: {type: nomad, issuer: "%s", audience: carnet'


@pytest.fixture
def ask(stack, platform):
    stack.apply(sample_policy(platform))
    return lambda **claims: outcome(stack.exchange(platform.nomad(**claims), "vault"))


def with_keys(platform, keys):
    return sample_policy(platform, (WEST % platform.issuer, f"{WEST % platform.issuer}, keys: {keys}"))


def test_every_request_is_refused_until_a_policy_is_applied(stack, platform):
    token = platform.nomad()
    for reply in (
        stack.exchange(token, "vault"),
        stack.aws_credentials("junk", "writer"),
        stack.batch(token),
    ):
        assert outcome(reply) == "no_policy"
        assert "carnet policy apply" in reply.json()["error_description"]

    stack.apply(sample_policy(platform))
    assert outcome(stack.exchange(token, "vault")) == "ok"


def test_a_url_is_fetched_without_discovery_and_inline_keys_never(stack, platform):
    stack.apply(with_keys(platform, f'{{type: url, url: "{platform.jwks_url}"}}'))
    assert outcome(stack.exchange(platform.nomad(), "vault")) == "ok"
    assert platform.requests == {"/jwks.json": 1}

    stack.apply(with_keys(platform, json.dumps({"type": "inline", "jwks": platform.jwks})))
    assert outcome(stack.exchange(platform.nomad(), "vault")) == "ok"
    assert outcome(stack.exchange(platform.nomad(kid=platform.add_key()), "vault")) == "unknown_key"
    assert platform.requests == {"/jwks.json": 1}


def test_discovery_uses_the_first_issuer_that_is_a_url(stack, platform):
    both = f'west: {{type: nomad, issuer: [id.example.com, "{platform.issuer}"], audience: carnet'
    stack.apply(sample_policy(platform, (WEST % platform.issuer, both)))
    for issuer in ("id.example.com", platform.issuer):
        assert outcome(stack.exchange(platform.nomad(iss=issuer), "vault")) == "ok"


def test_a_key_replaced_under_the_same_kid_is_fetched_again(ask, platform):
    assert ask() == "ok"
    platform.add_key("k1")
    assert ask() == "ok"
    assert platform.fetches == 2


def test_a_forged_signature_is_refused_while_the_refetch_is_held_back(ask, platform):
    assert ask() == "ok"
    platform.add_key("k1", publish=False)
    assert [ask(), ask()] == ["bad_signature"] * 2


def test_a_new_key_behind_a_stray_kid_is_a_passing_fault(ask, stack, platform):
    stray = platform.add_key(publish=False)
    assert ask() == "ok"
    assert ask(kid=stray) == "unknown_key"
    token = platform.nomad(kid=platform.rotate())

    held_back = stack.exchange(token, "vault")
    assert (held_back.status_code, outcome(held_back)) == (503, "unavailable")
    assert platform.fetches == 2

    stack.advance(int(held_back.headers["retry-after"]))
    assert outcome(stack.exchange(token, "vault")) == "ok"


def test_a_withdrawn_key_stops_working_within_five_minutes(ask, stack, platform):
    platform.add_key()
    assert ask(kid="k1") == "ok"
    platform.withdraw("k1")
    stack.advance(4 * MINUTE)
    stack.cold()
    assert ask(kid="k1") == "ok"  # from the table, and taking it from there does not make it any younger

    stack.advance(MINUTE)
    assert (ask(kid="k1"), ask(kid="k2")) == ("unknown_key", "ok")


def test_the_last_good_keys_carry_a_cold_function_through_a_day_of_outage(ask, stack, platform):
    stack.configure(environment={"CARNET_FETCH_TIMEOUT": "2"})
    assert ask() == "ok"
    for fault in ("hang", "error", "html", "huge", "cut", "redirect"):
        platform.fail(fault)
        stack.advance(3 * 3600)
        assert ask() == "ok", fault
    stack.cold()
    assert ask() == "ok"
    assert platform.requests["/elsewhere"] == 0

    stack.advance(DAY)
    assert ask() == "unavailable"
    platform.fail(None)
    stack.advance(5)
    assert ask() == "ok"


def test_the_schedule_stores_keys_so_that_a_cold_function_does_not_wait_for_a_slow_source(
    ask, stack, platform
):
    assert stack.run_schedule("exchange") == {"SourceKeysAgeSeconds": 0, "BridgeSilenceSeconds": 0}
    stack.cold()
    platform.fail("hang")
    platform.requests.clear()

    assert outcome(stack.aws_credentials(platform.nomad(), "writer")) == "ok"
    assert not platform.requests

    platform.fail("error")
    stack.advance(3600)
    assert 3600 <= stack.run_schedule("exchange")["SourceKeysAgeSeconds"] < 3900
    assert len(stack.metrics("SourceKeysAgeSeconds")) == 2


def test_changing_where_keys_come_from_drops_the_stored_ones(ask, stack, platform):
    assert ask() == "ok"
    with Platform() as other:
        other.fail("error")
        stack.apply(with_keys(platform, f'{{type: url, url: "{other.jwks_url}"}}'))
        assert ask() == "unavailable"
        stack.cold()
        assert ask() == "unavailable"


@pytest.mark.parametrize(
    "document",
    [{"issuer": "https://another.example"}, {"jwks_uri": "file:///etc/passwd"}, {"jwks_uri": None}],
)
def test_a_discovery_document_cannot_send_us_astray(ask, platform, document):
    usual = {"issuer": platform.issuer, "jwks_uri": platform.jwks_url}
    platform.fail(lambda request: request.path == DISCOVERY_PATH and json_response(200, usual | document))
    assert ask() == "unavailable"
    assert platform.fetches == 0


def test_a_token_cannot_name_its_own_keys(ask, platform):
    with Platform() as other:
        header = {"jku": other.jwks_url, "x5u": other.jwks_url, "jwk": other.published["k1"]}
        platform.keys["k1"] = other.keys["k1"]
        assert ask(header=header) == "bad_signature"
        assert not other.requests
