"""Issuing, mixed with every way of taking access away, over warm instances, against a simple model."""

import uuid
from collections import Counter

import jwt
import msgspec
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from carnet.api import routes
from tests.support.agents import joined
from tests.support.outcomes import outcome
from tests.support.sample_policy import sample_policy

INSTANCES = 3
CALLERS = st.sampled_from([("west", 0), ("west", 1), ("hosts", 0), ("hosts", 1)])
IDENTITIES = st.sampled_from(["vault", "consul"])
POLICIES = {
    "whole": [],
    "no west": [("job: settle", "job: other")],
    "no hosts": [("app: settle", "app: other")],
    "no consul": [("consul: {", "nomad: {")],
}


def test_nothing_is_issued_after_access_was_taken_away(stack, platform):
    met = Counter()

    class Broker(RuleBasedStateMachine):
        """The stack lives on between examples, so its instances stay warm. Each example has new callers."""

        def __init__(self):
            super().__init__()
            self.policy, self.blocks, self.stopped, self.banned = "whole", set(), set(), set()
            self.allocation, self.token, self.agent, self.issued = {}, {}, {}, []
            stack.apply(sample_policy(platform))
            for number in range(2):
                self.replace(("west", number))
                self.replace(("hosts", number))
            self.read_keys()
            self.revoked = set()

        def teardown(self):
            for block in self.blocks:
                stack.cli("unblock", *block).ok()

        def read_keys(self):
            keys = msgspec.to_builtins(stack.admin.call(routes.LIST_KEYS))["keys"]
            [self.active] = [key["kid"] for key in keys if key["state"] == "active"]

        def covering(self, caller, identity):
            source, allocation = caller[0], self.allocation[caller]
            return [
                ("--workload", "payments/settle"),
                ("--identity", f"payments/settle/{identity}"),
                ("--source", source),
                ("--source", source, "--allocation", allocation),
                *([("--source", source, "--kid", "k1")] if source == "west" else []),
            ]

        def expected(self, caller, identity):
            covering = self.covering(caller, identity)
            reasons = [
                ("agent_banned", caller in self.agent and self.agent[caller].id in self.banned),
                ("allocation_stopped", self.allocation[caller] in self.stopped),
                ("blocked", self.blocks.intersection(covering[2:])),
                ("no_matching_workload", self.policy == f"no {caller[0]}"),
                ("identity_not_found", self.policy == f"no {identity}"),
                ("blocked", self.blocks.intersection(covering[:2])),
            ]
            return next((code for code, holds in reasons if holds), "ok")

        def ask(self, caller, identity, instance):
            with stack.instance(instance):
                if caller in self.agent:
                    reply = self.agent[caller].fetch(("hosts", self.allocation[caller], identity))
                else:
                    reply = stack.batch(self.token[caller], identity)
            [item] = reply.json()["signed"] + reply.json()["rejections"] if reply.ok else [reply.json()]
            code = item.get("code", outcome(reply))
            assert code == self.expected(caller, identity)
            met[code] += 1
            if code == "ok":
                assert jwt.get_unverified_header(item["token"])["kid"] == self.active
                agent = self.agent[caller].id if caller in self.agent else None
                facts = self.allocation[caller], agent, self.active, self.covering(caller, identity)
                self.issued.append((item["token"], *facts))

        def ask_everywhere(self, caller, identity="consul"):
            for instance in range(INSTANCES):
                self.ask(caller, identity, instance)

        @rule(caller=CALLERS, identity=IDENTITIES, instance=st.integers(0, INSTANCES - 1))
        def issue(self, caller, identity, instance):
            self.ask(caller, identity, instance)

        @rule(caller=CALLERS)
        def replace(self, caller):
            self.allocation[caller] = str(uuid.uuid4())
            if caller[0] == "west":
                self.token[caller] = platform.nomad(allocation=self.allocation[caller])
            else:
                self.agent[caller] = joined(stack, "host")
                self.agent[caller].place("hosts", self.allocation[caller], app="settle")

        @rule(caller=CALLERS)
        def stop(self, caller):
            self.ask_everywhere(caller)
            stack.cli("allocations", "stop", caller[0], self.allocation[caller]).ok()
            self.stopped.add(self.allocation[caller])
            self.ask_everywhere(caller)

        @rule(caller=CALLERS, identity=IDENTITIES, choice=st.integers(0, 4))
        def block(self, caller, identity, choice):
            covering = self.covering(caller, identity)
            block = covering[choice % len(covering)]
            stack.cli("block", *block).ok()
            self.blocks.add(block)
            self.ask_everywhere(caller, identity)

        @rule()
        def unblock_all(self):
            self.teardown()
            self.blocks.clear()

        @rule(number=st.integers(0, 1))
        def ban(self, number):
            agent = self.agent["hosts", number]
            stack.cli("agents", "ban", agent.id).ok()
            self.banned.add(agent.id)
            self.ask_everywhere(("hosts", number))

        @rule(name=st.sampled_from(list(POLICIES)), caller=CALLERS)
        def change_policy(self, name, caller):
            stack.apply(sample_policy(platform, *POLICIES[name]))
            self.policy = name
            self.ask_everywhere(caller)

        @rule(revoke=st.booleans(), caller=CALLERS)
        def change_key(self, revoke, caller):
            before = self.active
            stack.cli("keys", *(["revoke", before] if revoke else ["rotate", "--emergency"])).ok()
            self.revoked |= {before} if revoke else set()
            self.read_keys()
            assert self.active != before
            met["revocation" if revoke else "rotation"] += 1
            self.ask_everywhere(caller)

        @invariant()
        def introspection_agrees(self):
            for token, allocation, agent, kid, covering in self.issued[-1:]:
                gone = allocation in self.stopped or agent in self.banned or kid in self.revoked
                active = stack.post("/v1/introspect", data={"token": token}).json()["active"]
                assert active == (not gone and not self.blocks.intersection(covering))

    quick = settings(max_examples=6, stateful_step_count=25, phases=[Phase.generate])
    run_state_machine_as_test(Broker, settings=quick)

    refusals = {"allocation_stopped", "blocked", "agent_banned", "no_matching_workload"}
    assert met.keys() >= {"ok", "rotation", "revocation", *refusals}, met
