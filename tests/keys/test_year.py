"""A simulated year of scheduled runs, judged by verifiers that cache what they fetch."""

import random
from bisect import bisect_right
from contextlib import suppress

import pytest
from cryptography import x509

from carnet.common.errors import Unavailable
from carnet.common.limits import DAY, HOUR, MAX_TTL
from tests.support.keys.memory_aws import aws_error

CACHE = 23 * HOUR


def live(world, days, seed):
    """What signed and what was published after each run. Runs are late, missed, and fail part way."""
    luck = random.Random(seed)

    def flaky(name, call):
        if luck.random() < 0.002:
            raise aws_error("ThrottlingException")
        return call()

    world.maintain()
    world.apply_policy()
    world.around = flaky
    start, history = world.now, []
    while world.now < start + days * DAY:
        head = world.head
        roots = {
            key.certificate.pem
            for key in world.ring.of("root")
            if key.certificate.pem in world.published_roots
        }
        history.append((world.now, {head.active.kid, head.root.certificate}, {*world.published_kids, *roots}))
        world.resolves = luck.random() > 0.05
        # Near a rotation every hour counts, and the next key is sometimes lost at the worst moment.
        since = (world.now - world.key("active").since) / DAY
        near = since < 2 or since > 28
        if 29.5 < since < 30 and luck.random() < 0.06 and (prepared := world.key("prepared")):
            world.kms.keys[prepared.arn]["KeyState"] = "Disabled"
        with suppress(Unavailable):
            world.maintain(after=(HOUR if near else 20 * HOUR) + luck.randint(-300, 300))
    return history


def refusals(history):
    """Each signer must be in every copy that a verifier can hold while something that it signed is valid."""
    times = [at for at, _, _ in history]
    found = set()
    for (start, signers, _), end in zip(history, times[1:], strict=False):
        first, last = max(bisect_right(times, start - CACHE) - 1, 0), bisect_right(times, end + MAX_TTL)
        for _, _, published in history[first:last]:
            found |= signers - published
    return found


def test_a_verifier_that_caches_for_23_hours_refuses_nothing_for_a_year(empty_world):
    history = live(empty_world, days=365, seed=1)
    assert refusals(history) == set()
    assert len({signer for _, signers, _ in history for signer in signers}) >= 2 * 12
    assert max(len(published) for _, _, published in history) <= 2 * 3
    for at, signers, _ in history[::20]:
        root = x509.load_pem_x509_certificate(next(s for s in signers if s.startswith("---")).encode())
        assert root.not_valid_before_utc.timestamp() < at < root.not_valid_after_utc.timestamp() - MAX_TTL


def test_control_with_too_short_a_prepublication_the_verifier_does_refuse(empty_world):
    empty_world.configure(prepublication_hours=1)
    assert refusals(live(empty_world, days=125, seed=1))


@pytest.mark.parametrize("days", [1, 365])
def test_the_shortest_and_longest_periods_work(empty_world, days):
    world = empty_world
    world.configure(rotation_days=days)
    world.maintain()
    world.apply_policy()
    for _ in range(3):
        before = world.head
        world.maintain(after=days * DAY)
        world.assert_settled()
        assert world.head.active != before.active
        assert world.head.root != before.root
        assert world.key("active", "root").certificate.not_after > world.now + days * DAY + MAX_TTL
