"""Every KMS key is accounted for, and none that could be published is swept."""

import pytest

from carnet.common.limits import DAY
from carnet.keys import orphan_keys
from carnet.keys.keyring import Intent, Withdrawn
from carnet.keys.orphan_keys import OrphanKey
from tests.support.keys.keyrings import T0, ring_of, token

MINE, THEIRS = Intent("mine", "token", T0), Intent("theirs", "token", T0)
ACTIVE, PREPARED, MADE = token("a", "active"), token("b", "prepared"), token("x", "prepared")
DISCARDED = (Withdrawn("arn:x", None, T0),)


def test_an_intent_is_recorded_only_for_a_key_that_is_lacking():
    assert orphan_keys.add_intent(ring_of(ACTIVE, intents=(THEIRS,)), MINE).intents == (THEIRS, MINE)
    assert orphan_keys.add_intent(ring_of(ACTIVE, PREPARED), MINE).intents == ()
    assert orphan_keys.add_intent(ring_of(ACTIVE), Intent("mine", "root", T0)).intents == ()


def test_a_key_joins_by_using_up_its_intent():
    ring = orphan_keys.add_key(ring_of(ACTIVE, intents=(THEIRS, MINE)), MINE, MADE, T0)
    assert ring == ring_of(ACTIVE, MADE, intents=(THEIRS,))
    assert orphan_keys.add_key(ring, MINE, MADE, T0) == ring


def test_the_loser_of_a_race_gives_its_key_up():
    ring = orphan_keys.add_key(ring_of(ACTIVE, PREPARED, intents=(MINE,)), MINE, MADE, T0)
    assert ring == ring_of(ACTIVE, PREPARED, withdrawn=DISCARDED)


def test_a_swept_key_can_no_longer_join():
    swept = orphan_keys.sweep(
        ring_of(ACTIVE, PREPARED, intents=(MINE, THEIRS)), [OrphanKey("arn:x", "mine", T0)], T0
    )
    assert swept == ring_of(ACTIVE, PREPARED, intents=(THEIRS,), withdrawn=DISCARDED, swept_at=T0)
    assert orphan_keys.add_key(swept, MINE, MADE, T0) == swept


@pytest.mark.parametrize(
    ("ring", "stray", "swept"),
    [
        (ring_of(ACTIVE), OrphanKey("arn:x", None, T0 - DAY), True),
        (ring_of(ACTIVE, intents=(THEIRS,)), OrphanKey("arn:x", "mine", T0 - DAY), True),
        (ring_of(ACTIVE), OrphanKey("arn:x", "mine", T0 - DAY + 1), False),
        (ring_of(ACTIVE, intents=(MINE,)), OrphanKey("arn:x", "mine", T0 - DAY), False),
        (ring_of(ACTIVE, MADE), OrphanKey("arn:x", "mine", T0 - DAY), False),
        (ring_of(ACTIVE, withdrawn=DISCARDED), OrphanKey("arn:x", None, T0 - DAY), False),
    ],
    ids=["old", "old twin", "young", "still needed", "joined meanwhile", "withdrawn meanwhile"],
)
def test_what_is_swept(ring, stray, swept):
    after = orphan_keys.sweep(ring, [OrphanKey("arn:a", None, 0), stray], T0)
    assert after.withdrawn == (DISCARDED if swept else ring.withdrawn)
    assert (after.keys, after.intents) == (ring.keys, ring.intents)


def test_the_sweep_runs_daily_and_while_an_intent_is_open():
    assert not orphan_keys.sweep_is_due(ring_of(swept_at=T0), T0 + DAY - 1)
    assert orphan_keys.sweep_is_due(ring_of(swept_at=T0), T0 + DAY)
    assert orphan_keys.sweep_is_due(ring_of(swept_at=T0, intents=(MINE,)), T0)


def test_a_withdrawn_key_is_forgotten_only_once_kms_has_deleted_it():
    pending = Withdrawn("arn:y", "y", T0)
    ring = orphan_keys.note_destroyed(ring_of(withdrawn=(*DISCARDED, pending)), "arn:x")
    assert orphan_keys.forget_old(ring, T0 + 7 * DAY - 1).withdrawn == (
        Withdrawn("arn:x", None, T0, True),
        pending,
    )
    assert orphan_keys.forget_old(ring, T0 + 7 * DAY).withdrawn == (pending,)


def test_an_intent_is_kept_until_its_key_would_be_swept_by_age():
    assert orphan_keys.forget_old(ring_of(intents=(MINE,)), T0 + DAY - 1).intents == (MINE,)
    assert orphan_keys.forget_old(ring_of(intents=(MINE,)), T0 + DAY).intents == ()
