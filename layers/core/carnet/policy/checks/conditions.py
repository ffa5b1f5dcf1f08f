"""The `where` and `except` of rules and attestors."""

from collections.abc import Mapping
from typing import NamedTuple

from carnet.common.errors import quoted
from carnet.common.problems import DataPath, Problem, warning
from carnet.common.text_checks import NOT_FILLED, Problems, stray_character
from carnet.policy.checks.sources import MAX_ISSUERS, unknown_attribute
from carnet.policy.matching import RISKY_GITHUB_EVENT, alternatives
from carnet.policy.model import (
    GitHubSource,
    GitLabSource,
    Glob,
    KubernetesSource,
    SchedulerSource,
    Source,
    Value,
    Where,
)
from carnet.sources.base import has_attribute

Sources = Mapping[str, Source]


class Owners(NamedTuple):
    """The claims that say for good whose token it is. A name can be given up, and taken by a stranger."""

    claims: tuple[str, ...]
    where_to_look: str


GITHUB = Owners(("repository_id", "repository_owner_id"), "`gh api repos/OWNER/REPO --jq .id` prints it")
GITLAB = Owners(
    ("project_id", "namespace_id", "job_project_id", "job_namespace_id"), "see the project's general settings"
)
BY_SUBJECT = Owners(("sub",), "`carnet init` reads it from a token")

_SHARED_ISSUERS = {
    "token.actions.githubusercontent.com": GITHUB,
    "gitlab.com": GITLAB,
    "accounts.google.com": BY_SUBJECT,
}
_OWNERS_BY_TYPE: dict[type, Owners] = {GitHubSource: GITHUB, GitLabSource: GITLAB}
_FREE_TEXT = ("sub", "workflow")  # a comma is at home in these


def owners_to_pin(source: Source) -> set[Owners]:
    """Empty unless strangers can get tokens from this source's issuer. The issuer counts, not the type."""
    if isinstance(source, SchedulerSource):
        return set()
    hosts = (issuer.lower().removeprefix("https://").rstrip("/") for issuer in source.issuers[:MAX_ISSUERS])
    known = {_SHARED_ISSUERS[host] for host in hosts if host in _SHARED_ISSUERS}
    return known or ({_OWNERS_BY_TYPE.get(type(source), BY_SUBJECT)} if source.shared else set())


def check_where(path: DataPath, where: Where, sources: Sources) -> Problems:
    if not where:
        fix = "name an attribute; to take every value of it, write {glob: '**'}"
        yield Problem(path, f"an empty `where` would match every caller: {fix}")
    yield from _conditions(path, where, sources)
    for name, source in sources.items():
        for owners in owners_to_pin(source):
            if not any(_pins(source, owners, *condition) for condition in where.items()):
                ids = " or ".join(owners.claims)
                message = f"strangers get tokens from the issuer of {quoted(name)}, and can take over a name"
                yield Problem(path, f"{message}: match {ids} exactly, with no glob ({owners.where_to_look})")
        if isinstance(source, GitHubSource) and RISKY_GITHUB_EVENT in alternatives(
            where.get("event_name", [])
        ):
            message = f"anyone's pull request can start a {RISKY_GITHUB_EVENT} run"
            yield warning((*path, "event_name"), f"{message}: make sure that it runs none of their code")


def check_exception(path: DataPath, exception: Where, sources: Sources) -> Problems:
    if not exception:
        yield Problem(path, "an empty `except` would leave out every caller: name an attribute, or remove it")
    yield from _conditions(path, exception, sources)


def _pins(source: Source, owners: Owners, attribute: str, value: Value) -> bool:
    pointer = source.attributes.get(attribute) if isinstance(source.attributes, dict) else None
    claim = attribute if pointer is None else pointer.removeprefix("/")
    return claim in owners.claims and not any(isinstance(one, Glob) for one in alternatives(value))


def _conditions(path: DataPath, where: Where, sources: Sources) -> Problems:
    types = {type(source) for source in sources.values()}
    for attribute, value in where.items():
        here = (*path, attribute)
        if value == []:
            yield Problem(here, "an empty list matches nothing: give a value")
        if lacking := next((name for name in sources if not has_attribute(sources[name], attribute)), None):
            yield unknown_attribute(here, lacking, sources[lacking], attribute)
        for one in alternatives(value):
            if "${" in (one.glob if isinstance(one, Glob) else one):
                yield Problem(here, NOT_FILLED)
            elif slip := _slip(types, attribute, one):
                yield warning(here, slip)


def _slip(types: set[type], attribute: str, value: str | Glob) -> str | None:
    """A value that is legal, but will not match what its writer had in mind."""
    text = value.glob if isinstance(value, Glob) else value
    if stray := stray_character(text):
        return stray
    if text.startswith("!"):
        return "! is plain text here: to leave callers out, use `except`"
    if "," in text and attribute not in _FREE_TEXT:
        return f"{quoted(text)} is one value, comma and all: put several in [ ]"
    if isinstance(value, Glob):
        return _glob_slip(types, attribute, text)
    if "*" in text:
        return f"* is plain text here: for a pattern, write {{glob: {quoted(text)}}}"
    if attribute == "ref" and GitHubSource in types and not text.startswith("refs/"):
        return f"GitHub gives a ref in full: write {quoted(f'refs/heads/{text}')}"
    if attribute == "ref" and GitLabSource in types and text.startswith(("refs/heads/", "refs/tags/")):
        return "GitLab's `ref` is the short name, such as main: match `ref_path` instead"
    if attribute == "service_account" and KubernetesSource in types and set(text) & set(":/"):
        return "this is the account's name alone: match its namespace with `namespace`"
    is_id = any(attribute in owners.claims for kind, owners in _OWNERS_BY_TYPE.items() if kind in types)
    if is_id and not text.isdecimal():
        return f"{quoted(text)} is a name, where an id belongs: give the number"
    return None


def _glob_slip(types: set[type], attribute: str, glob: str) -> str | None:
    if special := set(glob) & set("?[{^"):
        return f"in a glob only * is special, so {min(special)} matches itself: use a list"
    if glob == ".*" or glob.endswith(("-.*", "_.*", "/.*")):
        return "a glob is no regular expression, so the . matches itself: write * alone"
    if attribute == "ref" and GitHubSource in types and not "refs/".startswith(glob.partition("*")[0][:5]):
        return "GitHub gives a ref in full: start this with refs/heads/ or refs/tags/"
    return None
