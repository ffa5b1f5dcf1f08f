"""What the hourly run repairs, and what it leaves alone."""

import json

import pytest

from carnet.common.errors import Unavailable
from carnet.common.limits import DAY, HOUR
from carnet.keys.documents import NAMES
from tests.support.keys.memory_aws import aws_error

either_kind = pytest.mark.parametrize("kind", ["token", "root"])


def failing(*names, code="InternalFailure"):
    def around(name, call):
        if name in names:
            raise aws_error(code, 500)
        return call()

    return around


def test_a_run_with_nothing_to_do_writes_nothing(world):
    world.maintain()
    world.around = failing("put_item", "transact_write_items", "put_object", "put_key_policy", "list_keys")
    world.maintain(after=HOUR)
    assert world.metrics == {"RotationOverdueSeconds": 0}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("damage", [None, b"", b'{"keys": []}', b"\xff\xfe", b"[" * 100_000])
def test_a_deleted_or_altered_document_is_put_back(world, name, damage):
    before = dict(world.s3.objects)
    del world.s3.objects[f"public/{name}"]
    if damage is not None:
        world.s3.objects[f"public/{name}"] = damage
    world.maintain(after=HOUR)
    assert world.s3.objects == before


def test_a_deleted_head_is_put_back(world):
    head = world.head
    del world.dynamodb.items["head#key"]
    world.maintain(after=HOUR)
    assert world.head == head


def test_a_key_that_verifiers_could_not_see_waits_again(world):
    active, prepared = world.key("active"), world.key("prepared")
    forged = [
        key | {"n": "AQAB"} if key["kid"] == prepared.kid else key
        for key in world.document("jwks.json")["keys"]
    ]
    world.s3.objects["public/jwks.json"] = json.dumps({"keys": forged}).encode()
    world.maintain(after=30 * DAY)
    world.maintain(after=DAY - 1)
    assert world.head.active.kid == active.kid
    world.maintain(after=1)
    assert world.head.active.kid == prepared.kid


def test_while_the_url_does_not_resolve_rotation_waits_and_the_metric_says_so(empty_world):
    world = empty_world
    world.resolves = False
    world.maintain()
    first = world.head
    world.maintain(after=33 * DAY)
    assert (world.head, world.metrics) == (first, {"RotationOverdueSeconds": 3 * DAY})
    world.resolves = True
    world.maintain()
    assert world.head == first
    world.maintain(after=DAY)
    assert (world.head.active != first.active, world.metrics) == (True, {"RotationOverdueSeconds": 0})


def test_a_key_policy_in_another_order_is_left_alone(world):
    for key in world.kms.keys.values():
        policy = json.loads(key["Policy"])
        for statement in policy["Statement"]:
            actions = statement["Action"]
            statement["Action"] = actions[::-1] if isinstance(actions, list) else [actions]
        key["Policy"] = json.dumps(policy, sort_keys=True)
    before = [key["Policy"] for key in world.kms.keys.values()]
    world.maintain(after=HOUR)
    assert [key["Policy"] for key in world.kms.keys.values()] == before


@either_kind
def test_an_altered_key_policy_is_put_back(world, kind):
    key = world.kms.keys[world.key("active", kind).arn]
    wanted, key["Policy"] = key["Policy"], '{"Statement": []}'
    world.maintain(after=HOUR)
    assert key["Policy"] == wanted


@either_kind
@pytest.mark.parametrize("state", ["Disabled", "PendingDeletion", "Deleted"])
def test_an_active_key_lost_behind_our_back_gives_way_but_stays_published(world, kind, state):
    lost, successor = world.key("active", kind), world.key("prepared", kind)
    world.kms.keys[lost.arn]["KeyState"] = state
    world.maintain(after=HOUR)
    assert (world.key("retired", kind).kid, world.key("active", kind).kid) == (lost.kid, successor.kid)
    assert [view.kid for view in world.ask("list").keys if view.lost] == [lost.kid]
    world.maintain(after=25 * HOUR)
    world.assert_settled()
    assert world.key("retired", kind) is None


def test_when_every_key_is_lost_new_ones_sign_at_once(world):
    old = set(world.kms.keys)
    for key in world.kms.keys.values():
        key["KeyState"] = "Disabled"
    world.maintain(after=HOUR)
    world.assert_settled()
    assert old.isdisjoint({world.head.active.arn, world.head.root.arn})


def test_revoking_does_not_promote_a_disabled_key(world):
    world.kms.keys[world.key("prepared").arn]["KeyState"] = "Disabled"
    world.revoke(world.key("active").kid)
    world.assert_settled()
    assert world.kms.keys[world.head.active.arn]["KeyState"] == "Enabled"


def test_a_new_key_that_kms_does_not_know_yet_is_waited_for(empty_world):
    world, misses = empty_world, [1, 2, 3]

    def lagging(name, call):
        if name == "describe_key" or (name == "get_public_key" and misses and misses.pop()):
            raise aws_error("NotFoundException")
        return call()

    world.around = lagging
    world.maintain()
    world.maintain(after=HOUR - 1)
    assert len(world.kms.keys) == 2
    world.assert_settled()


def test_with_kms_down_documents_are_repaired_a_key_can_be_revoked_and_the_run_fails(world):
    world.around = failing(
        "create_key", "describe_key", "get_key_policy", "list_keys", "schedule_key_deletion"
    )
    world.s3.objects.clear()
    with pytest.raises(Unavailable, match=r"checking key .* KMS is unavailable.*InternalFailure"):
        world.maintain(after=HOUR)
    world.assert_sound()
    assert world.metrics == {"RotationOverdueSeconds": 0}

    first, second = world.key("active").kid, world.key("prepared").kid
    assert any("preparing the next token key failed" in line for line in world.revoke(first).warnings)
    assert (world.head.active.kid, world.published_kids) == (second, [second])
    assert "nothing was changed" in world.revoke(second).message
    assert (world.head.active.kid, world.published_kids) == (second, [second])


def test_with_s3_down_a_revocation_says_what_is_left_to_do(world):
    kid = world.key("active").kid
    world.around = failing("put_object")
    assert "may still be published; revoke it again" in world.revoke(kid).message
    assert kid not in world.head.trusted_kids


def test_with_dynamodb_down_no_key_is_made(empty_world):
    empty_world.around = failing("put_item", "transact_write_items")
    with pytest.raises(Unavailable):
        empty_world.maintain()
    assert empty_world.kms.keys == {}


def test_the_sweep_takes_only_this_keyrings_keys_and_only_old_ones(world):
    def make(**tags):
        tags = [{"TagKey": f"carnet:{name}", "TagValue": value} for name, value in tags.items()]
        return world.kms.keys[world.kms.create_key("RSA_2048", "{}", tags)["KeyMetadata"]["Arn"]]

    others = [make(), make(keyring="another-table"), make(keyring="carnet-table")]
    others[-1]["KeyState"] = "Disabled"  # someone cancelled its deletion
    orphan = make(keyring="carnet-table", intent="forgotten")
    world.maintain(after=DAY - 1)
    assert orphan["KeyState"] == "Enabled"
    world.maintain(after=DAY)
    assert orphan["KeyState"] == "PendingDeletion"
    assert [key["KeyState"] for key in others] == ["Enabled", "Enabled", "Disabled"]


def test_the_schedule_makes_a_root_that_the_policy_needs_and_lets_it_lapse_later(world):
    world.apply_policy(needs_root=False)
    root = world.head.root
    world.maintain(after=DAY)
    assert world.head.root == root
    assert world.rotate(kind="root").code == "key_not_found"
    world.maintain(after=29 * DAY)
    assert (world.head.root, world.published_roots) == (None, root.certificate)
    world.maintain(after=25 * HOUR)
    world.assert_settled()
    assert world.published_roots == ""


def test_a_root_asked_for_by_an_apply_that_then_failed_is_replaced(world):
    world.ask("ensure_root", trust_domain="oak.example")
    world.maintain(after=60)
    assert world.key("active", "root").certificate.trust_domain == "oak.example"
    world.maintain(after=HOUR)
    world.assert_settled()
    assert world.key("active", "root").certificate.trust_domain == "fern.example"


def test_asking_again_for_a_root_makes_none_and_a_bad_domain_is_refused(world):
    head, made = world.head, len(world.kms.keys)
    world.apply_policy()
    assert world.ask("ensure_root", trust_domain="Fern/x").code == "invalid_request"
    assert (world.head, len(world.kms.keys)) == (head, made)
