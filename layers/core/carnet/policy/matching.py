"""The one matcher, for requests, attestors, `policy test` and `explain`."""

from carnet.common.globs import glob_matches
from carnet.common.schema import Lenient
from carnet.policy.model import Attributes, GitHubSource, Glob, Rule, Source, Value, Where, listed

# Runs with the base repository's claims, on behalf of a stranger's pull request.
RISKY_GITHUB_EVENT = "pull_request_target"


class Mismatch(Lenient):
    attribute: str
    expected: Value
    actual: str | list[str] | None
    excepted: bool = False  # it matched, but in an `except`


def alternatives(value: Value) -> list[str | Glob]:
    return value if isinstance(value, list) else [value]


def value_matches(expected: Value, actual: str | list[str] | None) -> bool:
    return actual is not None and any(
        text == wanted if isinstance(wanted, str) else glob_matches(wanted.glob, text)
        for wanted in alternatives(expected)
        for text in listed(actual)
    )


def where_mismatches(source: Source, where: Where, attributes: Attributes) -> list[Mismatch]:
    found = [
        Mismatch(name, expected, attributes.get(name))
        for name, expected in where.items()
        if not value_matches(expected, attributes.get(name))
    ]
    if isinstance(source, GitHubSource) and RISKY_GITHUB_EVENT in listed(attributes.get("event_name", [])):
        events = where.get("event_name", [])
        if RISKY_GITHUB_EVENT not in alternatives(events) and all(m.attribute != "event_name" for m in found):
            found.append(Mismatch("event_name", events, RISKY_GITHUB_EVENT))
    return found


def rule_mismatches(source: Source, rule: Rule, attributes: Attributes) -> list[Mismatch]:
    """Why `rule` does not match a caller of `source`. Empty when it does."""
    found = where_mismatches(source, rule.where, attributes)
    for exception in rule.exceptions:
        if all(value_matches(value, attributes.get(name)) for name, value in exception.items()):
            found += [
                Mismatch(name, value, attributes[name], excepted=True) for name, value in exception.items()
            ]
    return found
