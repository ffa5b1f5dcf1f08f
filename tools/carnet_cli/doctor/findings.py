"""What a check reports. One that could not be made is `unchecked`, and never `ok`."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from msgspec import Struct

from carnet.runtime.aws import error_code

Status = Literal["ok", "warning", "unchecked", "failed"]

AWS_ERRORS = (BotoCoreError, ClientError)
PATIENCE = Config(connect_timeout=5, read_timeout=20, retries={"mode": "standard", "total_max_attempts": 3})


class Finding(Struct):
    status: Status
    check: str
    subject: str
    message: str
    fix: str | None


class Check(NamedTuple):
    name: str
    subject: str

    def ok(self, message: str) -> Finding:
        return Finding("ok", *self, message, None)

    def warning(self, message: str, fix: str) -> Finding:
        return Finding("warning", *self, message, fix)

    def unchecked(self, message: str, fix: str) -> Finding:
        return Finding("unchecked", *self, message, fix)

    def failed(self, message: str, fix: str) -> Finding:
        return Finding("failed", *self, message, fix)

    def through_aws(
        self, needs: str, look: Callable[..., Iterable[Finding]], *arguments: Any
    ) -> list[Finding]:
        """Runs `look(self, ...)`, keeping what it found before AWS refused it anything."""
        found: list[Finding] = []
        try:
            found.extend(look(self, *arguments))
        except AWS_ERRORS as error:
            found.append(
                self.unchecked(f"AWS answered {error_code(error)}", f"use credentials that allow {needs}")
            )
        return found
