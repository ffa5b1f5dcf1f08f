import logging

import pytest

from carnet.runtime.telemetry import log
from tests.support.keys.world import World


@pytest.fixture
def empty_world(monkeypatch):
    level = log.log_level
    log.setLevel(logging.CRITICAL)
    yield World(monkeypatch)
    log.setLevel(level)


@pytest.fixture
def world(empty_world):
    """Deployed, with a policy that has an x509 identity."""
    assert empty_world.cloudformation()["Status"] == "SUCCESS"
    empty_world.apply_policy()
    return empty_world
