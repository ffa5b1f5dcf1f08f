import logging

import pytest

from carnet.runtime.telemetry import log
from tests.support.keys.harness import KeysHarness


@pytest.fixture
def empty_harness(monkeypatch):
    level = log.log_level
    log.setLevel(logging.CRITICAL)
    yield KeysHarness(monkeypatch)
    log.setLevel(level)


@pytest.fixture
def harness(empty_harness):
    """Deployed, with a policy that has an x509 identity."""
    assert empty_harness.cloudformation()["Status"] == "SUCCESS"
    empty_harness.apply_policy()
    return empty_harness
