"""Many clients at once, while an operator stops allocations, blocks, changes the policy and rotates keys.

Each answer is judged by what was in force at some moment between its request and its reply.
CARNET_TEST_REQUESTS makes the run shorter.
"""

import json
import math
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from queue import SimpleQueue
from random import Random
from time import monotonic, process_time
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import jwt
import pytest

from carnet.common.limits import MIB, SOURCE_KEYS_REFETCH
from tests.support.failure.route_driver import ApiCall, RouteDriver, admin, bugs, fresh, instances

REQUESTS = int(os.environ.get("CARNET_TEST_REQUESTS", "20000"))
CLIENTS = 32
ALLOCATIONS = 64
CHANGES = 80  # by the operator, spread evenly over the run
MIX = {
    "token": 34,
    "batch": 2,
    "aws": 1,
    "introspect": 5,
    "no such identity": 5,
    "discovery": 1,
    "expired": 13,
    "forged": 13,
    "unknown key": 13,
    "rubbish": 13,
}
REFUSALS = {
    "expired": {"token_expired"},
    "forged": {"bad_signature"},
    "unknown key": {"unknown_key", "unavailable"},
    "rubbish": {"token_malformed"},
}


class Fact:
    """A value that the operator changes. While a change is under way, either value is right."""

    def __init__(self, value):
        self._spans = [[value, -math.inf, math.inf]]

    def change(self, value, by):
        self._spans.append([value, monotonic(), math.inf])
        by()
        self._spans[-2][2] = monotonic()

    def during(self, seen):
        return {value for value, start, end in self._spans if start <= seen.ended and seen.began <= end}


class Seen(NamedTuple):
    kind: str
    allocation: str
    began: float
    ended: float
    status: int
    request_id: str
    body: dict


class Run:
    def __init__(self, driver):
        self.driver, platform = driver, driver.platform
        self.ids = [fresh() for _ in range(ALLOCATIONS)]
        self.tokens = {one: platform.nomad(allocation=one) for one in self.ids}
        self.ours = {one: driver.introspect(self.tokens[one]).form for one in self.ids[::2]}
        stranger = platform.add_key(algorithm="ES256", publish=False)
        self.bad_tokens = {
            "expired": lambda: platform.nomad(ttl=-600),
            "forged": lambda: platform.nomad(kid=stranger, header={"kid": platform.kid}),
            "unknown key": lambda: platform.nomad(kid=stranger, header={"kid": fresh()}),
            "rubbish": fresh,
        }
        self.standing = {one: Fact("running") for one in self.ids}
        self.edition, self.kid = Fact("first"), Fact(self._kid("active"))
        self.due = SimpleQueue()
        self.memory = []

    def _kid(self, state):
        keys = self.driver.do(ApiCall("GET /v1/admin/keys"))["keys"]
        return next(key["kid"] for key in keys if key["state"] == state)

    # The operator

    def operate(self):
        for turn in range(CHANGES):
            self.due.get(timeout=600)
            if turn == CHANGES // 4:
                self.note_memory()
            if turn % 20 == 10:
                self.driver.stack.clouds.forget_keys()  # as a cloud would, within the day of prepublication
                self._change(self.kid, self._kid("prepared"), admin("keys/rotate", emergency=True))
            elif turn % 4 == 0:
                self._change(self.edition, str(turn), self.driver.apply(self.driver.policy(str(turn))))
            elif turn % 4 == 2:
                one = self.ids[turn // 4]
                self._change(
                    self.standing[one], "allocation_stopped", admin("allocations/stop", source="west", id=one)
                )
            else:
                one = self.ids[-1 - turn // 4]
                action, value = ("block", "blocked") if turn % 4 == 1 else ("unblock", "running")
                block = {"kind": "allocation", "name": "west", "member": one}
                self._change(self.standing[one], value, admin(action, block=block))

    def _change(self, fact, value, ask):
        fact.change(value, lambda: self.driver.do(ask))

    def note_memory(self):
        self.memory.append(
            {one.pid: one.memory_info().rss for one in instances(self.driver.stack, "exchange")}
        )

    # The clients

    def client(self, number):
        """On http.client, since `requests` would take the CPU that the stack needs."""
        random, seen, count = Random(number), [], REQUESTS // CLIENTS
        connection = HTTPConnection(urlsplit(self.driver.stack.url).netloc, timeout=300)
        for sent, kind in enumerate(random.choices(list(MIX), list(MIX.values()), k=count)):
            allocation = random.choice(list(self.ours) if kind == "introspect" else self.ids)
            request, began = self._request(kind, allocation), monotonic()
            connection.request(*request)
            reply = connection.getresponse()
            body = json.loads(reply.read())
            seen.append(
                Seen(kind, allocation, began, monotonic(), reply.status, reply.headers["x-request-id"], body)
            )
            for _ in range((sent + 1) * CHANGES // count - sent * CHANGES // count if number == 0 else 0):
                self.due.put(None)
        connection.close()
        return seen

    def _request(self, kind, allocation):
        token = self.bad_tokens[kind]() if kind in self.bad_tokens else self.tokens[allocation]
        match kind:
            case "discovery":
                return "GET", "/.well-known/jwks.json"
            case "aws":
                return "GET", "/v1/aws/credentials/writer", None, {"Authorization": token}
            case "batch":
                body = json.dumps({"identities": [{"identity": "vault"}] * 2})
                return "POST", "/v1/identities", body, {"Authorization": token}
            case "introspect":
                return "POST", "/v1/introspect", urlencode(self.ours[allocation])
        identity = "other" if kind == "no such identity" else "vault"
        return "POST", "/v1/token", urlencode(self.driver.exchange(token, identity).form)

    # The verdict

    def judge(self, seen, keys):
        """Returns what the answer was, in a word."""
        body, standing = seen.body, self.standing[seen.allocation].during(seen)
        codes = {one["code"] for one in [body, *body.get("rejections", [])] if "code" in one}
        assert seen.status != 500, seen
        if seen.kind in REFUSALS:
            assert len(codes & REFUSALS[seen.kind]) == 1, seen
        elif codes == {"unavailable"}:
            return "asked to retry"
        elif seen.kind == "discovery":
            assert self.kid.during(seen) & {key["kid"] for key in body["keys"]}, seen
        elif seen.kind == "introspect":
            assert body["active"] in {value == "running" for value in standing}, seen
        else:
            when_running = {"identity_not_found"} if seen.kind == "no such identity" else set()
            assert codes in [when_running if value == "running" else {value} for value in standing], seen
            for token in [body.get("access_token"), *(one["token"] for one in body.get("signed", []))]:
                if token:
                    self._judge_token(token, seen, keys)
        return min(codes, default="served")

    def _judge_token(self, token, seen, keys):
        kid = jwt.get_unverified_header(token)["kid"]
        claims = jwt.decode(token, keys[kid], audience="vault", issuer=self.driver.stack.url)
        assert claims["allocation"] == seen.allocation, seen
        assert claims["edition"] in self.edition.during(seen), seen
        assert kid in self.kid.during(seen), seen


@pytest.mark.load
@pytest.mark.timeout(1800)
def test_no_wrong_answer_no_500_and_flat_memory(stack, platform):
    platform.rotate("ES256")
    run = Run(RouteDriver(stack, platform, x509=False))
    began, fetches = monotonic(), platform.fetches
    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        operator = pool.submit(run.operate)
        everything = [seen for batch in pool.map(run.client, range(CLIENTS)) for seen in batch]
        operator.result()
    seconds = monotonic() - began
    run.note_memory()

    keys = jwt.PyJWKSet.from_dict(stack.get("/.well-known/jwks.json").json())
    answers = Counter(run.judge(seen, keys) for seen in everything)
    early, late = run.memory
    growth = [late[pid] - early[pid] for pid in early]
    print(
        f"{len(everything)} requests in {seconds:.0f} s ({process_time():.0f} s of CPU here): {dict(answers)}"
    )
    print(
        f"{platform.fetches - fetches} key fetches; instances grew by {[size // 1024 for size in growth]} KiB"
    )

    assert answers.keys() >= {"served", "allocation_stopped", "blocked"}
    assert answers["asked to retry"] <= len(everything) // 1000
    assert {seen.request_id for seen in everything} <= {line["request_id"] for line in stack.audit()}
    assert not bugs(stack)
    assert max(growth) < 4 * MIB
    # Each instance refetches for unknown keys, and refreshes, by clocks of its own.
    assert platform.fetches - fetches <= len(late) * (seconds / SOURCE_KEYS_REFETCH + seconds / 300 + 2)
