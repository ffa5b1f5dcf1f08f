"""Who can get what: the questions behind `policy who` and `policy diff`."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from carnet.common.conditions import Where, listed, value_matches
from carnet.common.schema import Lenient
from carnet.common.templates import PLACEHOLDER
from carnet.identities.base import BaseIdentity
from carnet.policy.checks.policy_tests import show_value
from carnet.policy.index import IndexedRule, PolicyIndex
from carnet.policy.matching import surely_excepted

Values = dict[str, str]


class Access(Lenient, rename={"except_": "except"}):
    """One rule that gives one identity to callers of one source."""

    workload: str
    identity: str
    type: str
    target: str
    source: str
    where: Where
    except_: list[Where]
    line: int | None
    when: Values = {}  # what `${...}` must be, for a templated name to be the one asked about
    may_lack: list[str] = []
    ambiguous_with: str | None = None  # in a loss: the workload that now has the same short name

    @property
    def who(self) -> str:
        exceptions = "".join(f" except {_conditions(exception)}" for exception in self.except_)
        may_lack = f" may_lack {','.join(self.may_lack)}" if self.may_lack else ""
        when = f" when {_conditions(dict(self.when))}" if self.when else ""
        return f"{self.source}: {_conditions(self.where)}{exceptions}{may_lack}{when}"

    @property
    def full_name(self) -> str:
        return f"{self.workload}/{self.identity}"


def accesses(index: PolicyIndex, workload: str) -> Iterator[Access]:
    declared = index.policy.workloads[workload]
    for name in declared.identities:
        for position, rule in enumerate(declared.match):
            entry = IndexedRule(workload, position, rule)
            yield from (access_by(index, entry, source, name) for source in rule.sources)


def access_by(index: PolicyIndex, entry: IndexedRule, source: str, name: str) -> Access:
    identity, rule = index.policy.workloads[entry.workload].identities[name], entry.rule
    what = entry.workload, name, identity.type, identity.target
    return Access(
        *what, source, rule.where, rule.exceptions, index.line(entry), may_lack=listed(rule.may_lack)
    )


def who_can(index: PolicyIndex, *, role: str | None, identity: str | None) -> Iterator[Access]:
    """The rules that lead to `role` and `identity`, counting those that get there through `${...}`."""
    for workload in index.policy.workloads:
        for access in accesses(index, workload):
            declared = index.policy.workloads[workload].identities[access.identity]
            by_role = {} if role is None else _reaches_role(declared, access.source, role)
            by_name = {} if identity is None else _reaches_identity(access, identity)
            if by_role is None or by_name is None or by_role | by_name != by_name | by_role:
                continue
            if _admits(access, when := by_role | by_name):
                yield replace(access, when=when)


def _reaches_role(identity: BaseIdentity, source: str, role: str) -> Values | None:
    for target in identity.targets:
        name = target.name_to_compare(role)
        if target.ignores_case and name.lower() == role.lower():
            return {}
        if (values := _solve(name, role, source, target.separator)) is not None:
            return values
    return None


def _reaches_identity(access: Access, identity: str) -> Values | None:
    return _solve(access.full_name if "/" in identity else access.identity, identity, access.source, "/")


def _solve(template: str, text: str, source: str, separator: str) -> Values | None:
    """The values for which `template` renders as `text`, if there are any."""
    if template == text:
        return {}
    parts = PLACEHOLDER.split(template.replace("${source}", source))
    groups: dict[str, str] = {}
    pattern = re.escape(parts[0])
    for name, after in zip(parts[1::2], parts[2::2], strict=True):
        repeated = name in groups
        group = groups.setdefault(name, f"g{len(groups)}")
        pattern += (f"(?P={group})" if repeated else f"(?P<{group}>[^{separator}]+?)") + re.escape(after)
    found = re.fullmatch(pattern, text) if text.startswith(parts[0]) else None
    return {name: found[group] for name, group in groups.items()} if found else None


def _admits(access: Access, values: Values) -> bool:
    """Whether some caller with these values passes the rule."""
    matched = all(value_matches(access.where[name], values[name]) for name in values if name in access.where)
    return matched and not surely_excepted(access.except_, values)


def _conditions(where: Where) -> str:
    return " ".join(f"{name}={show_value(value)}" for name, value in where.items())
