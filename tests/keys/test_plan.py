"""The rotation plan, which is pure: a keyring and a time in, a keyring out."""

import pytest
from msgspec.structs import replace

from carnet.common.errors import Code, Refusal, Unavailable
from carnet.common.limits import DAY, HOUR, MINUTE
from carnet.keys import plan
from carnet.keys.keyring import Withdrawn
from carnet.keys.schedule import RotationSchedule
from carnet.storage.records import ActiveKey, ActiveRoot, KeyHead, PolicyHead
from tests.support.keys.keyrings import DOMAIN, ISSUER, MONTHLY, T0, ring_of, root, states, token

DUE = T0 + 30 * DAY
WAITING = {"a": "active", "b": "prepared"}
ROTATED = {"a": "retired", "b": "active"}
either_kind = pytest.mark.parametrize("key", [token, root])


@either_kind
@pytest.mark.parametrize(
    ("active", "prepared", "now", "expected"),
    [
        ({}, {}, DUE - 1, WAITING),
        ({}, {}, DUE, ROTATED),
        ({}, {"readable_since": DUE - DAY}, DUE, ROTATED),
        ({}, {"readable_since": DUE - DAY + 1}, DUE, WAITING),
        ({}, {"readable_since": None}, DUE + 100 * DAY, WAITING),
        ({}, {"published": False}, DUE, WAITING),
        ({}, {"lost": True}, DUE, {"a": "active"}),
        ({"lost": True}, {"readable_since": None}, T0, ROTATED),
        ({"lost": True}, {"published": False}, T0, WAITING),
        ({"lost": True}, {"lost": True}, T0, {"a": "active"}),
    ],
)
def test_when_the_next_key_takes_over(key, active, prepared, now, expected):
    ring = ring_of(key("a", "active", **active), key("b", "prepared", **prepared))
    after = plan.advance(ring, MONTHLY, now)
    assert states(after) == expected
    assert {key.since for key in after.keys} == {now if expected == ROTATED else T0}
    assert plan.advance(after, MONTHLY, now) == after


@either_kind
@pytest.mark.parametrize(("published", "state"), [(True, "active"), (False, "prepared")])
def test_the_first_key_needs_publishing_but_no_wait(key, published, state):
    ring = ring_of(key("a", "prepared", published=published, readable_since=None))
    assert states(plan.advance(ring, MONTHLY, T0)) == {"a": state}


@either_kind
@pytest.mark.parametrize("lost", [False, True])
def test_a_retired_key_stays_for_25_hours(key, lost):
    ring = ring_of(key("a", "retired", lost=lost), key("b", "active"))
    assert plan.advance(ring, MONTHLY, T0 + 25 * HOUR - 1) == ring
    after = plan.advance(ring, MONTHLY, T0 + 25 * HOUR)
    assert states(after) == {"b": "active"}
    assert after.withdrawn == (Withdrawn("arn:a", "a", T0 + 25 * HOUR),)


def test_each_kind_keeps_its_own_time():
    tokens = token("a", "active"), token("b", "prepared")
    ring = ring_of(*tokens, root("r", "active", since=T0 + DAY), root("s", "prepared"))
    assert states(plan.advance(ring, MONTHLY, DUE)) == ROTATED | {"r": "active", "s": "prepared"}
    assert states(plan.advance(ring, MONTHLY, DUE + DAY)) == ROTATED | {"r": "retired", "s": "active"}


@pytest.mark.parametrize(
    ("left", "seen", "expected"),
    [
        (60 * DAY + 1, T0 - DAY, WAITING),
        (60 * DAY, T0 - DAY, ROTATED),
        (7 * DAY + 1, None, WAITING),
        (7 * DAY, None, ROTATED),
    ],
)
def test_a_root_gives_way_before_its_certificate_ends(left, seen, expected):
    ring = ring_of(root("a", "active", not_after=T0 + left), root("b", "prepared", readable_since=seen))
    assert states(plan.advance(ring, MONTHLY, T0)) == expected


def test_a_root_outlives_two_turns_by_a_year():
    assert MONTHLY.root_life == 425 * DAY
    assert RotationSchedule(period=DAY, prepublication=7 * DAY).root_life == 379 * DAY


def test_roots_follow_a_change_of_trust_domain():
    ring = plan.ask_for_root(ring_of(root("a", "active"), root("b", "prepared")), "oak.example", T0)
    ring = plan.advance(ring, MONTHLY, T0)
    assert states(ring) == {"a": "active"}
    assert plan.lacks_successor(ring, "root")
    ring = replace(ring, keys=(*ring.keys, root("c", "prepared", domain="oak.example", readable_since=None)))
    assert states(plan.advance(ring, MONTHLY, T0)) == {"a": "retired", "c": "active"}


def test_roots_that_no_policy_needs_lapse_when_next_due():
    ring = ring_of(root("a", "active"), root("b", "prepared"), trust_domain=None)
    assert plan.advance(ring, MONTHLY, DUE - 1) == ring
    after = plan.advance(ring, MONTHLY, DUE)
    assert after.keys == (root("a", "retired", since=DUE),)
    assert after.withdrawn == (Withdrawn("arn:b", "b", DUE),)
    assert not plan.lacks_successor(after, "root")
    assert plan.lacks_successor(after, "token")
    assert states(plan.advance(ring_of(root("b", "prepared"), trust_domain=None), MONTHLY, T0)) == {}


@pytest.mark.parametrize(
    ("policy", "after", "expected"),
    [
        (None, 15 * MINUTE - 1, "oak.example"),
        (None, 15 * MINUTE, None),
        (PolicyHead(version="1", trust_domain=DOMAIN), HOUR, None),
        (PolicyHead(version="1", trust_domain=DOMAIN, needs_root=True), HOUR, DOMAIN),
    ],
)
def test_the_policy_decides_on_a_root_unless_one_was_just_asked_for(policy, after, expected):
    ring = plan.ask_for_root(ring_of(), "oak.example", T0)
    assert plan.follow_policy(ring, policy, T0 + after).trust_domain == expected


@either_kind
@pytest.mark.parametrize(("now", "emergency"), [(T0 + DAY, False), (T0 + 1, True)])
def test_an_operator_rotates_once(key, now, emergency):
    ring = ring_of(key("a", "active"), key("b", "prepared"))
    after = plan.rotate(ring, ring.keys[0], MONTHLY, now, emergency=emergency)
    assert after.keys == (key("a", "retired", since=now), key("b", "active", since=now))
    after = replace(after, keys=(*after.keys, key("c", "prepared")))
    assert plan.rotate(after, ring.keys[0], MONTHLY, now, emergency=emergency) == after
    assert plan.rotate(ring_of(), ring.keys[0], MONTHLY, now, emergency=emergency) == ring_of()


@pytest.mark.parametrize(("seen", "said"), [(T0, "may sign in 23h,"), (None, f"not been seen at {ISSUER};")])
def test_an_early_rotation_is_refused_with_the_reason(seen, said):
    ring = ring_of(token("a", "active"), token("b", "prepared", readable_since=seen))
    with pytest.raises(Refusal, match=f"{said}.*--emergency") as refusal:
        plan.rotate(ring, ring.keys[0], MONTHLY, T0 + HOUR, emergency=False)
    assert refusal.value.code is Code.KEY_NOT_READY


@either_kind
@pytest.mark.parametrize(
    ("kid", "expected"),
    [
        ("z", WAITING),
        ("a", {"z": "retired", "b": "active"}),
        ("b", {"z": "retired", "a": "active"}),
    ],
)
def test_revoking_withdraws_at_once_and_may_be_repeated(key, kid, expected):
    ring = ring_of(key("z", "retired"), key("a", "active"), key("b", "prepared", readable_since=None))
    after = plan.revoke(ring, kid, T0 + 5)
    assert states(after) == expected
    assert after.withdrawn == (Withdrawn(f"arn:{kid}", kid, T0 + 5),)
    assert after.first(ring.keys[0].kind, "active").since == (T0 + 5 if kid == "a" else T0)
    assert plan.revoke(after, kid, T0 + 9) == after


def test_a_root_that_no_policy_needs_is_revoked_with_no_successor():
    assert plan.revoke(ring_of(root("a", "active"), trust_domain=None), "a", T0).keys == ()


def test_an_unknown_key_cannot_be_revoked():
    ring = ring_of(token("a", "active"), withdrawn=(Withdrawn("arn:z", "z", T0),))
    with pytest.raises(Refusal, match="'A'") as refusal:
        plan.revoke(ring, "A", T0)
    assert refusal.value.code is Code.KEY_NOT_FOUND


@pytest.mark.parametrize(
    "others", [[], [token("b", "prepared", published=False)], [token("b", "prepared", lost=True)]]
)
def test_the_active_key_stays_until_another_can_take_over(others):
    ring = ring_of(token("a", "active"), *others)
    with pytest.raises(Unavailable, match="nothing was changed"):
        plan.revoke(ring, "a", T0)
    with pytest.raises(Unavailable, match="nothing was changed"):
        plan.rotate(ring, ring.keys[0], MONTHLY, T0, emergency=True)


def test_the_issuer_changes_only_when_asked_and_then_the_wait_restarts():
    ring, other = ring_of(token("b", "prepared")), "https://other.example"
    assert plan.set_issuer(ring, ISSUER, may_change=False, may_go_back=False) == ring
    moved = plan.set_issuer(ring, other, may_change=True, may_go_back=False)
    assert (moved.issuer, moved.keys) == (other, (token("b", "prepared", readable_since=None),))
    assert plan.set_issuer(moved, ISSUER, may_change=False, may_go_back=True).issuer == ISSUER
    for issuer, may_go_back in [(ISSUER, False), ("https://third.example", True)]:
        with pytest.raises(Refusal, match=f"from {other} to {issuer}.*AllowIssuerChange=true") as refusal:
            plan.set_issuer(moved, issuer, may_change=False, may_go_back=may_go_back)
        assert refusal.value.code is Code.NEEDS_CONFIRMATION


@pytest.mark.parametrize(
    ("before", "readable", "after"),
    [
        (None, {"b": True}, T0 + 9),
        (None, {"b": False}, None),
        (None, {}, None),
        (T0, {"b": True}, T0),
        (T0, {"b": False}, None),
        (T0, {"other": False}, T0),
    ],
)
def test_prepublication_counts_from_an_unbroken_run_of_sightings(before, readable, after):
    ring = ring_of(token("a", "active"), token("b", "prepared", readable_since=before))
    expected = ring_of(token("a", "active"), token("b", "prepared", readable_since=after))
    assert plan.note_readable(ring, readable, T0 + 9) == expected


def test_notes_touch_only_the_keys_that_they_name():
    ring = ring_of(*(token(kid, "retired", published=False, lost=kid in "bc") for kid in "abcd"))
    assert [key.kid for key in plan.note_published(ring, {"b", "x"}).keys if key.published] == ["b"]
    assert [key.kid for key in plan.note_lost(ring, {"a": True, "b": False}).keys if key.lost] == ["a", "c"]


@pytest.mark.parametrize(("sequence", "expected"), [(7, T0), (T0, T0 + 1)])
def test_the_sequence_rises_just_when_the_published_keys_change(sequence, expected):
    before = ring_of(token("a", "active"), token("b", "prepared"), sequence=sequence)
    assert plan.with_sequence(before, plan.advance(before, MONTHLY, DUE), T0).sequence == sequence
    assert plan.with_sequence(before, plan.revoke(before, "b", T0), T0).sequence == expected


@pytest.mark.parametrize(
    ("keys", "schedule", "overdue"),
    [
        ([], MONTHLY, 0),
        ([token("a", "active", since=T0 + DAY)], MONTHLY, 0),
        ([token("z", "retired", since=0), token("a", "active")], MONTHLY, 10),
        ([token("a", "active"), root("r", "active", since=T0 - 5)], MONTHLY, 15),
        ([token("a", "active")], RotationSchedule(period=DAY, prepublication=30 * DAY), 10),
    ],
)
def test_how_late_rotation_is(keys, schedule, overdue):
    assert schedule.overdue(ring_of(*keys), DUE + 10) == overdue


def test_the_head_names_what_signs_and_what_is_trusted():
    tokens = token("z", "retired"), token("a", "active"), token("b", "prepared", published=False)
    active_root = root("r", "active")
    head = KeyHead(active=ActiveKey("a", "arn:a"), trusted_kids=["z", "a"])
    assert ring_of(token("a", "prepared"), active_root).head is None
    assert ring_of(*tokens, root("s", "prepared")).head == head
    expected = replace(head, root=ActiveRoot("r", "arn:r", active_root.certificate.pem))
    assert ring_of(active_root, *tokens).head == expected
