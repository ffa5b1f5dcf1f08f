"""Every kind of run is killed, failed and overtaken at each of its AWS calls in turn."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, product

import pytest

from carnet.api.schemas.keys import Failed, KeyList
from carnet.common.errors import Unavailable
from carnet.common.limits import DAY, HOUR
from tests.support.keys.harness import Killed
from tests.support.keys.memory_aws import aws_error


def first_keys(harness):
    return harness.maintain


def first_root(harness):
    harness.maintain()
    return lambda: harness.ask("ensure_root", trust_domain="fern.example")


def scheduled_rotation(harness):
    harness.maintain()
    harness.apply_policy()
    harness.now += 30 * DAY
    return harness.maintain


def removal(harness):
    scheduled_rotation(harness)()
    harness.now += 25 * HOUR
    return harness.maintain


def emergency_rotation(harness):
    harness.maintain()
    return lambda: harness.rotate(emergency=True)


def revocation(harness):
    harness.maintain()
    kid = harness.key("active").kid
    return lambda: harness.revoke(kid)


def new_trust_domain(harness):
    harness.maintain()
    harness.apply_policy()
    return lambda: harness.ask("ensure_root", trust_domain="oak.example")


RUNS = [first_keys, first_root, scheduled_rotation, removal, emergency_rotation, revocation, new_trust_domain]


def at_each_call(harness, instead):
    """Yields once for each AWS call of the run in the loop's body, with `instead` in that call's place."""
    saved, plain = harness.save(), harness.around
    for position in count():
        calls, reached = count(), []

        def around(name, call, position=position, calls=calls, reached=reached):
            if next(calls) != position:
                return call()
            reached.append(name)
            harness.around = plain
            return instead(call)

        harness.restore(saved)
        harness.around = around
        yield lambda: setattr(harness, "around", plain)
        if not reached:
            assert position > 10
            return


def shape(harness):
    return sorted((key.kind, key.state) for key in harness.ring.keys)


def killed(call):
    with suppress(Exception):
        call()
    raise Killed


def refused(call):
    raise aws_error("InternalFailure", 500)


def reply_lost(call):
    with suppress(Exception):
        call()
    raise TimeoutError


@pytest.mark.parametrize(
    ("arrange", "fault"),
    [*product(RUNS, [killed]), *product([first_keys, first_root], [refused, reply_lost])],
)
def test_the_next_run_converges_after_a_fault_at_any_call(empty_harness, arrange, fault):
    harness = empty_harness
    run = arrange(harness)
    for mend in at_each_call(harness, fault):
        with suppress(Killed, Unavailable):
            run()
        mend()
        harness.assert_sound()
        harness.maintain()
        harness.assert_settled()
        assert len(harness.ring.of("token")) <= 3  # no run rotated twice


@pytest.mark.parametrize("arrange", RUNS)
def test_a_run_may_be_overtaken_by_the_schedule_at_any_call(empty_harness, arrange):
    harness = empty_harness
    run = arrange(harness)
    saved = harness.save()
    run()
    alone = shape(harness)
    harness.restore(saved)

    def overtaken(call):
        harness.maintain()
        return call()

    for mend in at_each_call(harness, overtaken):
        with suppress(Unavailable):  # its key may have been swept from under it
            run()
        mend()
        harness.assert_sound()
        harness.maintain()
        harness.assert_settled()
        assert shape(harness) == alone


@pytest.mark.parametrize("arrange", [scheduled_rotation, removal])
def test_a_slow_run_never_brings_a_revoked_key_back(empty_harness, arrange):
    harness, revoked = empty_harness, []
    run = arrange(harness)

    def never_again(name, call):
        result = call()
        assert revoked[-1] not in harness.published_kids + harness.head.trusted_kids
        return result

    def revoked_meanwhile(call):
        revoked.append(harness.key("active").kid)
        assert isinstance(harness.revoke(revoked[-1]), KeyList)
        harness.around = never_again
        return never_again("", call)

    for mend in at_each_call(harness, revoked_meanwhile):
        run()
        mend()
        harness.assert_settled()


@pytest.mark.parametrize("fault", [refused, reply_lost])
def test_a_revocation_that_reports_success_is_in_force_and_one_that_fails_can_be_repeated(harness, fault):
    kid = harness.key("active").kid
    for mend in at_each_call(harness, fault):
        outcome = harness.revoke(kid)
        mend()
        if isinstance(outcome, Failed):
            assert outcome.code == "unavailable"
            harness.assert_sound()
            assert isinstance(harness.revoke(kid), KeyList)
        assert kid not in harness.published_kids + harness.head.trusted_kids


@pytest.mark.parametrize("arrange", [first_keys, scheduled_rotation])
def test_two_runs_at_once_in_many_orders(empty_harness, arrange):
    harness = empty_harness
    run = arrange(harness)
    saved, plain = harness.save(), harness.around
    for seed in range(15):
        harness.restore(saved)
        turns = Turns(random.Random(seed))

        def around(name, call, turns=turns):
            turns.wait()
            harness.assert_sound()
            return call()

        harness.around = around
        turns.run_both(run)
        harness.around = plain
        harness.maintain()
        harness.assert_settled()
        assert len(harness.ring.of("token")) == (2 if arrange is first_keys else 3)


class Turns:
    """Lets two threads run one at a time. A seeded coin picks who makes the next AWS call."""

    def __init__(self, coin):
        self._coin, self._running, self._turn = coin, [0, 1], 0
        self._changed, self._own = threading.Condition(), threading.local()

    def run_both(self, run):
        def play(player):
            self._own.player = player
            with self._changed:
                self._changed.wait_for(lambda: self._turn == player)
                try:
                    with suppress(Unavailable):
                        run()
                finally:
                    self._running.remove(player)
                    self._turn = 1 - player
                    self._changed.notify()

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(play, (0, 1)))

    def wait(self):
        self._turn = self._coin.choice(self._running)
        self._changed.notify()
        self._changed.wait_for(lambda: self._turn == self._own.player)
