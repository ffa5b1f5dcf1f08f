"""The shape of the agent's config. `config_file` holds what a shape cannot say."""

from typing import Literal

from carnet.common.names import NAME, SEGMENT
from carnet.common.schema import Strict
from carnet_agent.tokens import TokenSource

ALLOCATION = "${allocation}"
SOURCE = "${source}"


class AgentAuth(Strict, tag="agent"):
    """Attests, and serves the allocations that are placed on it."""

    attestor: str
    evidence: TokenSource
    poll_interval: str = "5s"


class Output(Strict):
    identity: str
    file: str | None = None
    env: bool = False
    aws_profile: str | None = None
    google_credentials: str | None = None
    azure: bool = False
    directory: str | None = None
    cf_instance: bool = False
    format: Literal["jwt", "credential", "auto"] | None = None
    mode: str | None = None
    optional: bool = False
    change_mode: Literal["noop", "signal", "restart"] = "noop"
    change_signal: str | None = None
    pid_file: str | None = None

    @property
    def name(self) -> str:
        """The identity's, without its workload's."""
        return self.identity.rpartition("/")[2]

    @property
    def destinations(self) -> list[str]:
        keys = ("file", "env", "azure", "aws_profile", "google_credentials", "directory")
        return [key for key in keys if getattr(self, key) not in (None, False)]

    @property
    def is_auto(self) -> bool:
        """What to ask for, and where it goes, follow from the identity's type."""
        return self.format == "auto" or (self.format is None and not self.destinations)


class Config(Strict):
    url: str = ""
    ca_file: str | None = None
    auth: TokenSource | AgentAuth | None = None
    outputs: list[Output] = []
    state_dir: str = ""
    mode: str = "0600"
    aws_config_file: str | None = None
    ready_file: str | None = None
    kill_timeout: str = "10s"
    version: Literal[1] = 1


def is_identity(text: str) -> bool:
    *workload, name = text.split("/")
    return NAME.allows(name) and all(map(SEGMENT.allows, workload))
