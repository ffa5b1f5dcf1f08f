"""The audit trail of one request, filled in as the request goes."""

import traceback
from pathlib import PurePath

from msgspec.structs import replace

from carnet.api.schemas.audit import AuditRecord
from carnet.authn.caller import Caller
from carnet.common.errors import Failure, Refusal, Unavailable


class AuditTrail:
    def __init__(self, record: AuditRecord) -> None:
        self.request = record
        self._items: list[AuditRecord] = []

    def item(self, index: int) -> AuditRecord:
        """A batch item's own line, which starts from what is known of the request."""
        self._items.append(replace(self.request, index=index))
        return self._items[-1]

    @property
    def lines(self) -> list[AuditRecord]:
        return self._items or [self.request]


def note_caller(record: AuditRecord, caller: Caller) -> None:
    record.source, record.allocation, record.attributes = caller.source, caller.allocation, caller.attributes


def note_failure(record: AuditRecord, failure: Failure) -> None:
    record.outcome = "refused" if isinstance(failure, Refusal) else "unavailable"
    if workload := failure.detail.get("workload"):
        record.workload = str(workload)
    record.code, record.reason, record.detail = failure.code, failure.message, failure.detail or None


def as_failure(error: Exception) -> Failure:
    """A bug fails closed, as a fault. Its text could hold a token, so only its type and place are kept."""
    if isinstance(error, Failure):
        return error
    frames = traceback.extract_tb(error.__traceback__)[-5:]
    places = [f"{PurePath(frame.filename).name}:{frame.lineno}" for frame in frames]
    return Unavailable("Carnet hit an internal error", bug=type(error).__name__, at=places)
