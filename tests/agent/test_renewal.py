"""Renewal and the allocation watcher, with a fake clock, a fake broker and a subscriber in memory."""

import errno
import itertools
from types import SimpleNamespace

import pytest

from carnet.api.schemas.public import AllocationView
from carnet.common.errors import Code, Refusal, Unavailable
from carnet_agent.allocations import AllocationWatcher
from carnet_agent.cache import AllocationId, CachedWorkload, CredentialCache, CredentialSpec
from carnet_agent.renewal import Renewer
from tests.support.agent_fakes import FakeClock, MemoryStore, RecordingSubscriber, signed

VAULT, CONSUL = CredentialSpec("1", "vault"), CredentialSpec("2", "consul")
A1 = AllocationId("hosts", "a1")
LIFETIME = 1000


class FakeBroker:
    """Issues the tokens t1, t2 and so on. `failure` fails a whole call, and `refusals` one identity."""

    def __init__(self, clock):
        self.failure, self.refusals, self.calls, self.running = None, {}, [], []
        self.identity_type, self.seconds_ahead = "jwt", 0
        self._clock, self._serial = clock, itertools.count(1)

    @property
    def broker_time(self):
        return self._clock() + self.seconds_ahead

    def request(self, items):
        self.calls.append(items)
        if self.failure:
            raise self.failure
        return [self.refusals.get(item.identity) or self._issue(item.identity) for item in items]

    def list_running(self):
        if self.failure:
            raise self.failure
        return self.running

    def _issue(self, identity):
        return signed(identity, f"t{next(self._serial)}", self.broker_time + LIFETIME, self.identity_type)


class Rig:
    def __init__(self, *specs, attested=False):
        self.clock, self.store, self.output = FakeClock(), MemoryStore(), RecordingSubscriber()
        self.broker = FakeBroker(self.clock)
        self.cache = CredentialCache(self.clock, self.store, [self.output])
        self.renewer = Renewer(self.cache, self.broker, self.clock)
        self.watcher = None
        if attested:
            outputs = SimpleNamespace(specs=specs, why_not_served=lambda _: None)
            self.watcher = AllocationWatcher(self.cache, self.broker.list_running, outputs, 5, self.clock)
        else:
            self.cache.add(CachedWorkload(specs))
            self.output.take()

    def after(self, seconds):
        """Moves the clock, does what is due, and returns the subscriber's events."""
        self.clock.now += seconds
        if self.watcher:
            self.watcher.poll_if_due()
        self.renewer.renew_due()
        return self.output.take()


def test_credentials_are_renewed_in_one_batch_at_45_to_50_percent_of_their_lifetime():
    rig = Rig(VAULT, CONSUL)
    assert rig.after(0) == [("renewed", "vault", "t1"), ("renewed", "consul", "t2")]
    assert 450 <= rig.renewer.seconds_until_due(at_most=LIFETIME) <= 500
    assert rig.after(449) == []
    assert rig.after(51) == [("renewed", "vault", "t3"), ("renewed", "consul", "t4")]
    assert len(rig.broker.calls) == rig.store.saves == 2


@pytest.mark.parametrize("seconds_ahead", [10_000, -10_000])
def test_a_wrong_clock_does_not_change_the_lifetime(seconds_ahead):
    rig = Rig(VAULT)
    rig.broker.seconds_ahead = seconds_ahead
    rig.after(0)
    assert rig.cache.entries[0].credential.valid_until == rig.clock.now + LIFETIME


def test_a_clock_that_is_set_back_causes_a_renewal():
    rig = Rig(VAULT)
    rig.after(0)
    assert rig.after(-1) == [("renewed", "vault", "t2")]


@pytest.mark.parametrize(
    "failure", [Unavailable("down"), Refusal(Code.TOKEN_EXPIRED, "expired"), OSError(errno.EIO, "I/O error")]
)
def test_an_outage_or_a_bad_platform_token_withdraws_nothing(failure):
    rig = Rig(VAULT)
    rig.after(0)
    rig.broker.failure = failure
    assert rig.after(500) == []
    assert rig.renewer.request_failure and rig.cache.is_complete()
    rig.broker.failure = None
    assert rig.after(30) == [("renewed", "vault", "t2")]
    assert rig.renewer.request_failure is None


def test_retry_after_is_honoured():
    rig = Rig(VAULT)
    rig.broker.failure = Unavailable("throttled", retry_after=100)
    rig.after(0)
    rig.broker.failure = None
    assert rig.after(99) == []
    assert rig.after(2) == [("renewed", "vault", "t1")]


@pytest.mark.parametrize("code", [Code.ALLOCATION_STOPPED, Code.BLOCKED, Code.IDENTITY_NOT_FOUND])
def test_a_denial_withdraws_one_credential_until_it_is_issued_again(code):
    rig = Rig(VAULT, CONSUL)
    rig.after(0)
    rig.broker.refusals["vault"] = Refusal(code, "denied")
    assert rig.after(500) == [("withdrawn", "vault", code), ("renewed", "consul", "t3")]
    assert rig.store.saved[None].refused == ["1"]
    rig.broker.refusals.clear()
    assert rig.after(14) == []
    assert rig.after(16) == [("renewed", "vault", "t4")]
    assert rig.store.saved[None].refused == []


def test_a_denial_of_the_caller_withdraws_even_what_was_not_due():
    rig = Rig(VAULT, CONSUL)
    rig.broker.refusals["consul"] = Unavailable("down")
    rig.after(0)
    rig.broker.failure = Refusal(Code.BLOCKED, "blocked")
    assert rig.after(2) == [("withdrawn", "vault", "blocked"), ("withdrawn", "consul", "blocked")]
    assert [item.identity for item in rig.broker.calls[-1]] == ["consul"]


def test_an_output_that_fails_is_retried_alone():
    rig = Rig(VAULT, CONSUL)
    rig.output.errors["vault"] = OSError(errno.ENOSPC, "No space left on device", "vault.jwt")
    assert rig.after(0) == [("renewed", "consul", "t2")]
    [(entry, failure)] = rig.renewer.entry_failures()
    assert entry.spec == VAULT and isinstance(failure, Unavailable)
    rig.output.errors.clear()
    assert rig.after(1) == [("renewed", "vault", "t3")]


@pytest.mark.parametrize(
    ("identity_type", "formats"), [("aws", ["jwt", "credential"]), ("jwt", ["jwt"]), ("later", ["jwt"])]
)
def test_the_format_is_detected_once(identity_type, formats):
    rig = Rig(VAULT._replace(detect_format=True, prefer_aws_credentials=True))
    rig.broker.identity_type = identity_type
    assert len(rig.after(0)) == len(rig.after(500)) == 1
    assert [item.format for [item] in rig.broker.calls] == [*formats, formats[-1]]


@pytest.fixture
def host():
    """An attested agent that serves one allocation."""
    rig = Rig(VAULT, CONSUL, attested=True)
    rig.broker.running = [AllocationView("hosts", "a1", "running", 0, {}, identities=["payments/vault"])]
    assert rig.after(0) == [("added", A1), ("renewed", "vault of hosts/a1", "t1")]
    return rig


def test_a_stopped_allocation_is_removed_at_the_next_poll(host):
    assert host.after(5) == []
    host.broker.running = []
    assert host.after(3) == []
    assert host.after(2) == [("removed", A1)]
    assert host.after(LIFETIME) == []
    assert [(item.source, item.allocation) for [item] in host.broker.calls] == [("hosts", "a1")]


def test_an_outage_keeps_the_allocations_and_a_ban_removes_them(host):
    host.broker.failure = Unavailable("down")
    assert host.after(5) == []
    host.broker.failure = Refusal(Code.AGENT_BANNED, "banned")
    assert host.after(5) == [("removed", A1)]
