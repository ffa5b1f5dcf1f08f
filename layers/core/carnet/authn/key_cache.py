"""Caches each source's keys. If fetching them fails, the last good set is used for up to a day."""

import math
from dataclasses import dataclass, field

from carnet.authn.caller import Caller
from carnet.authn.jws import UnverifiedToken
from carnet.authn.key_fetch import fetch_keys
from carnet.authn.key_sets import KeySet
from carnet.authn.tokens import ClaimedSource, verify
from carnet.common.errors import Code, Refusal, Unavailable
from carnet.common.limits import SOURCE_KEYS_FRESH, SOURCE_KEYS_REFETCH, SOURCE_KEYS_USABLE
from carnet.runtime.telemetry import log
from carnet.sources.key_settings import InlineKeys, PushedKeys
from carnet.storage import layout
from carnet.storage.head import HeadState
from carnet.storage.records import SourceKeys
from carnet.storage.table import Table, put

NEVER = float("-inf")


class SourceKeyCache:
    """Verifies a platform token with the keys of the source that it claims."""

    def __init__(self, table: Table, fetch_timeout: float) -> None:
        self._table, self._timeout = table, fetch_timeout
        self._inline_or_pushed: dict[str, tuple[object, KeySet]] = {}
        self._fetched: dict[str, FetchedKeys] = {}

    def verify(self, state: HeadState, claimed: ClaimedSource, token: UnverifiedToken, now: float) -> Caller:
        if isinstance(claimed.source.keys, InlineKeys | PushedKeys):
            return verify(claimed, token, self._inline_or_pushed_keys(state, claimed, now), now)
        fetched = self._fetched.get(claimed.name)
        if fetched is None or fetched.claimed.source != claimed.source:
            fetched = self._fetched[claimed.name] = FetchedKeys(self._table, claimed, self._timeout)
        return fetched.verify(token, now)

    def _inline_or_pushed_keys(self, state: HeadState, claimed: ClaimedSource, now: float) -> KeySet:
        name, source = claimed
        version = source, state.pushed.get(name)
        if name not in self._inline_or_pushed or self._inline_or_pushed[name][0] != version:
            if isinstance(source.keys, InlineKeys):
                keys = KeySet.parse(source.keys.jwks)
            else:
                record = self._table.get(layout.pushed_keys(name), now) if name in state.pushed else None
                keys = (
                    KeySet.parse(record.jwks) if record and record.origin == source.key_origin else KeySet()
                )
            self._inline_or_pushed[name] = version, keys
        return self._inline_or_pushed[name][1]


@dataclass
class FetchedKeys:
    """The keys of one source that are fetched from a URL. A copy in the table serves cold instances."""

    table: Table
    claimed: ClaimedSource
    timeout: float
    keys: KeySet = field(default_factory=KeySet)
    as_of: float = NEVER
    _problem: str = "they have not been fetched yet"
    # Each is rate-limited by itself, so that a routine refresh never delays the refetch for an unknown key.
    _refreshed_at: float = NEVER
    _refetched_at: float = NEVER

    def verify(self, token: UnverifiedToken, now: float) -> Caller:
        just_fetched = self._refresh_if_due(now)
        if now - self.as_of > SOURCE_KEYS_USABLE:
            raise self._unavailable(self._refreshed_at, now)
        try:
            return verify(self.claimed, token, self.keys, now)
        except Refusal as refusal:
            if just_fetched or refusal.code not in (Code.UNKNOWN_KEY, Code.BAD_SIGNATURE):
                raise
        if not self._refetch(now) and not self.keys.named(token.header.kid):
            raise self._unavailable(self._refetched_at, now)  # the key may be newer than our copy
        return verify(self.claimed, token, self.keys, now)

    def fetch(self, now: float) -> bool:
        """False if the source gave no usable answer. The old keys then stay."""
        try:
            self.keys, self.as_of = fetch_keys(self.claimed.source, self.timeout), now
        except Unavailable as fault:
            self._problem = fault.message
            log.warning(
                "keys not fetched", source=self.claimed.name, reason=fault.message, detail=fault.detail
            )
            return False
        self._problem = "the token's key is not among them, and they were fetched only a moment ago"
        self._save(now)
        return True

    def load(self, now: float) -> None:
        """Uses the table's copy, if it is newer than the one in memory."""
        stored = self.table.get(layout.fetched_keys(self.claimed.name), now)
        if stored and stored.origin == self.claimed.source.key_origin and stored.as_of > self.as_of:
            self.keys, self.as_of = KeySet.parse(stored.jwks), stored.as_of

    def _refresh_if_due(self, now: float) -> bool:
        if now - self.as_of < SOURCE_KEYS_FRESH or now - self._refreshed_at < SOURCE_KEYS_REFETCH:
            return False
        self.load(now)
        if now - self.as_of < SOURCE_KEYS_FRESH:
            return False
        self._refreshed_at = now
        if self.fetch(now):
            return True
        self._refetched_at = now  # so that this request does not wait for the same source again
        return False

    def _refetch(self, now: float) -> bool:
        if now - self._refetched_at < SOURCE_KEYS_REFETCH:
            return False
        self._refetched_at = now
        if self.fetch(now):
            return True
        self.load(now)  # the scheduled refresh has a longer time-out, and may have got them
        return False

    def _save(self, now: float) -> None:
        name, source = self.claimed
        record = SourceKeys(source=name, origin=source.key_origin, jwks=self.keys.json, as_of=now)
        key = layout.fetched_keys(name)
        try:
            stored = self.table.get(key, now)
            if stored is None or stored.as_of <= now:
                self.table.commit(put(key, record, replacing=stored, now=now))
        except Unavailable as fault:
            log.warning("keys not saved", source=name, detail=fault.detail)

    def _unavailable(self, tried_at: float, now: float) -> Unavailable:
        wait = math.ceil(max(tried_at + SOURCE_KEYS_REFETCH - now, 1))
        return Unavailable(f"the source's keys are not available: {self._problem}", retry_after=wait)
