"""The two ways to ask the broker: with a platform's token, or as an attested agent."""

import base64
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from carnet.api import routes
from carnet.api.schemas.public import AllocationView, BatchItem, BatchRequest
from carnet.common.errors import Failure
from carnet_agent import batch
from carnet_agent.client import Broker
from carnet_agent.config import AgentAuth
from carnet_agent.state import State, digest
from carnet_agent.tokens import GITHUB_URL, GitHubToken, TokenSource

_CHANGE_WITH_EACH_TOKEN = {"exp", "iat", "nbf", "jti"}


class TokenCaller:
    def __init__(self, broker: Broker, source: TokenSource) -> None:
        self.broker, self.source = broker, source
        self.owner = self._owner_of(peek(source))

    def ask(self, items: Sequence[BatchItem]) -> list[batch.Result]:
        token = self.source.read()
        self.owner = self._owner_of(token)
        return batch.ask_with_token(self.broker, token, items)

    def _owner_of(self, token: str | None) -> str | None:
        """Whom credentials are for, so that no other workload starts with saved ones. None if unknown."""
        if isinstance(self.source, GitHubToken):
            return digest([self.broker.url, os.environ.get(GITHUB_URL)])  # the URL names the job
        if token is None:
            return None
        with suppress(ValueError, IndexError, RecursionError):
            unverified = msgspec.json.decode(
                base64.urlsafe_b64decode(f"{token.split('.')[1]}=="), type=dict[str, Any]
            )
            return digest(
                [self.broker.url, {k: v for k, v in unverified.items() if k not in _CHANGE_WITH_EACH_TOKEN}]
            )
        return digest(token)


class AgentCaller:
    def __init__(self, broker: Broker, auth: AgentAuth, state: State) -> None:
        from carnet_agent.attested import AttestedAgent, FileStore  # most agents never load cryptography

        self.broker, self.source = broker, auth.evidence
        self.owner: str | None = digest([broker.url, auth.attestor])
        self._agent = AttestedAgent(broker, auth.attestor, auth.evidence.read, FileStore(state.agent_file))

    def ask(self, items: Sequence[BatchItem]) -> list[batch.Result]:
        return batch.results(self._agent.call(routes.ISSUE_BATCH, BatchRequest(list(items))), items)

    def running(self) -> list[AllocationView]:
        return [view for view in self._agent.allocations() if view.status == "running"]


def peek(source: TokenSource) -> str | None:
    """The token, if it can be had without a request."""
    with suppress(Failure):
        return None if isinstance(source, GitHubToken) else source.read()
    return None
