"""What callers and operators ask, each with the one right answer. Each call makes a new case."""

from collections.abc import Callable
from dataclasses import dataclass

import jwt

from carnet.agents.reporting import HEARTBEAT_INTERVAL
from tests.support.agents import joined
from tests.support.failure.scene import Ask, admin, csr, fresh

ISSUED, DONE = "issued", "done"


@dataclass(frozen=True)
class Case:
    ask: Ask
    right: str  # as `answer` puts it
    # For a change: whether each of its parts is in force, as seen from outside.
    parts: Callable[[], list[bool]] | None = None
    cold: bool = False


def answer(reply):
    """A code, or a word for the kind of success. A batch whose items differ has the most wary of them."""
    body = reply.json()
    if reply.status_code != 200:
        return body.get("code", f"HTTP {reply.status_code}")
    if body.get("rejections"):
        return max((rejection["code"] for rejection in body["rejections"]), key="unavailable".__eq__)
    if "active" in body:
        return "active" if body["active"] else "inactive"
    if "response" in body:
        return "patched" if body["response"].get("patch") else "not patched"
    return ISSUED if body.keys() & {"access_token", "SecretAccessKey", "signed"} else DONE


def _gets(scene, token):
    return answer(scene.send(scene.exchange(token)))


def _running(scene, **claims):
    """An allocation that the warm function has already served."""
    allocation = fresh()
    token = scene.platform.nomad(allocation=allocation, **claims)
    scene.do(scene.exchange(token))
    return allocation, token


def _block_on(allocation):
    return {"kind": "allocation", "name": "west", "member": allocation}


def _is_listed(scene, block):
    return block in [view["block"] for view in scene.do(Ask("GET /v1/admin/blocks"))["blocks"]]


# Issuing


def renewal(scene):
    return Case(scene.exchange(_running(scene)[1]), ISSUED)


def first_sight(scene):
    return Case(scene.exchange(), ISSUED)


def cold_first_sight(scene):
    return Case(scene.exchange(), ISSUED, cold=True)


def aws_credentials(scene):
    return Case(scene.aws_credentials(), ISSUED)


def batch(scene):
    return Case(scene.batch({"identity": "vault"}, {"identity": "tls", "csr": csr()}), ISSUED)


def batch_for_agent(scene):
    return Case(scene.fetch(), ISSUED)


def just_stopped(scene):
    allocation, token = _running(scene)
    scene.do(admin("allocations/stop", source="west", id=allocation))
    return Case(scene.exchange(token), "allocation_stopped")


def just_blocked(scene):
    allocation, token = _running(scene)
    scene.do(admin("block", block=_block_on(allocation)))
    return Case(scene.batch({"identity": "vault"}, token=token), "blocked")


def just_dropped_from_the_policy(scene):
    scene.stack.apply(scene.policy().replace("job: settle}}", "job: [settle, old]}}", 1))
    _, token = _running(scene, job="old")
    scene.stack.apply(scene.policy())
    return Case(scene.exchange(token), "no_matching_workload")


def key_just_pushed(scene):
    kid = scene.platform.add_key(fresh(), "ES256")
    scene.do(scene.push(scene.platform.jwks))
    scene.stack.advance(2)  # a refusal may rest on a head that is a second old
    return Case(scene.exchange(scene.platform.nomad(aud="east", kid=kid)), ISSUED)


def cold_introspection(scene):
    return Case(scene.introspect(), "active", cold=True)


def introspection_after_a_stop(scene):
    allocation, token = _running(scene)
    ask = scene.introspect(token)
    scene.do(ask)
    scene.do(admin("allocations/stop", source="west", id=allocation))
    return Case(ask, "inactive")


def discovery(scene):
    return Case(Ask("GET /.well-known/jwks.json"), DONE)


def cold_admission(scene):
    return Case(scene.review(), "patched", cold=True)


# Agents and reporters


def attestation(scene):
    made = scene.do(admin("agents/token", attestor="hosts"))
    ask = scene.attest(evidence=made["token"])

    def parts():
        listed = [agent["agent_id"] for agent in scene.do(Ask("GET /v1/admin/agents"))["agents"]]
        placing = admin("allocations/register", source="batch", id=fresh(), agent=made["agent_id"])
        return [made["agent_id"] in listed, scene.send(placing).ok]

    return Case(ask, DONE, parts)


def spent_evidence(scene):
    first = scene.attest("nodes")
    scene.do(first)
    return Case(scene.attest("nodes", first.json["evidence"]), "evidence_used")


def report_of_stops(scene):
    ids = fresh(), fresh()
    scene.do(scene.push(scene.platform.jwks))
    scene.stack.advance(HEARTBEAT_INTERVAL)
    ask = scene.report(*({"id": one, "status": "stopped"} for one in ids))
    tokens = [scene.platform.nomad(aud="east", allocation=one) for one in ids]
    return Case(ask, DONE, lambda: [_gets(scene, token) == "allocation_stopped" for token in tokens])


def key_push(scene):
    kid = scene.platform.add_key(fresh(), "ES256")

    def parts():
        scene.stack.advance(2)
        listed = [kid in source["kids"] for source in scene.do(Ask("GET /v1/admin/sources"))["sources"]]
        return [listed[1], _gets(scene, scene.platform.nomad(aud="east", kid=kid)) == ISSUED]

    return Case(scene.push(scene.platform.jwks), DONE, parts)


def listing(scene):
    return Case(Ask("GET /v1/agents/allocations", caller=scene.host), DONE)


# Operators


def stop(scene):
    allocation, token = _running(scene)
    ask = admin("allocations/stop", source="west", id=allocation)
    return Case(ask, DONE, lambda: [_gets(scene, token) == "allocation_stopped"])


def block(scene):
    allocation, token = _running(scene)
    covered = _block_on(allocation)
    ask = admin("block", block=covered)
    return Case(ask, DONE, lambda: [_is_listed(scene, covered), _gets(scene, token) == "blocked"])


def unblock(scene):
    allocation = fresh()
    covered, token = _block_on(allocation), scene.platform.nomad(allocation=allocation)
    scene.do(admin("block", block=covered))
    assert _gets(scene, token) == "blocked"
    ask = admin("unblock", block=covered)
    return Case(ask, DONE, lambda: [not _is_listed(scene, covered), _gets(scene, token) == ISSUED])


def ban(scene):
    reporter = joined(scene.stack, "bridge")
    kid = scene.platform.add_key(fresh(), "ES256")
    assert reporter.push("east", scene.platform.jwks).ok
    token = scene.platform.nomad(aud="east", kid=kid)

    def parts():
        scene.stack.advance(2)
        return [answer(reporter.report("east")) == "agent_banned", _gets(scene, token) == "unknown_key"]

    return Case(admin("agents/ban", agent_id=reporter.id), DONE, parts)


def policy_change(scene):
    edition = fresh()
    history = Ask("GET /v1/admin/policy")
    before = scene.do(history)

    def parts():
        after, token = scene.do(history), scene.do(scene.exchange())["access_token"]
        return [
            after["version"] != before["version"],
            after["history"][1:] == before["history"],
            jwt.decode(token, options={"verify_signature": False})["edition"] == edition,
        ]

    return Case(scene.apply(scene.policy(edition)), DONE, parts)
