"""Whether conditions can hold for one caller: an index that narrows the search, and values that prove it."""

import re
from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from itertools import islice, product
from operator import itemgetter, or_

from carnet.common.conditions import Glob, Value, alternatives
from carnet.common.globs import glob_matches

ANY_OTHER = "\ue000"  # a private-use character, which stands for whatever no rule names

_STEP = re.compile(r"\*+|.", re.DOTALL)
_MOST_GLOB_CHOICES = 256
_MOST_STATES = 20_000


class Condition:
    """One attribute's alternatives, with the exact ones in a set."""

    def __init__(self, choices: Sequence[str | Glob]) -> None:
        self.exact = {one for one in choices if isinstance(one, str)}
        self.globs = [one.glob for one in choices if isinstance(one, Glob)]

    def allows(self, text: str) -> bool:
        return text in self.exact or any(glob_matches(glob, text) for glob in self.globs)


def common_values(conditions: Sequence[Condition]) -> list[str]:
    """Values that meet all of `conditions`: each exact one that does, and samples of what globs share."""
    closed = [one.exact for one in conditions if not one.globs]
    exact = min(closed, key=len) if closed else {text for one in conditions for text in one.exact}
    found = [text for text in sorted(exact) if all(one.allows(text) for one in conditions)]
    for globs in islice(product(*(one.globs for one in conditions)), _MOST_GLOB_CHOICES):
        # A sample with ANY_OTHER in it is one that no exact value in an `except` can leave out.
        sample = _shortest_match({*globs, f"**{ANY_OTHER}**"}) or _shortest_match(set(globs))
        found += [sample] if sample else []
    return found


def _shortest_match(globs: Collection[str]) -> str | None:
    """The shortest text that all of `globs` match. A state is how many steps of each glob are done."""
    patterns = [[*_STEP.findall(glob), ""] for glob in sorted(globs)]
    start = (0,) * len(patterns)
    queue, seen = deque([(start, "")]), {start}
    while queue and len(seen) < _MOST_STATES:
        state, text = queue.popleft()
        steps = [pattern[done] for pattern, done in zip(patterns, state, strict=True)]
        if not any(steps):
            return text
        stars = [at for at, step in enumerate(steps) if step.startswith("*")]
        moves = [((*state[:at], state[at] + 1, *state[at + 1 :]), text) for at in stars]
        letters = {step for at, step in enumerate(steps) if at not in stars}
        if len(letters) == 1 and (letter := letters.pop()) and not (letter == "/" and "*" in steps):
            moves.append((tuple(done + (at not in stars) for at, done in enumerate(state)), text + letter))
        for move in moves:
            if move[0] not in seen:
                seen.add(move[0])
                queue.append(move)
    return None


class OverlapIndex:
    """Finds the `where`s that may match the same caller as another. Bit n of a mask is the nth `where`."""

    def __init__(self, wheres: Sequence[Mapping[str, Value]], ignoring: Collection[str]) -> None:
        """`ignoring` names the attributes that are lists: one caller can meet any two conditions on those."""
        self._all = (1 << len(wheres)) - 1
        self._attributes: dict[str, _AttributeIndex] = defaultdict(_AttributeIndex)
        for at, where in enumerate(wheres):
            for name in where.keys() - ignoring:
                self._attributes[name].add(where[name], 1 << at)

    def overlapping(self, where: Mapping[str, Value]) -> int:
        mask = self._all
        for name, value in where.items():
            if index := self._attributes.get(name):
                mask &= ~index.having | index.overlapping(value)
        return mask


class _AttributeIndex:
    """Compares exact values whole, and globs by their text before the first star and after the last."""

    def __init__(self) -> None:
        self.having = 0
        self._exact: dict[str, int] = defaultdict(int)
        self._heads, self._tails = _Starts(), _Starts()

    def add(self, value: Value, bit: int) -> None:
        self.having |= bit
        for one in alternatives(value):
            if isinstance(one, str):
                self._exact[one] |= bit
            head, tail = _ends(one)
            self._heads.add(head, bit, is_open=isinstance(one, Glob))
            self._tails.add(tail, bit, is_open=isinstance(one, Glob))

    def overlapping(self, value: Value) -> int:
        mask = 0
        for one in alternatives(value):
            head, tail = _ends(one)
            heads, tails = self._heads.open_before(head), self._tails.open_before(tail)
            if isinstance(one, str):
                mask |= self._exact.get(one, 0) | heads & tails
            else:
                mask |= (heads | self._heads.starting_with(head)) & (tails | self._tails.starting_with(tail))
        return mask


def _ends(one: str | Glob) -> tuple[str, str]:
    """How every matching value starts, and, backwards, how it ends."""
    parts = [one] if isinstance(one, str) else one.glob.split("*")
    return parts[0], parts[-1][::-1]


class _Starts:
    """Texts, each with a bit. An open one is followed by a star."""

    def __init__(self) -> None:
        self._open: dict[str, int] = defaultdict(int)
        self._all: list[tuple[str, int]] = []
        self._starting_with: dict[str, int] = {}

    def add(self, text: str, bit: int, *, is_open: bool) -> None:
        insort(self._all, (text, bit), key=itemgetter(0))
        if is_open:
            self._open[text] |= bit

    def open_before(self, text: str) -> int:
        return reduce(or_, (self._open.get(text[:end], 0) for end in range(len(text) + 1)))

    def starting_with(self, start: str) -> int:
        if start not in self._starting_with:
            first, last = (
                bisect_left(self._all, text, key=itemgetter(0)) for text in (start, f"{start}\U0010ffff")
            )
            self._starting_with[start] = reduce(or_, (bit for _, bit in self._all[first:last]), 0)
        return self._starting_with[start]
