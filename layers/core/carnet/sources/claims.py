"""The claims of a platform's token, and how one is read as an attribute."""

from collections.abc import Mapping
from functools import lru_cache

from carnet.common.conditions import PartlyReadList
from carnet.common.schema import Lenient

Claims = Mapping[str, object]


class RegisteredClaims(Lenient):
    """The claims of RFC 7519 that Carnet checks."""

    iss: str | None = None
    sub: str | None = None
    aud: str | list[str] = []
    exp: float | None = None
    nbf: float | None = None
    iat: float | None = None


def pointer_to(claim: str) -> str:
    """The JSON pointer (RFC 6901) to a top-level claim."""
    return "/" + claim.replace("~", "~0").replace("/", "~1")


def top_level(claims: str) -> dict[str, str]:
    """Pointers for attributes that have the same name as their claim. `claims` is split at white space."""
    return {claim: pointer_to(claim) for claim in claims.split()}


def follow_pointer(value: object, pointer: str) -> object:
    """What `pointer` points to in `value`, or None if nothing is there."""
    for step in _steps(pointer):
        if isinstance(value, list):
            value = {str(index): member for index, member in enumerate(value)}
        value = value.get(step) if isinstance(value, Mapping) else None
    return value


def as_attribute(value: object) -> str | list[str] | None:
    """A claim's value as text. Null and objects give None, and are left out of a list."""
    if isinstance(value, list):
        texts = [text for member in value if (text := _as_text(member)) is not None]
        return PartlyReadList(texts) if any(isinstance(member, list | dict) for member in value) else texts
    return _as_text(value)


@lru_cache(maxsize=1024)
def _steps(pointer: str) -> tuple[str, ...]:
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])


def _as_text(value: object) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, str | int | float) else None
