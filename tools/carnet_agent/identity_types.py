"""Asks an identity's type which kind of output it needs."""

from carnet.api.schemas.public import Signed
from carnet.identities.facts import OutputKind
from carnet.identities.registry import IDENTITY_TYPES
from carnet_agent.batch import wrong_type


def output_kind(signed: Signed) -> OutputKind:
    """How a workload's libraries expect this credential. A type from a later release is a plain token."""
    identity_type = IDENTITY_TYPES.get(signed.type)
    return identity_type.facts.output_kind if identity_type else OutputKind.TOKEN


def require_kind(signed: Signed, kind: OutputKind) -> None:
    """Raises `Refusal`, naming the types that would fit, unless the credential is of this kind."""
    if output_kind(signed) is not kind:
        names = [name for name, each in IDENTITY_TYPES.items() if each.facts.output_kind is kind]
        raise wrong_type(signed, " or ".join(names))
