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


def live(harness, days, seed):
    """What signed and what was published after each run. Runs are late, missed, and fail part way."""
    luck = random.Random(seed)

    def flaky(name, call):
        if luck.random() < 0.002:
            raise aws_error("ThrottlingException")
        return call()

    harness.maintain()
    harness.apply_policy()
    harness.around = flaky
    start, history = harness.now, []
    while harness.now < start + days * DAY:
        head = harness.head
        roots = {
            key.certificate.pem
            for key in harness.ring.of("root")
            if key.certificate.pem in harness.published_roots
        }
        history.append(
            (harness.now, {head.active.kid, head.root.certificate}, {*harness.published_kids, *roots})
        )
        harness.resolves = luck.random() > 0.05
        # Near a rotation every hour counts, and the next key is sometimes lost at the worst moment.
        since = (harness.now - harness.key("active").since) / DAY
        near = since < 2 or since > 28
        if 29.5 < since < 30 and luck.random() < 0.06 and (prepared := harness.key("prepared")):
            harness.kms.keys[prepared.arn]["KeyState"] = "Disabled"
        with suppress(Unavailable):
            harness.maintain(after=(HOUR if near else 20 * HOUR) + luck.randint(-300, 300))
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


def test_a_verifier_that_caches_for_23_hours_refuses_nothing_for_a_year(empty_harness):
    history = live(empty_harness, days=365, seed=1)
    assert refusals(history) == set()
    assert len({signer for _, signers, _ in history for signer in signers}) >= 2 * 12
    assert max(len(published) for _, _, published in history) <= 2 * 3
    for at, signers, _ in history[::20]:
        root = x509.load_pem_x509_certificate(next(s for s in signers if s.startswith("---")).encode())
        assert root.not_valid_before_utc.timestamp() < at < root.not_valid_after_utc.timestamp() - MAX_TTL


def test_control_with_too_short_a_prepublication_the_verifier_does_refuse(empty_harness):
    empty_harness.configure(prepublication_hours=1)
    assert refusals(live(empty_harness, days=125, seed=1))


@pytest.mark.parametrize("days", [1, 365])
def test_the_shortest_and_longest_periods_work(empty_harness, days):
    harness = empty_harness
    harness.configure(rotation_days=days)
    harness.maintain()
    harness.apply_policy()
    for _ in range(3):
        before = harness.head
        harness.maintain(after=days * DAY)
        harness.assert_settled()
        assert harness.head.active != before.active
        assert harness.head.root != before.root
        assert harness.key("active", "root").certificate.not_after > harness.now + days * DAY + MAX_TTL
