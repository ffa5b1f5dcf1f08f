"""Connects the agent's parts: the cache, its outputs, its saved state, renewal and the allocation watcher."""

from collections.abc import Iterator

from carnet.common.durations import parse_duration
from carnet.common.errors import Failure, Refusal, Unavailable
from carnet_agent.allocations import AllocationWatcher
from carnet_agent.cache import CachedWorkload, CredentialCache, WorkloadSnapshot
from carnet_agent.client import Broker
from carnet_agent.config import AgentAuth, AgentConfig
from carnet_agent.files import absolute
from carnet_agent.outputs.base import OutputChange, WrittenFiles
from carnet_agent.outputs.subscriber import Outputs
from carnet_agent.renewal import Renewer
from carnet_agent.requesters import AttestedRequester, TokenRequester
from carnet_agent.state import StateDirectory, StateStore
from carnet_agent.timer import Clock, RetryTimer
from carnet_agent.token_sources import NoTokenYet, peek

TICK_SECONDS = 1.0  # how soon a jump of the clock, or a new platform token, is noticed


class CredentialAgent:
    """The agent without its threads and signals. Call `restore` once, then `step` repeatedly."""

    def __init__(self, config: AgentConfig, clock: Clock) -> None:
        """Raises `Refusal` if the URL, the CA file or the state directory cannot be used."""
        auth = config.auth
        assert auth is not None  # noqa: S101  # `read_config` refuses a config without it
        broker = Broker(config.url, ca_file=config.ca_file)
        self._state = StateDirectory(absolute(config.state_dir))
        self._outputs = Outputs(config)
        store = StateStore(self._state, self._outputs.written_files, lambda: self._requester.owner)
        self._cache = CredentialCache(clock, store, [self._outputs])
        self._requester: TokenRequester | AttestedRequester
        self._watcher: AllocationWatcher | None = None
        if isinstance(auth, AgentAuth):
            self._requester = AttestedRequester(broker, auth, self._state.key_file)
            self._watcher = AllocationWatcher(
                self._cache,
                self._requester.running_allocations,
                self._outputs,
                parse_duration(auth.poll_interval),
                clock,
            )
        else:
            self._requester = TokenRequester(broker, auth)
            self._cache.add(CachedWorkload(self._outputs.specs))
        self._renewer = Renewer(self._cache, self._requester, clock)
        self._last_token = peek(self._requester.token_reader)

    def restore(self) -> None:
        """Writes the saved credentials that are still valid, since a reboot may have removed the outputs.

        Deletes those that were issued to another caller.
        """
        for saved in self._state.load():
            snapshot = WorkloadSnapshot(saved.credentials, saved.refused)
            is_ours = self._requester.owner in (None, saved.owner)
            if saved.allocation:
                self._outputs.adopt(saved.allocation, WrittenFiles(saved.paths, saved.directories))
                if is_ours and self._watcher:
                    self._watcher.restore(saved.allocation, saved.identities, snapshot)
                else:
                    self._cache.remove(saved.allocation)
            elif is_ours and not self._watcher:
                self._requester.owner = saved.owner
                self._cache.add(CachedWorkload(self._outputs.specs), snapshot)
            else:
                self._state.forget(None)

    def step(self) -> list[OutputChange]:
        """Does everything that is due. Returns the outputs that changed."""
        self._retry_if_token_changed()
        if self._watcher:
            self._watcher.poll_if_due()
        return [self._outputs.change_for(entry) for entry in self._renewer.renew_due()]

    def seconds_until_step(self) -> float:
        return self._renewer.seconds_until_due(at_most=TICK_SECONDS)

    def renew_now(self) -> None:
        """Makes everything due at the next step."""
        for timer in self._timers():
            timer.make_due()

    def environment(self) -> dict[str, str] | None:
        return self._outputs.environment()

    def is_ready(self, *, every_allocation: bool) -> bool:
        """Whether the cache has every required credential.

        Without `every_allocation`, an attested agent needs only the list of its allocations.
        """
        if self._watcher is None:
            return self._cache.is_complete()
        return self._watcher.knows_allocations and (not every_allocation or self._cache.is_complete())

    def failures(self, *, every_allocation: bool) -> Iterator[Failure]:
        """The failures that can keep the agent from being ready."""
        if self._watcher and self._watcher.timer.failure:
            yield self._watcher.timer.failure
        if self._renewer.request_failure:
            yield self._renewer.request_failure
        if self._watcher and not every_allocation:
            return
        for entry, failure in self._renewer.entry_failures():
            if isinstance(failure, Unavailable):
                yield Unavailable(f"{entry}: {failure.message}")
            elif not entry.spec.optional:
                yield Refusal(failure.code, f"{entry}: {failure.message}")

    def _timers(self) -> list[RetryTimer]:
        return [*self._renewer.timers(), *([self._watcher.timer] if self._watcher else [])]

    def _retry_if_token_changed(self) -> None:
        """A new platform token may fix a refusal. It does not shorten the wait after an outage or a 429."""
        token = peek(self._requester.token_reader)
        if token not in (None, self._last_token):
            for timer in self._timers():
                if isinstance(timer.failure, Refusal | NoTokenYet):
                    timer.make_due()
        self._last_token = token
