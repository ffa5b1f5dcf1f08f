"""The values that the outputs share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from carnet_agent.config import OutputConfig


@dataclass(repr=False)  # it holds secrets
class Rendered:
    """What one output makes of one credential, before anything is written."""

    files: dict[Path, bytes] = field(default_factory=dict)
    certificate_directories: dict[Path, dict[str, str]] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)  # for the command's environment
    profiles: dict[str, dict[str, str]] = field(default_factory=dict)  # for the AWS config file


class WrittenFiles(NamedTuple):
    """What to remove when an allocation stops."""

    paths: list[str]
    directories: list[str]  # removed only if they are empty


class OutputChange(NamedTuple):
    """An output that has a new credential, so a process may need a signal or a restart."""

    output: OutputConfig
    pid_file: Path | None
