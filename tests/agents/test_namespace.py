"""Agent IDs, and moving a fleet into the agent namespace."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from carnet_authoring.yaml_file import InvalidFile
from tests.support.agents import HttpAgent
from tests.support.outcomes import outcome, outcomes
from tests.support.sample_policy import sample_policy

OLD_PATH = "/hosts/${sub}"


def policy(platform, mode, path=None):
    text = sample_policy(platform, ("once: true", f'once: true, path: "{path}"' if path else "once: true"))
    return f"{text}agent_ids: {mode}\n"


class Host(HttpAgent):
    def __init__(self, stack, platform, name):
        super().__init__(stack)
        self.name, self.platform = name, platform
        self.seen = Counter()

    def join(self):
        return self.attest("first", self.platform.token(aud="attest-first", sub=self.name, fleet="blue"))

    def work(self):
        reply = self.fetch(("hosts", f"on-{self.name}", "vault"))
        self.seen.update(outcomes(reply) if reply.ok else [outcome(reply)])
        if outcome(reply) == "agent_must_reattest":
            self.seen[f"attest {outcome(self.join())}"] += 1


def test_a_fleet_moves_from_log_only_to_enforce_while_it_works(stack, platform):
    stack.apply(policy(platform, "log_only", OLD_PATH))
    fleet = [Host(stack, platform, f"m{number}") for number in range(5)]
    for host in fleet:
        assert "enforce" in host.join().json()["warning"]
        assert host.id == f"spiffe://fern.example/hosts/{host.name}"
        host.place("hosts", f"on-{host.name}", app="settle")
    assert stack.cli("agents", "list").ok().out.count("refused") == len(fleet)
    done = Event()

    def work(host):
        while not done.wait(0.05):
            host.work()

    def let_each_work():
        targets = [host.seen["ok"] + 2 for host in fleet]
        for _ in range(1200):
            if all(host.seen["ok"] >= target for host, target in zip(fleet, targets, strict=True)):
                return
            done.wait(0.05)
        pytest.fail(f"the fleet stopped working: {[host.seen for host in fleet]}")

    with ThreadPoolExecutor(len(fleet)) as pool:
        workers = [pool.submit(work, host) for host in fleet]
        try:
            for mode in ("enforce_new", "enforce"):
                let_each_work()
                assert all(set(host.seen) == {"ok"} for host in fleet)
                stack.apply(policy(platform, mode))
            let_each_work()
        finally:
            done.set()

    assert [worker.result() for worker in workers] == [None] * len(fleet)
    for host in fleet:
        assert {**host.seen, "ok": 0} == {"ok": 0, "agent_must_reattest": 1, "attest ok": 1}
        assert host.id == f"spiffe://fern.example/spire/agent/first/{host.name}"
    assert [agent["conforming"] for agent in stack.cli("agents", "list", "--json").json] == [True] * len(
        fleet
    )
    assert outcome(Host(stack, platform, "m0").join()) == "evidence_used"

    stack.apply(policy(platform, "log_only", OLD_PATH))
    assert outcomes(fleet[0].fetch(("hosts", "on-m0", "vault"))) == ["ok"]
    assert fleet[0].join().json()["agent_id"] == "spiffe://fern.example/hosts/m0"


def test_enforce_new_keeps_old_ids_and_makes_no_more(stack, platform):
    stack.apply(policy(platform, "log_only", OLD_PATH))
    old, new = Host(stack, platform, "old"), Host(stack, platform, "new")
    old.join()
    with pytest.raises(InvalidFile, match="spire/agent/first"):
        stack.apply(policy(platform, "enforce_new", OLD_PATH))
    stack.apply(policy(platform, "enforce_new"))

    assert old.join().json()["agent_id"] == "spiffe://fern.example/hosts/old"
    assert new.join().json() == {
        "agent_id": "spiffe://fern.example/spire/agent/first/new",
        "handle": new.handle,
    }
    old.allocations()
    assert "enforce" in stack.audit(route="GET /v1/agents/allocations")[0]["warning"]


def test_a_ban_and_the_old_id_follow_an_agent_that_moves(stack, platform):
    stack.apply(policy(platform, "log_only", OLD_PATH))
    banned, moved = Host(stack, platform, "banned"), Host(stack, platform, "moved")
    banned.join()
    old_id = moved.join().json()["agent_id"]
    stack.cli("agents", "ban", banned.id).ok()
    stack.apply(policy(platform, "enforce"))

    assert outcome(banned.join()) == "agent_banned"
    assert moved.join().json()["agent_id"] != old_id
    stack.cli("agents", "ban", old_id).ok()
    assert outcome(moved.allocations()) == "agent_banned"


def test_an_id_that_is_taken_or_could_be_a_workloads_is_refused_in_every_mode(stack, platform):
    def join(path, name):
        stack.apply(policy(platform, "log_only", path))
        return Host(stack, platform, name).join()

    assert outcome(join("/fleet/${fleet}", "m1")) == "ok"
    assert outcome(join("/fleet/${fleet}", "m2")) == "agent_id_refused"
    stack.cli("agents", "evict", "spiffe://fern.example/fleet/blue").ok()
    assert outcome(join("/fleet/${fleet}", "m2")) == "ok"

    for path, name in [
        ("/payments/settle/${sub}", "vault"),
        ("/payments/${sub}", "settle"),
        ("/${sub}/shop-eu/web/vault", "apps"),
        ("/${sub}/server", "spire"),
        ("/${sub}/agent/host/x", "spire"),
    ]:
        assert outcome(join(path, name)) == "agent_id_refused", path
    assert outcome(join(OLD_PATH, "../spire")) == "invalid_attribute"


def test_an_agent_gives_way_to_a_new_workload_that_could_have_its_id(stack, platform):
    stack.apply(policy(platform, "log_only", OLD_PATH))
    host = Host(stack, platform, "lab")
    host.join()
    stack.apply(policy(platform, "log_only", OLD_PATH).replace("lab/tools:", "hosts:"))
    assert outcome(host.allocations()) == "agent_id_refused"
