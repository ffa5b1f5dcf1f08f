"""Where strangers get tokens from the same issuer, each rule must pin an id of the token's owner."""

from carnet.common.conditions import Glob, Where, alternatives, listed
from carnet.common.errors import quoted
from carnet.common.problems import DataPath, Problem, Problems
from carnet.sources.base import TokenSource
from carnet.sources.facts import OwnerIds
from carnet.sources.hosted import guarding_types, hosted_issuers
from carnet.sources.problems import unknown_attribute

_NAME_THE_IDS = "declare it in the source's `attributes`, and list that attribute in its `owner`"


def check_owner_setting(path: DataPath, name: str, source: TokenSource) -> Problems:
    owner = listed(source.owner)
    if owner and source.shared is False:
        yield Problem(path, "`owner` is for a shared issuer: remove it, or remove `shared: false`")
    for attribute in owner:
        if not source.has_attribute(attribute):
            yield unknown_attribute(path, name, source, attribute)
            continue
        for hosted in hosted_issuers(source):
            if source.claim_of(attribute) not in hosted.owner_ids.attributes:
                ids = " or ".join(hosted.owner_ids.attributes)
                message = f"at {hosted.url}, a stranger's token can have the same {quoted(attribute)}"
                yield Problem(path, f"{message}: name an attribute for the claim {ids}")


def check_owner_is_pinned(path: DataPath, where: Where, name: str, source: TokenSource) -> Problems:
    if guarding_types(source):
        return  # The source itself is refused, for its type.
    exact = [
        key for key, value in where.items() if not any(isinstance(one, Glob) for one in alternatives(value))
    ]
    owner = listed(source.owner)
    # A claim that the source's type does not know counts only if the policy lists it in `owner`.
    pinned = {
        source.claim_of(key) for key in exact if key in owner or source.is_built_in(source.claim_of(key))
    }
    hosted = hosted_issuers(source)
    for one in hosted:
        if pinned.isdisjoint(one.owner_ids.attributes):
            needs_owner = not any(map(source.is_built_in, one.owner_ids.attributes))
            yield _not_pinned(path, name, one.owner_ids, f"; {_NAME_THE_IDS}" if needs_owner else "")
    if not hosted and source.is_shared:
        own = source.facts.owner_ids
        if pinned.isdisjoint(own.attributes) and set(exact).isdisjoint(owner):
            private = "if only your organisation gets tokens from it, set `shared: false` on the source"
            other_ways = "" if owner else f"; or, for another id of the owner, {_NAME_THE_IDS}; or, {private}"
            yield _not_pinned(path, name, OwnerIds((*owner, *own.attributes), own.how_to_find), other_ways)


def _not_pinned(path: DataPath, source: str, ids: OwnerIds, more: str) -> Problem:
    message = f"strangers get tokens from the issuer of {quoted(source)}, and can take over a name"
    fix = f"match {' or '.join(ids.attributes)} exactly, with no glob ({ids.how_to_find})"
    return Problem(path, f"{message}: {fix}{more}")
