"""A templated role, service account or DNS name must tell apart the callers that its workload's name does."""

from collections.abc import Sequence

from carnet.common.conditions import value_matches
from carnet.common.errors import quoted
from carnet.identities.facts import ExclusiveName
from carnet.policy.checks.callers import Callers
from carnet.policy.checks.overlaps import END, Keyed, candidates

IF_MEANT = "or, if they are meant to share it, set `shared: true` on the identity"


def mixes_callers(
    target: ExclusiveName, used: Sequence[str], in_name: Sequence[str], groups: Sequence[Callers]
) -> str | None:
    """The problem, if callers with different workload names could get the same `target`.

    `used` are the values in the target, and `in_name` those in the workload's name. Another check makes
    sure that different values render differently.
    """
    if (left_out := [name for name in in_name if name not in used]) and (
        name := _undecided(left_out, used, groups)
    ):
        message = f"callers that differ in ${{{name}}} are different workloads, but could get the same"
        fix = f"put ${{{name}}} in {quoted(target.template)}, pin it to one value in every rule"
        return f"{message} {target.kind.what}: {fix}, {IF_MEANT}"
    if target.kind.ignores_case:
        for name in used:
            if name in in_name and (twins := _differing_in_case(name, groups)):
                first, second = map(quoted, twins)
                message = f"${{{name}}} can be {first} or {second}, and both give one {target.kind.what}"
                return f"{message}, as its name ignores case: admit only one of them, {IF_MEANT}"
    return None


def _undecided(left_out: list[str], used: Sequence[str], groups: Sequence[Callers]) -> str | None:
    """One of `left_out` in which two callers could differ, although they agree in all of `used`."""
    keyed, pins = [], []
    for at, callers in enumerate(groups):
        pinned = {name: callers.pinned(name) for name in left_out}
        by_run = not callers.source.run_attributes.isdisjoint(used)
        open_ = [name for name in left_out if pinned[name] is None]
        for name in open_:
            if not by_run or name in callers.source.task_attributes:
                return name
        if len(groups) == 1:
            return None
        keys = [f"{value.lower()}{END}" if (value := callers.pinned(name)) else "" for name in used]
        of_task = [pinned[name] for name in left_out if name in callers.source.task_attributes]
        owner = (callers.source_name, *of_task) if by_run else frozenset(pinned.items())
        keyed.append(Keyed(keys, owner, at))
        pins.append(pinned)
    for one, other in candidates(keyed, keyed):
        if all(groups[one].may_share(groups[other], name) for name in used):
            for name in left_out:
                if pins[one][name] is None or pins[one][name] != pins[other][name]:
                    return name
    return None


def _differing_in_case(name: str, groups: Sequence[Callers]) -> tuple[str, str] | None:
    """A request may bring a capital letter only in a value that a rule spells out, so those are enough."""
    spelt: dict[str, str] = {}
    for callers in groups:
        for value in callers.choices(name):
            if isinstance(value, str) and value != (lower := value.lower()):
                if spelt.setdefault(lower, value) != value:
                    return value, spelt[lower]
                if any(value_matches(list(other.choices(name)), lower) for other in groups):
                    return value, lower
    return None
