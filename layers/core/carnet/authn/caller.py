"""An authenticated caller. In a function, only `tokens.verify` and `agents.rules.caller_for` make one."""

from carnet.common.conditions import Attributes
from carnet.common.schema import Frozen, Lenient


class Via(Lenient):
    """How a caller was authenticated. It goes into each JWT, so that a later block or ban can apply to it."""

    kid: str | None = None  # of the source's key that verified the token
    token: str | None = None  # SHA-256 of the token's signed part, in hex
    agent: str | None = None  # the agent's handle


class Caller(Frozen):
    """One allocation of one source, and what that source says about it."""

    source: str
    allocation: str
    attributes: Attributes
    via: Via

    @property
    def values(self) -> Attributes:
        """What `${...}` may name."""
        return {**self.attributes, "source": self.source, "allocation": self.allocation}
