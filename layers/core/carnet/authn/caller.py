"""Who is asking. In a function, only `tokens.verify` and `agents.caller_for` make a `Caller`."""

from dataclasses import dataclass

from carnet.common.conditions import Attributes
from carnet.common.schema import Lenient


class Via(Lenient):
    """How a caller proved itself: enough for a block or a ban to find it later."""

    kid: str | None = None  # of the source's key that verified the token
    token: str | None = None  # SHA-256 of the token's signed part, in hex
    agent: str | None = None  # the agent's handle


@dataclass(frozen=True, slots=True)
class Caller:
    source: str
    allocation: str
    attributes: Attributes
    via: Via

    @property
    def values(self) -> Attributes:
        """What `${...}` may name."""
        return {**self.attributes, "source": self.source, "allocation": self.allocation}
