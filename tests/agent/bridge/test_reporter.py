"""The part that all bridges share, between a cluster in memory and the local stack."""

import json
import time
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread
from unittest import mock

import pytest

from carnet.api import routes
from carnet.common.errors import Refusal, Unavailable
from carnet.storage.head import RECHECK_INTERVAL
from carnet_agent.attested import AttestedAgent, FileStore
from carnet_agent.bridge import reporter as reporter_module
from carnet_agent.bridge.cluster import Census, ClusterError
from carnet_agent.bridge.reporter import Pace, Reporter
from carnet_agent.client import Broker
from tests.support.agents import join_token
from tests.support.outcomes import outcome
from tests.support.platform import Platform
from tests.support.sample_policy import sample_policy

QUICK = Pace(keys=0.05, reconcile=600, again=0.05)


class MemoryCluster:
    def __init__(self, platform):
        self.platform = platform
        self.live, self.ended, self.unlisted = set(), set(), set()
        self.events, self.read_directly, self.fault = SimpleQueue(), [], None

    def keys(self):
        return json.dumps(self.platform.jwks).encode()

    def census(self):
        if self.fault:
            raise self.fault
        return Census(set(self.live), set(self.ended))

    def watch(self):
        """None in `events` is a gap."""
        return iter(self.events.get, None)

    def has_ended(self, allocation):
        self.read_directly.append(allocation.id)
        return allocation.id not in self.unlisted


class Scene:
    def __init__(self, stack, platform, folder):
        self.stack, self.platform, self.folder = stack, platform, folder
        self.cluster = MemoryCluster(platform)
        self.agent = self.new_agent("first")
        self.agent.call = mock.Mock(wraps=self.agent.call)
        self.reporter = Reporter(self.cluster, self.agent, "east", QUICK)

    def new_agent(self, name, attestor="bridge"):
        store = FileStore(self.folder / name)
        return AttestedAgent(
            Broker(self.stack.url), attestor, lambda: join_token(self.stack, attestor), store
        )

    def answer(self, allocation):
        return outcome(self.stack.exchange(self.platform.nomad(allocation=allocation, aud="east"), "vault"))

    def wait_for(self, allocation, expected):
        until(lambda: self.answer(allocation) == expected)

    def sent(self, route):
        return [call.args[1] for call in self.agent.call.call_args_list if call.args[0] is route]

    def heard_at(self):
        sources = self.stack.cli("sources", "list", "--json").json
        return next(source["reporter_seen_at"] for source in sources if source["name"] == "east")


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def running(reporter, cluster, chores=()):
    thread = Thread(target=reporter.run, args=[chores], daemon=True)
    thread.start()
    try:
        yield
    finally:
        reporter.close()
        cluster.events.put(None)
        thread.join()


@pytest.fixture
def scene(module_stack, platform, tmp_path):
    module_stack.apply(sample_policy(platform), force=True)
    # Each test has a new issuer. A warm function re-reads the policy for an unknown issuer at most once
    # in this interval, and the previous test may just have made it do so.
    module_stack.advance(RECHECK_INTERVAL)
    return Scene(module_stack, platform, tmp_path)


def test_only_a_direct_read_proves_an_absence(scene):
    scene.reporter.push_changed_keys()
    names = ["listed", "unlisted", "gone", "ended"]
    assert [scene.answer(name) for name in names] == ["ok"] * 4
    scene.cluster.live, scene.cluster.unlisted = {"listed"}, {"unlisted"}
    scene.cluster.ended = {"ended", "never-seen"}

    scene.reporter.reconcile()
    scene.reporter.send_stops()

    assert [scene.answer(name) for name in [*names, "never-seen"]] == ["ok"] * 2 + ["allocation_stopped"] * 3
    assert set(scene.cluster.read_directly) & set(names) == {"unlisted", "gone"}


def test_an_absence_counts_only_in_the_cluster_that_signed_the_token(scene, caplog):
    scene.reporter.reconcile()
    scene.wait_for("absent", "ok")
    with Platform() as other:
        other.add_key("its-own")  # Nomad's ids are random, and Kubernetes' are hashes of the key
        other.withdraw(other.kid)
        astray = Reporter(MemoryCluster(other), scene.agent, "east")
        for _ in range(2):
            astray.reconcile()
            astray.send_stops()
    assert caplog.text.count("Is it the right cluster") == 1

    first_key = scene.platform.kid
    scene.platform.rotate()
    scene.platform.withdraw(first_key)
    scene.reporter.push_changed_keys()
    scene.wait_for("absent", "ok")
    scene.reporter.reconcile()
    scene.reporter.send_stops()
    assert scene.answer("absent") == "allocation_stopped"


def test_stops_go_in_batches_once_and_outlast_an_outage(scene):
    scene.reporter.reconcile()
    scene.reporter.send_stops()
    scene.cluster.ended = {f"batch-{number}" for number in range(101)}
    scene.reporter.reconcile()
    with scene.stack.fail("dynamodb", function="agents"), pytest.raises(Unavailable):
        scene.reporter.send_stops()
    scene.agent.call.reset_mock()

    for _ in range(2):
        scene.reporter.send_stops()
        scene.reporter.reconcile()

    assert [len(report.allocations) for report in scene.sent(routes.REPORT_ALLOCATIONS)] == [100, 1, 0, 0]
    assert scene.answer("batch-0") == scene.answer("batch-99") == "allocation_stopped"


def test_keys_are_pushed_when_they_change_and_come_back_when_dropped(scene):
    other = scene.new_agent("second")
    scene.reporter.push_changed_keys()
    scene.reporter.push_changed_keys()
    assert len(scene.sent(routes.PUSH_KEYS)) == 1
    scene.platform.rotate()
    scene.reporter.push_changed_keys()
    Reporter(scene.cluster, other, "east").push_changed_keys()
    scene.wait_for("rotated", "ok")

    scene.cluster.live = {"rotated"}
    scene.stack.cli("agents", "ban", scene.agent.agent_id).ok()
    Reporter(scene.cluster, other, "east").reconcile()
    scene.wait_for("rotated", "ok")


def test_a_bridge_that_cannot_see_its_cluster_falls_silent(scene):
    scene.reporter.reconcile()
    assert scene.heard_at() == pytest.approx(time.time(), abs=120)
    scene.agent.call.reset_mock()
    scene.cluster.fault = ClusterError("forbidden")
    with pytest.raises(ClusterError):
        scene.reporter.reconcile()
    scene.reporter.push_changed_keys()
    assert not scene.agent.call.called


def test_stops_are_reported_for_a_source_whose_keys_are_fetched(scene, caplog):
    scene.stack.apply(sample_policy(scene.platform, ("keys: {type: pushed}, ", "")), force=True)
    scene.cluster.ended = {"fetched"}
    scene.reporter.reconcile()
    scene.reporter.reconcile()
    scene.reporter.send_stops()
    assert scene.answer("fetched") == "allocation_stopped"
    assert caplog.text.count("keys not taken") == 1


def test_it_follows_events_and_reconciles_after_a_gap_and_a_fault(scene):
    scene.cluster.live = {"watched", "missed"}
    with running(scene.reporter, scene.cluster):
        for name in ("watched", "missed"):
            scene.wait_for(name, "ok")
        scene.cluster.events.put("watched")
        scene.wait_for("watched", "allocation_stopped")

        scene.cluster.census = mock.Mock(side_effect=[ClusterError("down"), *[Census(set(), set())] * 9])
        scene.cluster.events.put(None)
        scene.wait_for("missed", "allocation_stopped")


def test_two_at_once_reconcile_by_the_clock(scene):
    scene.cluster.live = {"silent"}
    pace = Pace(reconcile=0.5)
    one, two = (Reporter(scene.cluster, scene.new_agent(name), "east", pace) for name in ("one", "two"))
    with running(one, scene.cluster):
        with running(two, scene.cluster):
            scene.wait_for("silent", "ok")
        scene.cluster.live = set()
        scene.wait_for("silent", "allocation_stopped")


def test_a_refusal_at_the_start_ends_it(scene):
    with pytest.raises(Refusal) as refused:
        Reporter(scene.cluster, scene.new_agent("host", attestor="host"), "east").run()
    assert refused.value.code == "not_reporter"


def test_faults_are_met_with_longer_waits_and_a_bug_ends_it(scene):
    waits, real = [], reporter_module.Backoff.after

    def after(backoff, failure):
        if "chore" in str(failure):
            waits.append(real(backoff, failure))
        return 0.01

    chore = mock.Mock(side_effect=[*[ClusterError("chore")] * 5, KeyError("a bug")])
    with mock.patch.object(reporter_module.Backoff, "after", after), pytest.raises(KeyError):
        scene.reporter.run([chore])
    scene.cluster.events.put(None)
    assert len(waits) == 5
    assert waits[0] < waits[2] < waits[4]
