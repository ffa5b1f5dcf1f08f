"""The two ways to request credentials from the broker: with a platform's token, or as an attested agent."""

import base64
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from carnet.api import routes
from carnet.api.schemas.public import AllocationView, BatchItem, BatchRequest, Signed
from carnet.common.errors import Failure
from carnet_agent import batch
from carnet_agent.client import Broker
from carnet_agent.config import AgentAuth
from carnet_agent.digest import digest
from carnet_agent.token_sources import GITHUB_URL_VARIABLE, GitHubToken, TokenReader, peek

_PER_TOKEN_CLAIMS = {"exp", "iat", "nbf", "jti"}


class _BaseRequester:
    def __init__(self, broker: Broker, token_reader: TokenReader) -> None:
        self._broker = broker
        self.token_reader = token_reader
        # A hash of the broker and the caller, or None while the caller is unknown.
        # It is saved with the credentials, so that no other workload starts with them.
        self.owner: str | None = None

    @property
    def broker_time(self) -> float | None:
        return self._broker.date

    def fetch_roots(self) -> bytes:
        return self._broker.document(routes.GET_ROOTS)


class TokenRequester(_BaseRequester):
    def __init__(self, broker: Broker, token_reader: TokenReader) -> None:
        super().__init__(broker, token_reader)
        self.owner = self._owner_of(peek(token_reader))

    def request(self, items: Sequence[BatchItem]) -> list[Signed | Failure]:
        token = self.token_reader.read()
        self.owner = self._owner_of(token)
        return batch.request_with_token(self._broker, token, items)

    def _owner_of(self, token: str | None) -> str | None:
        if isinstance(self.token_reader, GitHubToken):
            return digest([self._broker.url, os.environ.get(GITHUB_URL_VARIABLE)])  # the URL names the job
        if token is None:
            return None
        with suppress(ValueError, IndexError, RecursionError):
            payload = base64.urlsafe_b64decode(f"{token.split('.')[1]}==")
            unverified = msgspec.json.decode(payload, type=dict[str, Any])
            stable = {name: value for name, value in unverified.items() if name not in _PER_TOKEN_CLAIMS}
            return digest([self._broker.url, stable])
        return digest(token)


class AttestedRequester(_BaseRequester):
    def __init__(self, broker: Broker, auth: AgentAuth, key_file: Path) -> None:
        from carnet_agent.attested import AttestedAgent, FileStore  # most agents never load cryptography

        super().__init__(broker, auth.evidence)
        self.owner = digest([broker.url, auth.attestor])
        self._agent = AttestedAgent(broker, auth.attestor, auth.evidence.read, FileStore(key_file))

    def request(self, items: Sequence[BatchItem]) -> list[Signed | Failure]:
        return batch.results_in_order(self._agent.call(routes.ISSUE_BATCH, BatchRequest(list(items))), items)

    def running_allocations(self) -> list[AllocationView]:
        return [view for view in self._agent.allocations() if view.status == "running"]
