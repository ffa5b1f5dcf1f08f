"""Who is an operator. IAM must allow the call, and the stack's AdminPrincipals must also list the caller."""

import re
from collections.abc import Iterable

from carnet.common.errors import Code, Refusal

_SESSION = re.compile(r"arn:([\w-]+):sts::(\d{12}):assumed-role/([^/]+)/.+")
_ROLE = re.compile(r"arn:([\w-]+):iam::(\d{12}):role/(?:.*/)?([^/]+)")


def require_operator(caller: str | None, principals: Iterable[str]) -> str:
    if caller and any(_is_principal(caller, principal.strip()) for principal in principals):
        return caller
    raise Refusal(
        Code.NOT_OPERATOR, f"{caller or 'an unsigned call'} is not among the stack's AdminPrincipals"
    )


def _is_principal(caller: str, principal: str) -> bool:
    """A listed role includes its sessions. A session's ARN does not have the role's path."""
    session, role = _SESSION.fullmatch(caller), _ROLE.fullmatch(principal)
    return session.groups() == role.groups() if session and role else caller == principal
