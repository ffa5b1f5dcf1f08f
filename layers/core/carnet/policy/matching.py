"""The one matcher, for requests, attestors, `policy test` and `explain`."""

from carnet.common.conditions import Attributes, Mismatch, Where, listed, value_matches
from carnet.policy.model import Rule
from carnet.sources.base import Source


def where_mismatches(source: Source, where: Where, attributes: Attributes) -> list[Mismatch]:
    """Why a caller of `source` does not meet `where` or the source's guards. Empty when it does."""
    found = [
        Mismatch(name, expected, attributes.get(name))
        for name, expected in where.items()
        if not value_matches(expected, attributes.get(name))
    ]
    for guard in source.guards:
        refused = guard.value in listed(attributes.get(guard.attribute, [])) and not guard.is_named_by(where)
        if refused and all(mismatch.attribute != guard.attribute for mismatch in found):
            found.append(Mismatch(guard.attribute, where.get(guard.attribute, []), guard.value))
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
