"""Evaluates a role's trust policy as IAM does, and reports why it would deny a request."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from carnet.common.errors import quoted

_OPERATOR = re.compile(r"(?:(ForAllValues|ForAnyValue):)?(.*?)(IfExists)?", re.DOTALL)


def like(pattern: str, text: str) -> bool:
    """`*` and `?` are IAM's only wildcards, and both match `/`."""
    return fnmatchcase(text, pattern.replace("[", "[[]"))


def _equals_ignoring_case(one: str, other: str) -> bool:
    return one.lower() == other.lower()


_COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "StringEquals": str.__eq__,
    "StringEqualsIgnoreCase": _equals_ignoring_case,
    "StringLike": like,
    "Bool": _equals_ignoring_case,
}


@dataclass(frozen=True)
class IamRequest:
    provider_arn: str
    # Each condition key's values. An empty list means that the key is absent; a missing key is unknown.
    context: Mapping[str, list[str]]

    def values(self, key: str) -> list[str] | None:
        known = {name.lower(): values for name, values in self.context.items()}
        is_another_issuers = key.endswith((":sub", ":aud"))
        return known.get(key.lower(), [] if is_another_issuers else None)


class Obstacle(NamedTuple):
    reason: str
    certain: bool = True  # False if it depends on a value that only the real request has


def obstacles(document: Mapping[str, Any], action: str, request: IamRequest) -> list[Obstacle]:
    """Why `action` is denied, judged by the statement that matches best. Empty if it is allowed."""
    allows, possible_denials = [], []
    for statement in statements(document):
        misses = list(_misses(statement, action, request))
        if statement.get("Effect") == "Allow":
            allows.append(misses)
        elif not misses:
            return [Obstacle(f"a Deny statement covers {action}")]
        elif not any(miss.certain for miss in misses):
            possible_denials += misses
    closest = min(
        allows,
        key=lambda misses: (sum(miss.certain for miss in misses), len(misses)),
        default=[Obstacle("the trust policy has no Allow statement")],
    )
    return closest + possible_denials


def statements(document: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    found = document.get("Statement", [])
    return found if isinstance(found, list) else [found]


def conditions(statement: Mapping[str, Any]) -> Iterator[tuple[str, str, list[str]]]:
    """Each operator, key and list of values."""
    for operator, tests in statement.get("Condition", {}).items():
        for key, wanted in tests.items():
            yield operator, key, texts(wanted)


def texts(value: object) -> list[str]:
    members = value if isinstance(value, list) else [value]
    return [str(member).lower() if isinstance(member, bool) else str(member) for member in members]


def covers(statement: Mapping[str, Any], action: str) -> bool:
    listed = texts(statement.get("Action", statement.get("NotAction", [])))
    return any(like(pattern.lower(), action.lower()) for pattern in listed) == ("Action" in statement)


def principals(statement: Mapping[str, Any], kind: str) -> list[str]:
    named = statement.get("Principal", {})
    return texts(named.get(kind, []) if isinstance(named, Mapping) else named)


def _misses(statement: Mapping[str, Any], action: str, request: IamRequest) -> Iterator[Obstacle]:
    named = principals(statement, "Federated")
    if request.provider_arn not in named and "*" not in named + principals(statement, "AWS"):
        yield Obstacle(f"the principal is {quoted(statement.get('Principal'))}, not {request.provider_arn}")
    if not covers(statement, action):
        yield Obstacle(f"the actions lack {action}")
    for operator, key, wanted in conditions(statement):
        actual = request.values(key)
        holds = None if actual is None else _holds(operator, wanted, actual)
        if holds is None:
            yield Obstacle(f"the condition {operator} on {key} cannot be judged from here", certain=False)
        elif not holds:
            sent = ", ".join(map(quoted, actual or [])) or "no such key"
            yield Obstacle(f"{operator} on {key} wants {_some(wanted)}, and Carnet sends {sent}")


def _holds(operator: str, wanted: list[str], actual: list[str]) -> bool | None:
    parts = _OPERATOR.fullmatch(operator)
    quantifier, name, if_exists = parts.groups() if parts else ("", "", "")
    if name == "Null":
        return ("false" if actual else "true") in wanted
    negated, compare = "Not" in name, _COMPARISONS.get(name.replace("Not", ""))
    if compare is None or any("${" in one for one in wanted):
        return None
    if not actual and not quantifier:
        return negated or bool(if_exists)
    fits = [any(compare(one, text) for one in wanted) != negated for text in actual]
    return all(fits) if quantifier == "ForAllValues" else any(fits) or (not actual and bool(if_exists))


def _some(values: list[str], most: int = 5) -> str:
    rest = f" or {len(values) - most} more" if len(values) > most else ""
    return " or ".join(map(quoted, values[:most])) + rest
