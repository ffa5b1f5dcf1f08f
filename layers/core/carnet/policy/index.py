"""An index of a policy's rules. Finding a caller's rules takes no longer as the policy grows."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from carnet.authn.caller import Caller
from carnet.common.conditions import Attributes, Mismatch, Value, alternatives, listed
from carnet.common.names import RESERVED_ROOT
from carnet.common.schema import Lenient
from carnet.policy.matching import rule_mismatches
from carnet.policy.model import CompiledPolicy, Rule

WHOLE = -1

# An attribute, how many of its leading characters to compare (or WHOLE), and those characters.
Anchor = tuple[str, int, str]


class IndexedRule(NamedTuple):
    """A rule, and where it is in the policy."""

    workload: str  # as written, before any `${...}` is filled
    position: int
    rule: Rule


class NearestRule(Lenient):
    """The rule that came closest to matching a caller that was refused."""

    workload: str
    rule: int  # its position in `match`, from 0
    line: int | None
    mismatches: list[Mismatch]


class PolicyIndex:
    def __init__(self, compiled: CompiledPolicy, version: str) -> None:
        self.policy = compiled.policy
        self.version = version
        self._lines = compiled.rule_lines
        self._indexes: dict[str, _SourceIndex] = {}

    def matching(self, caller: Caller) -> list[IndexedRule]:
        """The first matching rule of each workload that matches the caller."""
        found: dict[str, IndexedRule] = {}
        for entry in sorted(self._candidates(caller), key=lambda entry: entry[:2]):
            if entry.workload not in found and not self._mismatches(entry, caller):
                found[entry.workload] = entry
        return list(found.values())

    def nearest(self, caller: Caller, identity: str, *, examine: int | None = None) -> NearestRule | None:
        """The rule that comes closest to giving `identity` to the caller.

        It compares the index's candidates, and the first `examine` rules of the caller's source (None: all).
        """
        short_name = identity.rpartition("/")[2]

        def distance(entry: IndexedRule) -> tuple[bool, bool, int, int]:
            misses = len(self._mismatches(entry, caller))
            offers = short_name in self.policy.workloads[entry.workload].identities
            return not offers, identity != f"{entry.workload}/{short_name}", misses, -len(entry.rule.where)

        entries = [*self._candidates(caller), *self.entries(caller.source)[:examine]]
        if not entries:
            return None
        best = min(entries, key=distance)
        return NearestRule(best.workload, best.position, self.line(best), self._mismatches(best, caller))

    def declared_name(self, workload: str) -> str | None:
        """The key of `workload` in the policy: the same name, or the one template that can render to it."""
        if workload in self.policy.workloads:
            return workload
        segments = workload.split("/")
        for blanks, templates in self._templates.items():
            blanked = tuple("" if index in blanks else segment for index, segment in enumerate(segments))
            if blanked in templates and segments[0] != RESERVED_ROOT:
                return templates[blanked]
        return None

    def entries(self, source: str) -> list[IndexedRule]:
        return self._entries.get(source, [])

    def line(self, entry: IndexedRule) -> int | None:
        lines = self._lines.get(entry.workload, [])
        return lines[entry.position] if entry.position < len(lines) else None

    @cached_property
    def _entries(self) -> dict[str, list[IndexedRule]]:
        by_source = defaultdict(list)
        for name, workload in self.policy.workloads.items():
            for position, rule in enumerate(workload.match):
                for source in rule.sources:
                    by_source[source].append(IndexedRule(name, position, rule))
        return by_source

    @cached_property
    def _templates(self) -> dict[frozenset[int], dict[tuple[str, ...], str]]:
        """Templated workload names, by the positions of their `${...}`, then by their fixed segments."""
        found: dict[frozenset[int], dict[tuple[str, ...], str]] = defaultdict(dict)
        for source, entries in self._entries.items():
            for name in (entry.workload for entry in entries if "${" in entry.workload):
                segments = name.replace("${source}", source).split("/")
                fixed = tuple("" if segment.startswith("${") else segment for segment in segments)
                found[frozenset(index for index, segment in enumerate(fixed) if not segment)][fixed] = name
        return found

    def _candidates(self, caller: Caller) -> Iterator[IndexedRule]:
        if caller.source not in self._indexes:
            self._indexes[caller.source] = _SourceIndex(self.entries(caller.source))
        return self._indexes[caller.source].candidates(caller.attributes)

    def _mismatches(self, entry: IndexedRule, caller: Caller) -> list[Mismatch]:
        return rule_mismatches(self.policy.sources[caller.source], entry.rule, caller.attributes)


class _SourceIndex:
    """Indexes one source's rules, each by its rarest condition.

    It only finds candidates: the matcher decides.
    """

    def __init__(self, entries: list[IndexedRule]) -> None:
        conditions = [[_anchors(*condition) for condition in entry.rule.where.items()] for entry in entries]
        uses = Counter(anchors for rule in conditions for anchors in rule)
        self._by_anchor: dict[Anchor, list[IndexedRule]] = {}
        for entry, rule in zip(entries, conditions, strict=True):
            for anchor in min(rule, key=uses.__getitem__, default=()):
                self._by_anchor.setdefault(anchor, []).append(entry)
        self._probes = {anchor[:2] for anchor in self._by_anchor}

    def candidates(self, attributes: Attributes) -> Iterator[IndexedRule]:
        for name, length in self._probes:
            for text in listed(attributes.get(name, [])):
                yield from self._by_anchor.get((name, length, text if length == WHOLE else text[:length]), ())


def _anchors(name: str, value: Value) -> tuple[Anchor, ...]:
    if isinstance(value, str):
        return ((name, WHOLE, value),)
    return tuple(
        (name, WHOLE, one) if isinstance(one, str) else (name, len(head := one.glob.partition("*")[0]), head)
        for one in alternatives(value)
    )
