"""What the agent keeps on disk, so that it can start while the broker is away. Only its owner can read it."""

import fcntl
import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from carnet.api.schemas.public import Signed
from carnet.common.errors import Code, Refusal
from carnet.common.schema import Lenient
from carnet_agent import files

log = logging.getLogger("carnet")


class Held(Lenient):
    """One credential."""

    signed: Signed
    good_until: float  # by this machine's clock
    key: str | None = None  # these two with a certificate, as PEM
    bundle: str | None = None


class Place(Lenient):
    """An allocation that is placed on this agent."""

    source: str
    allocation: str


class Saved(Lenient):
    """All that one holder has."""

    format: Literal[1]
    owner: str  # a hash of the broker and of whom it issued these to
    held: dict[str, Held]  # by a hash of the output
    refused: list[str] = []  # so that an optional output does not hold up a start during an outage
    place: Place | None = None
    identities: list[str] = []  # the rest is for an allocation: what it may ask for, and what to remove
    paths: list[str] = []
    directories: list[str] = []


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


class State:
    """A state directory, which this process holds until it ends."""

    def __init__(self, directory: Path) -> None:
        self.agent_file = directory / "agent.json"
        self._held = directory / "held"
        try:
            for private in (directory, self._held):
                files.make_directory(private, 0o700)
            fcntl.flock(
                os.open(directory / "lock", os.O_RDWR | os.O_CREAT, files.PRIVATE),
                fcntl.LOCK_EX | fcntl.LOCK_NB,
            )
        except OSError as error:
            cause = "another agent is using it" if isinstance(error, BlockingIOError) else error.strerror
            message = (
                f"the state cannot be kept in {directory} ({cause}): give this agent a `state_dir` of its own"
            )
            raise Refusal(Code.INVALID_REQUEST, message) from None

    def load(self) -> Iterator[Saved]:
        """Anything here can be fetched again, so what cannot be read is no reason to stop."""
        for path in sorted(self._held.glob("*.json")):
            try:
                yield msgspec.json.decode(path.read_bytes(), type=Saved)
            except (OSError, ValueError, RecursionError):
                log.warning("ignoring %s: it is damaged, or comes from a later release", path)

    def save(self, saved: Saved) -> None:
        try:
            files.replace(self._path(saved.place), msgspec.json.encode(saved))
        except OSError as error:
            log.warning("a restart will need the broker: %s: %s", error.filename, error.strerror)

    def forget(self, place: Place | None) -> None:
        files.remove(self._path(place))

    def _path(self, place: Place | None) -> Path:
        return self._held / f"{digest(place) if place else 'own'}.json"
