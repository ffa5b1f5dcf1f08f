"""Each limit, met exactly and passed by one, and input made to be costly. Memory and CPU are capped."""

import gzip
import json
import resource
import subprocess
import sys
import zlib
from dataclasses import replace
from urllib.parse import urlencode

import msgspec
import psutil
import pytest

from carnet.common.limits import DAY, KIB, MIB
from carnet_authoring.policy_file import parse_policy
from carnet_local.server import Response
from fuzz.seeds import NOW, lines
from fuzz.targets import TARGETS
from tests.support.failure.scene import ROUTES, Scene, admin, bugs, csr, fresh, instances, upload
from tests.support.failure.situations import DONE, ISSUED, answer

MORE_MEMORY = 256 * MIB  # than an instance has when it is capped
MORE_CPU = 5  # seconds


@pytest.fixture(scope="module")
def scene(module_stack, module_platform):
    module_platform.rotate("ES256")
    scene = Scene(module_stack, module_platform)
    for warming in (scene.batch({"identity": "vault"}), scene.report(), scene.review()):
        scene.do(warming)
    return scene


def capped(scene, ask):
    """Past its memory an instance answers 503, and past its CPU time it is killed, which is a 500."""
    for instance in instances(scene.stack, ROUTES[ask.route].function):
        cpu, memory = int(sum(instance.cpu_times()[:2])) + 1, instance.memory_info().data
        instance.rlimit(psutil.RLIMIT_CPU, (cpu + MORE_CPU, psutil.RLIM_INFINITY))
        instance.rlimit(psutil.RLIMIT_DATA, (memory + MORE_MEMORY, psutil.RLIM_INFINITY))
    reply = scene.send(ask)
    assert [line["detail"] for line in bugs(scene.stack, request_id=reply.headers.get("x-request-id"))] == []
    return answer(reply)


def padded(ask, size):
    return replace(ask, json=json.dumps(ask.json).encode().ljust(size))


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def json_body(scene, size):
    return padded(scene.batch({"identity": "vault"}), size)


def form_body(scene, size):
    ask = scene.exchange()
    return replace(ask, form=ask.form | {"x": "x" * (size - len(urlencode(ask.form) + "&x="))})


def form_fields(scene, count):
    ask = scene.exchange()
    return replace(ask, form=ask.form | {f"x{number}": "x" for number in range(count - len(ask.form))})


def token_size(scene, size):
    """Base64 skips one length in four, so both the header and the claims are padded."""
    near = (size - len(scene.platform.nomad(pad="", header={"pad": ""}))) * 3 // 4
    tokens = (
        scene.platform.nomad(pad="x" * (near - less), header={"pad": "x" * more})
        for less in range(4)
        for more in range(4)
    )
    return scene.exchange(next(token for token in tokens if len(token) == size))


def token_life(scene, seconds):
    return scene.exchange(scene.platform.nomad(ttl=seconds))


def claim_depth(scene, depth):
    return scene.exchange(scene.platform.nomad(deep=nested(depth - 1)))


def allocation_id(scene, size):
    return scene.exchange(scene.platform.nomad(allocation=fresh().ljust(size, "x")))


def batch_items(scene, count):
    return scene.batch(*[{"identity": "vault"}] * count)


def csr_size(scene, size):
    return scene.batch({"identity": "tls", "csr": csr().ljust(size, "\n")})


def pushed_key_set(scene, size):
    return padded(scene.push(scene.platform.jwks), size)


def report_entries(scene, count):
    return scene.report(*[{"id": fresh(), "status": "stopped"}] * count)


def reported_attributes(scene, size):
    attributes = {"job": "x" * (size - len('{"job":""}'))}
    return scene.report({"id": fresh(), "status": "running", "attributes": attributes})


def review_size(scene, size):
    return padded(scene.review(), size)


def join_token_life(scene, seconds):
    return admin("agents/token", attestor="hosts", ttl=seconds)


def block_reason(scene, size):
    return admin("block", block={"kind": "workload", "name": "other"}, reason="x" * size)


def policy_size(scene, size):
    compiled = parse_policy(scene.policy().encode(), "policy.yaml").compiled
    return upload(gzip.compress(msgspec.json.encode(compiled).ljust(size), 1))


def policy_upload(scene, size):
    return padded(scene.apply(scene.policy()), size)


@pytest.mark.parametrize(
    ("make", "limit", "within", "beyond"),
    [
        (json_body, 256 * KIB, ISSUED, "too_large"),
        (form_body, 256 * KIB, ISSUED, "too_large"),
        (form_fields, 50, ISSUED, "invalid_request"),
        (token_size, 16 * KIB, ISSUED, "too_large"),
        (token_life, 7 * DAY, ISSUED, "token_lifetime"),
        (claim_depth, 32, ISSUED, "token_malformed"),
        (allocation_id, 512, ISSUED, "invalid_attribute"),
        (batch_items, 100, ISSUED, "too_large"),
        (csr_size, 16 * KIB, ISSUED, "too_large"),
        (pushed_key_set, 256 * KIB, DONE, "too_large"),
        (report_entries, 1000, DONE, "too_large"),
        (reported_attributes, 4 * KIB, DONE, "too_large"),
        (review_size, 4 * MIB, "patched", "too_large"),
        (join_token_life, DAY, DONE, "invalid_request"),
        (block_reason, 1000, DONE, "too_large"),
        (policy_size, 16 * MIB, DONE, "too_large"),
        (policy_upload, 4 * MIB, DONE, "too_large"),
    ],
)
def test_at_a_limit_and_one_past_it(scene, make, limit, within, beyond):
    assert [capped(scene, make(scene, size)) for size in (limit, limit + 1)] == [within, beyond]


@pytest.mark.parametrize(("size", "said"), [(256 * KIB, ISSUED), (256 * KIB + 1, "unavailable")])
def test_the_size_of_a_fetched_key_set(scene, size, said):
    platform = scene.platform
    kid = platform.add_key(algorithm="ES256")
    document = json.dumps(platform.jwks).encode().ljust(size)
    platform.fail(
        lambda request: Response(200, document) if platform.jwks_url.endswith(request.path) else None
    )
    scene.stack.advance(10)
    assert capped(scene, scene.exchange(platform.nomad(kid=kid))) == said
    platform.fail(None)


@pytest.mark.parametrize(
    ("target", "claim", "last", "step"),
    [("token", "exp", -59, -1), ("token", "nbf", 60, 1), ("proof", "iat", 60, 1), ("proof", "iat", -120, -1)],
)
def test_clock_skew_to_the_second(target, claim, last, step):
    accepts, [good, *_] = TARGETS[target]
    header, claims = map(json.loads, good.splitlines())
    moments = NOW + last, NOW + last + step
    assert [accepts(lines(header, claims | {claim: moment})) for moment in moments] == [True, False]


@pytest.mark.parametrize(
    ("written", "within", "beyond"),
    [("ttl: 5m", "ttl: 24h", "ttl: 86401s"), ("graph:", "g" * 128 + ":", "g" * 129 + ":")],
    ids=["a lifetime", "an identity's name"],
)
def test_a_limit_in_the_policy(written, within, beyond):
    accepts, [good, *_] = TARGETS["policy"]
    assert [accepts(good.replace(written.encode(), new.encode())) for new in (within, beyond)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("opening", [b"[", b'{"a":', b'["\\"",'])
def test_a_body_that_is_all_nesting(scene, opening):
    body = opening * (256 * KIB // len(opening))
    for ask, code in [
        (scene.batch(), "invalid_request"),
        (scene.attest("nodes"), "invalid_request"),
        (scene.push({}), "invalid_key_set"),
        (scene.review(), "invalid_request"),
        (admin("block"), "invalid_request"),
    ]:
        assert capped(scene, replace(ask, json=body)) == code
    assert capped(scene, upload(gzip.compress(body * 60, 1))) == "invalid_policy"


def test_a_compression_bomb(scene):
    deflater = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    first, each = (deflater.compress(b" " * MIB) + deflater.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    assert capped(scene, upload(first + each * 2047)) == "too_large"  # 2 GiB


def test_a_key_set_with_as_many_keys_as_fit(scene):
    key = scene.platform.published[scene.platform.kid]
    assert capped(scene, scene.push({"keys": [key | {"kid": str(number)} for number in range(1400)]})) == DONE
    stranger = scene.platform.add_key(algorithm="ES256", publish=False)
    token = scene.platform.nomad(aud="east", kid=stranger, header={"kid": "1399"})
    assert capped(scene, scene.exchange(token)) == "bad_signature"


def test_a_glob_that_would_backtrack_for_ever(scene):
    glob = "*a**a" * 40 + "b"
    scene.do(scene.apply(scene.policy().replace("job: settle}}", f'job: {{glob: "{glob}"}}}}}}', 1)))
    missing, fitting = (scene.platform.nomad(job="a" * 6000 + end, sub="job") for end in ("", "b"))
    assert capped(scene, scene.exchange(missing)) == "no_matching_workload"
    assert capped(scene, scene.exchange(fitting)) == ISSUED
    assert capped(scene, scene.batch(*[{"identity": "vault"}] * 100, token=missing)) == "no_matching_workload"


SMALLEST = "version: 1\ntrust_domain: fern.example\n"
ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 9}]\n" for level in range(12)
)
MERGE_BOMB = "a0: &a0 {x: y}\n" + "".join(
    f"a{level + 1}: &a{level + 1} {{<<: [{f'*a{level}, ' * 9}]}}\n" for level in range(12)
)
FILES = {
    "16 MiB": (lambda: (SMALLEST + "#").ljust(16 * MIB), 0, ""),
    "a byte more": (lambda: (SMALLEST + "#").ljust(16 * MIB + 1), 1, "larger than 16 MiB"),
    "an alias bomb": (lambda: SMALLEST + ALIAS_BOMB, 1, "each alias written out"),
    "a merge bomb": (lambda: SMALLEST + MERGE_BOMB, 1, "each alias written out"),
    "deep nesting": (lambda: SMALLEST + "tests: " + "[" * MIB, 1, "more than 32 levels"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_policy_file(tmp_path, name):
    text, status, words = FILES[name]
    (tmp_path / "policy.yaml").write_text(text())
    command = [
        sys.executable,
        "-c",
        "from carnet_cli.main import main; main()",
        "policy",
        "check",
        "policy.yaml",
    ]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        resource.prlimit(run.pid, resource.RLIMIT_CPU, (2 * MORE_CPU,) * 2)
        resource.prlimit(run.pid, resource.RLIMIT_DATA, (MORE_MEMORY,) * 2)
        said = run.communicate()[0]
    assert (run.returncode, words in said, "Traceback" in said) == (status, True, False), said
