"""Tells from a token's claims which platform made it."""

from carnet.authn.jws import UnverifiedToken
from carnet.authn.tokens import registered_claims
from carnet.sources.base import TokenSource
from carnet.sources.facts import Recognised
from carnet.sources.registry import TOKEN_SOURCE_TYPES


def recognise(token: UnverifiedToken) -> tuple[type[TokenSource], Recognised]:
    """The first type of source that fits the token, and what it can tell. The last type fits any token.

    Raises `Refusal` if a registered claim has the wrong type.
    """
    registered = registered_claims(token)
    answers = ((kind, kind.recognise(token.claims, registered)) for kind in TOKEN_SOURCE_TYPES)
    return next((kind, found) for kind, found in answers if found is not None)
