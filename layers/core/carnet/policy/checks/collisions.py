"""Finds workloads whose names could render alike, without comparing every pair.

Names are grouped by where their `${...}` stand. Two groups can only clash on the segments that both
spell out, so one dictionary of those segments settles each pair of groups.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations_with_replacement

from carnet.common.errors import quoted
from carnet.common.problems import Problem, Problems
from carnet.common.templates import PLACEHOLDER

# Every pair of groups is compared, so their number is limited. Names of up to five segments never exceed it.
MAX_LAYOUTS = 32

Layout = frozenset[int]  # the positions of the segments that are spelt out
Name = tuple[str, list[str]]  # as written, and its segments for one source


def check_collisions(names: Iterable[Name]) -> Problems:
    by_length: dict[int, dict[Layout, list[Name]]] = defaultdict(lambda: defaultdict(list))
    order: dict[str, int] = {}
    for written, segments in names:
        order.setdefault(written, len(order))
        layout = frozenset(at for at, segment in enumerate(segments) if not PLACEHOLDER.fullmatch(segment))
        by_length[len(segments)][layout].append((written, segments))

    reported = set()
    for length, groups in by_length.items():
        if len(groups) > MAX_LAYOUTS:
            written, _ = list(groups.values())[MAX_LAYOUTS][0]
            message = f"names of {length} segments place ${{...}} in more than {MAX_LAYOUTS} different ways"
            yield Problem(("workloads", written), f"{message}, which is the limit: keep to a few layouts")
            continue
        for clash in _clashes(groups):
            earlier, later = sorted(clash, key=order.__getitem__)
            if later not in reported:
                reported.add(later)
                message = f"this name and {quoted(earlier)} could render alike, and so share a subject"
                yield Problem(("workloads", later), f"{message}: give one a fixed segment that differs")


def _clashes(groups: dict[Layout, list[Name]]) -> Iterator[tuple[str, str]]:
    for first, second in combinations_with_replacement(groups, 2):
        both = sorted(first & second)
        seen: dict[tuple[str, ...], str] = {}
        for written, segments in groups[first]:
            seen.setdefault(tuple([segments[at] for at in both]), written)
        for written, segments in groups[second]:
            other = seen.get(tuple([segments[at] for at in both]), written)
            if other != written:
                yield other, written
