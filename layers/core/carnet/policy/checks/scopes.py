"""A rule on a name that any team can choose, such as a job's, must also say whose name it is."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from carnet.common.conditions import Glob, Value, Where, alternatives
from carnet.common.problems import DataPath, Problem, Problems
from carnet.common.templates import placeholders
from carnet.policy.model import JwtAttestor, Policy
from carnet.sources.base import TokenSource
from carnet.sources.facts import Scope
from carnet.sources.hosted import hosted_issuers


class _Condition(NamedTuple):
    path: DataPath
    source: str
    where: Where
    also_reads: list[str]  # in its `except`, and in its workload's name


def check_scopes(policy: Policy) -> Problems:
    by_source: dict[str, list[_Condition]] = defaultdict(list)
    for condition in _conditions(policy):
        by_source[condition.source].append(condition)
    for name, conditions in by_source.items():
        source = policy.sources.get(name)
        # On a shared issuer, the check of owners asks for more than this.
        if not isinstance(source, TokenSource) or source.is_shared or hosted_issuers(source):
            continue
        if (scope := source.scope) and (scope.always_several or _names_several(scope, conditions)):
            for condition in conditions:
                yield from _check_condition(condition, source, scope)


def _conditions(policy: Policy) -> Iterator[_Condition]:
    for name, workload in policy.workloads.items():
        for at, rule in enumerate(workload.match):
            also_reads = [*placeholders(name), *(key for exception in rule.exceptions for key in exception)]
            for source in rule.sources:
                yield _Condition(("workloads", name, "match", at, "where"), source, rule.where, also_reads)
    for name, attestor in policy.attestors.items():
        if isinstance(attestor, JwtAttestor):
            yield _Condition(("attestors", name, "where"), attestor.source, attestor.where, [])


def _names_several(scope: Scope, conditions: list[_Condition]) -> bool:
    values = [one for each in conditions for one in alternatives(each.where.get(scope.named_by[0], []))]
    return any(isinstance(one, Glob) or one != values[0] for one in values)


def _check_condition(condition: _Condition, source: TokenSource, scope: Scope) -> Problems:
    where = condition.where
    says_whose = {*scope.named_by, "sub", *source.facts.run_ids, *source.attributes}
    if says_whose.isdisjoint([*where, *condition.also_reads]):
        local = next((name for name in scope.local_names if name in where and not _is_any(where[name])), None)
        if local:
            message = f"a caller in any {scope.what} can have this {local}"
            fix = f"match {scope.named_by[0]} too; to let in every {scope.what}, write {{glob: '**'}}"
            yield Problem(condition.path, f"{message}: {fix}")


def _is_any(value: Value) -> bool:
    return any(isinstance(one, Glob) and not one.glob.strip("*") for one in alternatives(value))
