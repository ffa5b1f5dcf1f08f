"""A source's key URL: failing in every way, and under a flood of unknown key ids."""

import time

import pytest

from carnet.common.limits import MINUTE, SOURCE_KEYS_FRESH, SOURCE_KEYS_REFETCH, SOURCE_KEYS_USABLE
from carnet_local.server import Response, json_response
from tests.support.failure.cases import ISSUED, answer
from tests.support.failure.route_driver import RouteDriver, admin, bugs, fresh

FAULTS = {
    **{name: name for name in ("error", "hang", "cut", "html", "huge", "redirect")},
    "throttle": lambda request: Response(429, b"slow down", {"retry-after": "60"}),
    "forbidden": lambda request: Response(403),
    "other JSON": lambda request: json_response(200, {"keys": "none", "jwks_uri": 7}),
    "deep JSON": lambda request: Response(200, b'{"keys":' + b"[" * 100_000),
    "another scheme": lambda request: json_response(200, {"jwks_uri": "file:///dev/null"}),
    "no URL": lambda request: json_response(200, {"jwks_uri": "http://127.0.0.1:port/\0"}),
}


@pytest.fixture(scope="module")
def driver(module_stack, module_platform):
    module_stack.configure(environment={"CARNET_FETCH_TIMEOUT": "2"})
    return RouteDriver(module_stack, module_platform, x509=False)


def ask(driver, **claims):
    return driver.send(driver.exchange(driver.platform.nomad(**claims)))


def once_it_has_waited(driver, **claims):
    """As a client that heeds Retry-After. A busy machine can make a healthy fetch miss its time-out."""
    for _ in range(10):
        reply = ask(driver, **claims)
        if reply.status_code != 503:
            break
        driver.stack.advance(int(reply.headers["Retry-After"]))
    return answer(reply)


@pytest.mark.parametrize("fault", FAULTS)
def test_an_outage_is_ridden_out_for_a_day_and_is_never_a_denial(driver, fault):
    stack, platform, stopped = driver.stack, driver.platform, fresh()
    assert once_it_has_waited(driver) == ISSUED
    driver.do(admin("allocations/stop", source="west", id=stopped))
    new_key = platform.add_key(fresh(), "ES256")

    platform.fail(FAULTS[fault])
    try:
        stack.advance(SOURCE_KEYS_FRESH + 1)
        replies = [ask(driver), ask(driver, allocation=stopped), ask(driver, kid=new_key)]
        stack.advance(SOURCE_KEYS_USABLE)
        replies.append(ask(driver))
    finally:
        platform.fail(None)

    assert list(map(answer, replies)) == [ISSUED, "allocation_stopped", "unavailable", "unavailable"]
    audited = {line["request_id"]: line["outcome"] for line in stack.audit()}
    outcomes = [audited[reply.headers["x-request-id"]] for reply in replies]
    assert outcomes == ["issued", "refused", "unavailable", "unavailable"]
    assert once_it_has_waited(driver, kid=new_key) == ISSUED
    assert not platform.requests["/elsewhere"]
    assert not bugs(stack)


def test_a_flood_of_unknown_key_ids_causes_few_fetches_and_does_not_starve_a_rotation(driver):
    stack, platform = driver.stack, driver.platform
    stack.advance(MINUTE)
    assert once_it_has_waited(driver) == ISSUED
    stranger = platform.add_key(fresh(), "ES256", publish=False)
    began, fetches = time.time(), platform.fetches

    def flood():
        said = {answer(ask(driver, kid=stranger, header={"kid": fresh()})) for _ in range(40)}
        assert said <= {"unknown_key", "unavailable"}

    with stack.recording("exchange") as calls:
        flood()
    # At most a look at the head each second, and the saving of each fetch.
    assert len(calls) <= (time.time() - began + 1) + 2 * (platform.fetches - fetches)

    platform.rotate("ES256")
    flood()
    assert answer(ask(driver)) in (ISSUED, "unavailable")
    stack.advance(SOURCE_KEYS_REFETCH)
    flood()  # the strangers take the next refetch, and it brings in the new key
    assert answer(ask(driver)) == ISSUED
    assert platform.fetches - fetches <= (time.time() - began) / SOURCE_KEYS_REFETCH + 1
