"""The facts that each type of token source states about its platform."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from carnet.common.conditions import Glob, Where, alternatives
from carnet.common.errors import quoted
from carnet.common.schema import Frozen


class Guard(NamedTuple):
    """A dangerous value of an attribute. A caller that has it matches only a rule that names it exactly."""

    attribute: str
    value: str
    callers: str  # how a message describes such a caller, as in "a pull_request_target run"
    warning: str  # for a rule that does name it

    def is_named_by(self, where: Where) -> bool:
        return self.value in alternatives(where.get(self.attribute, []))


class OwnerIds(NamedTuple):
    """The attributes that say permanently whose token it is.

    Where strangers use the same issuer, each rule must match one of these exactly. A name is not enough,
    because its owner can give it up and a stranger can then take it.
    """

    attributes: tuple[str, ...]
    how_to_find: str

    def warn_if_not_numeric(self, attribute: str, value: str | Glob) -> str | None:
        """For a platform whose owner ids are numbers: a warning if a rule gives a name as an owner id."""
        if attribute in self.attributes and isinstance(value, str) and not value.isdecimal():
            return f"{quoted(value)} is a name, where an id belongs: give the number"
        return None


OWNER_IS_SUBJECT = OwnerIds(("sub",), "`carnet init` reads it from a token")


class HostedIssuer(NamedTuple):
    """An issuer that anyone can get tokens from. A source with it needs owner ids, whatever its type."""

    url: str
    misspellings: tuple[str, ...]  # wrong URLs that people often write for it
    default_audience_prefixes: tuple[str, ...]  # `carnet init` avoids an audience that starts with one


class Starter(NamedTuple):
    """How `carnet init` writes a first rule from a sample token."""

    # The attributes to match. From each group, it takes the first that the token has.
    match: Sequence[tuple[str, ...]]
    name_from: tuple[str, ...]  # the attributes that make the workload's name


class SourceFacts(Frozen, kw_only=True):
    """No field has a default, so a new type has to state each one, even if it is empty."""

    # The built-in attributes, each with the JSON pointer to its claim. Every type also has `sub`.
    attributes: Mapping[str, str]
    # The attributes that make an allocation's id. The first group that the token has in full is used.
    allocation_from: Sequence[tuple[str, ...]]
    # The attributes whose value belongs to one run, and is never used again.
    run_ids: tuple[str, ...]
    # The attributes that are the same in every token of one allocation. Its tasks may differ in the rest.
    stable_attributes: tuple[str, ...]
    owner_ids: OwnerIds
    hosted_issuers: Sequence[HostedIssuer]
    guards: Sequence[Guard]
    # Audiences that the platform puts in tokens for some other service, each with that service's name.
    default_audiences: Mapping[str, str]
    # For some attributes, a character that is in every value, such as the `/` in a repository's name.
    # Using one in a template that forbids the character gives a warning.
    always_contains: Mapping[str, str]
    # How a workload asks the platform for a token with the audience `{}`, for `carnet explain`.
    how_to_set_audience: str
    starter: Starter


class Recognised(NamedTuple):
    """What a type can tell from a token of its platform, for `carnet init` and `carnet explain`."""

    # Settings that a source needs in order to accept this token.
    settings: Mapping[str, object] = {}
    # Why no policy could accept it, each with the fix. List them all, so that one does not hide the next.
    problems: Sequence[str] = ()
