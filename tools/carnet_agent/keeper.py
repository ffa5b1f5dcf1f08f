"""Keeps every output fresh. `step` does whatever is due, and one output's failure stays its own."""

import logging
import random
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from carnet.api import routes
from carnet.api.schemas.public import Signed
from carnet.common.durations import format_duration, parse_duration
from carnet.common.errors import Code, Failure, Refusal, Unavailable, quoted
from carnet.common.limits import MAX_BATCH, MINUTE
from carnet.common.names import SEGMENT
from carnet_agent.callers import AgentCaller, TokenCaller, peek
from carnet_agent.client import Broker
from carnet_agent.config import AgentAuth, Config
from carnet_agent.files import absolute
from carnet_agent.holder import Holder, Slot, remove_files
from carnet_agent.schedule import Schedule, as_failure
from carnet_agent.state import Held, Place, Saved, State
from carnet_agent.tokens import NoTokenYet

BUNDLE_REFRESH = 5 * MINUTE  # a new root is published hours before it signs
RENEW_AT = (0.45, 0.5)  # of a credential's life
TICK = 1.0  # how soon a jump of the clock, or a new platform token, is noticed

log = logging.getLogger("carnet")


class Keeper:
    def __init__(self, config: Config) -> None:
        assert config.auth is not None  # noqa: S101  # a config without it is refused as it is read
        self._config = config
        self._broker = Broker(config.url, ca_file=config.ca_file)
        self._state = State(absolute(config.state_dir))
        self._holders: dict[Place | None, Holder] = {}
        self._caller: TokenCaller | AgentCaller
        if isinstance(config.auth, AgentAuth):
            self._caller = AgentCaller(self._broker, config.auth, self._state)
            self._poll_interval = parse_duration(config.auth.poll_interval)
        else:
            self._caller = TokenCaller(self._broker, config.auth)
            self._holders[None] = Holder(config)
        self._asking, self._listing, self._bundling = Schedule(), Schedule(), Schedule()
        self._token_seen = peek(self._caller.source)
        self._knows_placements = isinstance(self._caller, TokenCaller)
        self._unserved: set[Place] = set()
        self._changed: list[Slot] = []

    @property
    def serves_allocations(self) -> bool:
        return isinstance(self._caller, AgentCaller)

    @property
    def slots(self) -> list[Slot]:
        return [slot for holder in self._holders.values() for slot in holder.slots]

    def environment(self) -> dict[str, str] | None:
        own = self._holders.get(None)
        return own.environment() if own else None

    def is_ready(self, *, whole: bool) -> bool:
        """Unless it must be `whole`, an attested agent does not wait for any one allocation."""
        now = time.time()
        if self.serves_allocations and not whole:
            return self._knows_placements
        return self._knows_placements and all(slot.is_settled(now) for slot in self.slots)

    def failures(self, *, whole: bool) -> Iterator[Failure]:
        """What stands in the way of being ready."""
        yield from (s.failure for s in (self._listing, self._asking) if s.failure)
        for slot in self.slots if whole or not self.serves_allocations else ():
            failure = slot.schedule.failure
            if isinstance(failure, Refusal) and not slot.output.optional:
                yield Refusal(failure.code, f"{slot}: {failure.message}")
            elif isinstance(failure, Unavailable):
                yield Unavailable(f"{slot}: {failure.message}")

    def restore(self) -> None:
        """Puts what is still valid back in place: after a reboot, the outputs may be gone."""
        for saved in self._state.load():
            is_ours = self._caller.owner in (None, saved.owner) and self.serves_allocations == bool(
                saved.place
            )
            if not is_ours:
                self._drop(saved)
            elif saved.place:
                self._knows_placements = True
                self._place(saved.place, saved.identities, saved)
            else:
                self._caller.owner = saved.owner
                self._refill(self._holders[None], saved)

    def renew_now(self) -> None:
        for schedule in (
            self._asking,
            self._listing,
            self._bundling,
            *(slot.schedule for slot in self.slots),
        ):
            schedule.bring_forward()

    def step(self) -> list[Slot]:
        """Gives the slots whose outputs have changed."""
        self._notice_new_token()
        if isinstance(self._caller, AgentCaller) and self._listing.is_due:
            self._follow_placements(self._caller)
        self._refresh_bundles()
        due = [slot for slot in self.slots if slot.schedule.is_due]
        was_refused = {slot: slot.is_refused for slot in due}
        while due and self._asking.is_due:
            due = self._renew(due[:MAX_BATCH]) + due[MAX_BATCH:]
        changed, self._changed = self._changed, []
        newly_refused = [slot for slot, was in was_refused.items() if slot.is_refused and not was]
        for holder in {slot.holder for slot in changed + newly_refused}:
            self._save(holder)
        return changed

    def pause(self) -> float:
        """Until the next step."""
        soonest = min((slot.schedule.remaining for slot in self.slots), default=TICK)
        return min(TICK, max(soonest, self._asking.remaining))

    def _notice_new_token(self) -> None:
        """A new token may cure what was wrong with the last one. It does not shorten a Retry-After."""
        token = peek(self._caller.source)
        if token not in (None, self._token_seen):
            for schedule in (self._asking, self._listing, *(slot.schedule for slot in self.slots)):
                if isinstance(schedule.failure, Refusal | NoTokenYet):
                    schedule.bring_forward()
        self._token_seen = token

    def _renew(self, slots: list[Slot]) -> list[Slot]:
        """Gives those to ask for again, in another form."""
        try:
            results = self._caller.ask([slot.request() for slot in slots])
        except (Failure, OSError) as failure:
            self._asking.failed("asking the broker", failure)
            return []
        self._asking.succeeded(next_in=0)
        share = random.uniform(*RENEW_AT)  # noqa: S311  # one for all, so that they stay a batch
        has_certificates = any(isinstance(result, Signed) and result.certificate for result in results)
        bundle = self._fetch_bundle() if has_certificates else None
        again = []
        for slot, result in zip(slots, results, strict=True):
            if slot.try_another_form(result):
                again.append(slot)
                continue
            try:
                life = self._accept(slot, result, bundle)
            except (Failure, OSError) as failure:
                slot.is_refused |= isinstance(failure, Refusal)
                slot.schedule.failed(slot, failure)
            else:
                slot.is_refused = False
                slot.schedule.succeeded(next_in=life * share)
                log.info("%s: issued, for %s", slot, format_duration(round(life)))
        return again

    def _accept(self, slot: Slot, result: Signed | Failure, bundle: str | Failure | None) -> float:
        """Gives the credential's life."""
        if isinstance(result, Failure):
            raise result
        life = _life_left(result, self._broker.date)
        roots = _roots_of(result.certificate, bundle) if result.certificate else None
        self._deliver(slot, Held(result, time.time() + life, slot.key, roots))
        return life

    def _deliver(self, slot: Slot, held: Held) -> None:
        slot.holder.deliver(slot, held)
        self._changed.append(slot)

    def _fetch_bundle(self) -> str | Unavailable:
        from carnet_agent.certificates import as_bundle  # most agents never load cryptography

        try:
            return as_bundle(self._broker.document(routes.GET_ROOTS))
        except Failure as failure:  # not even a 404 is final: the bundle may be a moment behind a new root
            retry_after = failure.retry_after if isinstance(failure, Unavailable) else 0
            return Unavailable(f"the bundle could not be read: {failure.message}", retry_after=retry_after)

    def _refresh_bundles(self) -> None:
        """Peers must trust a new root before anyone shows a certificate from it."""
        holding = [(slot, slot.held) for slot in self.slots if slot.held and slot.held.bundle]
        if not holding:
            self._bundling.succeeded(next_in=BUNDLE_REFRESH)
        if not self._bundling.is_due:
            return
        bundle = self._fetch_bundle()
        if isinstance(bundle, Failure):
            self._bundling.failed("refreshing the roots", bundle)
            return
        self._bundling.succeeded(next_in=BUNDLE_REFRESH)
        for slot, held in holding:
            if held.bundle != bundle:
                try:
                    self._deliver(slot, replace(held, bundle=bundle))
                    _roots_of(held.signed.certificate or "", bundle)
                except (Failure, OSError):  # its root was revoked, or the write failed: renewal sees to both
                    slot.schedule.bring_forward()

    def _follow_placements(self, caller: AgentCaller) -> None:
        try:
            running = {Place(view.source, view.id): view.identities for view in caller.running()}
        except (Failure, OSError) as failure:
            self._listing.failed("listing allocations", failure)
            if not (isinstance(failure, Refusal) and failure.code is Code.AGENT_BANNED):
                return
            running = {}
        else:
            self._listing.succeeded(next_in=self._poll_interval * random.uniform(0.8, 1))  # noqa: S311
            self._knows_placements = True
        self._unserved &= running.keys()
        for gone in self._holders.keys() - running.keys():
            self._drop(self._holders.pop(gone).saved(""))
        for place, identities in running.items():
            before = self._holders.get(place)
            if before is None or before.identities != sorted(identities):
                self._place(place, identities, before.saved("") if before else None)

    def _place(self, place: Place, identities: list[str], before: Saved | None) -> None:
        self._holders.pop(place, None)
        holder = Holder(self._config, place, identities)
        if reason := self._why_not(holder, place):
            if place not in self._unserved:
                log.error(
                    "the allocation %s of %s is not served: %s",
                    quoted(place.allocation),
                    place.source,
                    reason,
                )
            self._unserved.add(place)
            if before:
                self._drop(before)
            return
        self._holders[place] = holder
        if before:
            _remove(before, but=holder.paths)
            self._refill(holder, before)
        self._save(holder)  # before any new file, so that a kill leaves none that nobody will remove

    def _why_not(self, holder: Holder, place: Place) -> str | None:
        if not all(SEGMENT.allows(text) and text[0] != "." for text in (place.source, place.allocation)):
            return "an id in a path takes letters, digits and . _ -, and no . first"
        if any(holder.paths & other.paths for other in self._holders.values()):
            return "another allocation has the same files: put ${source} in the paths"
        return None

    def _refill(self, holder: Holder, saved: Saved) -> None:
        """The slots stay due: the broker has the last word if it can be reached."""
        valid = {}
        for slot in holder.slots:
            slot.is_refused = slot.saved_as in saved.refused
            if (held := saved.held.get(slot.saved_as)) and held.good_until > time.time():
                valid[slot] = held
        for slot, held in valid.items():
            try:
                holder.deliver(slot, held, coming=valid)
            except (Failure, OSError) as failure:
                log.warning("%s: %s", slot, as_failure(failure).message)

    def _save(self, holder: Holder) -> None:
        self._state.save(holder.saved(self._caller.owner or ""))

    def _drop(self, saved: Saved) -> None:
        if _remove(saved):
            self._state.forget(saved.place)
        if saved.place:
            log.info("%s/%s is gone, and so are its files", saved.place.source, saved.place.allocation)


def _remove(saved: Saved, *, but: set[Path] | None = None) -> bool:
    try:
        remove_files(saved, but=but or ())
    except OSError as error:
        log.error("%s could not be removed: %s", error.filename, error.strerror)
        return False
    return True


def _life_left(signed: Signed, broker_date: float | None) -> float:
    """By whichever clock leaves less, but a clock that leaves nothing of a new credential is wrong."""
    left = (signed.expires_at - now for now in (time.time(), broker_date) if now is not None)
    return max(1.0, min((seconds for seconds in left if seconds > 0), default=MINUTE))


def _roots_of(certificate: str, bundle: str | Failure | None) -> str:
    """The bundle, if it vouches for the certificate."""
    from carnet_agent.certificates import is_rooted_in

    if isinstance(bundle, Failure):
        raise bundle
    if not bundle or not is_rooted_in(certificate, bundle):
        raise Unavailable("the bundle does not yet hold the root of the new certificate")
    return bundle
