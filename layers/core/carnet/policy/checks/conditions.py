"""Checks on the `where` and `except` of rules and attestors."""

from collections.abc import Collection, Mapping

from carnet.common.conditions import Glob, Value, Where, alternatives
from carnet.common.errors import quoted
from carnet.common.problems import DataPath, Problem, Problems, warning
from carnet.common.text_checks import NOT_FILLED, stray_character
from carnet.policy.checks.sources import MAX_ISSUERS
from carnet.sources.base import Source, TokenSource
from carnet.sources.facts import OwnerIds
from carnet.sources.problems import unknown_attribute
from carnet.sources.registry import TOKEN_SOURCE_TYPES

Sources = Mapping[str, Source]

_MAY_HOLD_COMMAS = ("sub", "workflow")


def _host(issuer: str) -> str:
    return issuer.lower().removeprefix("https://").rstrip("/")


_OWNER_IDS_BY_HOST = {
    _host(hosted.url): kind.facts.owner_ids
    for kind in TOKEN_SOURCE_TYPES
    for hosted in kind.facts.hosted_issuers
}


def check_where(path: DataPath, where: Where, sources: Sources) -> Problems:
    if not where:
        fix = "name an attribute; to take every value of it, write {glob: '**'}"
        yield Problem(path, f"an empty `where` would match every caller: {fix}")
    yield from _check_values(path, where, sources)
    for name, source in sources.items():
        if isinstance(source, TokenSource):
            yield from _check_owner_is_pinned(path, where, name, source)
        for guard in source.guards:
            if guard.is_named_by(where):
                yield warning((*path, guard.attribute), guard.warning)


def check_exception(path: DataPath, exception: Where, sources: Sources) -> Problems:
    if not exception:
        yield Problem(path, "an empty `except` would leave out every caller: name an attribute, or remove it")
    yield from _check_values(path, exception, sources)


def _check_owner_is_pinned(path: DataPath, where: Where, name: str, source: TokenSource) -> Problems:
    for owner_ids in _required_owner_ids(source):
        if not any(_pins(source, owner_ids, *condition) for condition in where.items()):
            ids = " or ".join(owner_ids.attributes)
            message = f"strangers get tokens from the issuer of {quoted(name)}, and can take over a name"
            yield Problem(path, f"{message}: match {ids} exactly, with no glob ({owner_ids.how_to_find})")


def _required_owner_ids(source: TokenSource) -> set[OwnerIds]:
    """Empty unless strangers can get tokens from this source's issuer. The issuer decides, not the type."""
    hosts = map(_host, source.issuers[:MAX_ISSUERS])
    known = {_OWNER_IDS_BY_HOST[host] for host in hosts if host in _OWNER_IDS_BY_HOST}
    return known or ({source.facts.owner_ids} if source.shared else set())


def _pins(source: TokenSource, owner_ids: OwnerIds, attribute: str, value: Value) -> bool:
    """Whether this condition matches an owner id exactly.

    For an attribute that the policy declares, the claim that it points to is checked, and its name is not.
    """
    pointer = source.attributes.get(attribute)
    claim = attribute if pointer is None else pointer.removeprefix("/")
    return claim in owner_ids.attributes and not any(isinstance(one, Glob) for one in alternatives(value))


def _check_values(path: DataPath, where: Where, sources: Sources) -> Problems:
    types = dict.fromkeys(type(source) for source in sources.values())
    for attribute, value in where.items():
        here = (*path, attribute)
        if value == []:
            yield Problem(here, "an empty list matches nothing: give a value")
        if lacking := next((name for name in sources if not sources[name].has_attribute(attribute)), None):
            yield unknown_attribute(here, lacking, sources[lacking], attribute)
        for one in alternatives(value):
            if "${" in (one.glob if isinstance(one, Glob) else one):
                yield Problem(here, NOT_FILLED)
            elif message := _syntax_mistake(attribute, one) or _platform_mistake(types, attribute, one):
                yield warning(here, message)


def _syntax_mistake(attribute: str, value: str | Glob) -> str | None:
    """A warning for a value that is legal, but was written as if in another language's syntax."""
    text = value.glob if isinstance(value, Glob) else value
    if stray := stray_character(text):
        return stray
    if text.startswith("!"):
        return "! is plain text here: to leave callers out, use `except`"
    if "," in text and attribute not in _MAY_HOLD_COMMAS:
        return f"{quoted(text)} is one value, including the comma: put several in [ ]"
    if not isinstance(value, Glob):
        return f"* is plain text here: for a pattern, write {{glob: {quoted(text)}}}" if "*" in text else None
    if special := set(text) & set("?[{^"):
        return f"in a glob only * is special, so {min(special)} matches itself: use a list"
    if text == ".*" or text.endswith(("-.*", "_.*", "/.*")):
        return "a glob is no regular expression, so the . matches itself: write * alone"
    return None


def _platform_mistake(types: Collection[type[Source]], attribute: str, value: str | Glob) -> str | None:
    return next(filter(None, (kind.check_rule_value(attribute, value) for kind in types)), None)
