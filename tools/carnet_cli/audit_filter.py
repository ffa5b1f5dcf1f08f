"""Selects audit records by the filters of `carnet audit`."""

from collections.abc import Iterable, Iterator, Mapping

from carnet.api.schemas.audit import AuditRecord
from carnet.common.globs import glob_matches
from carnet_cli.audit_log import LogEvent


class AuditFilter:
    """A wanted value for some fields of `AuditRecord`. A record must match all of them."""

    def __init__(self, wanted: Mapping[str, str | None]) -> None:
        self._wanted = {field: value.strip() for field, value in wanted.items() if value is not None}

    @property
    def search_terms(self) -> list[str]:
        """Text for CloudWatch to search for."""
        # A granted identity's full name is split over two fields, so only its last part is in the line.
        return [
            value.rpartition("/")[2] if field == "identity" else value
            for field, value in self._wanted.items()
        ]

    def select(self, events: Iterable[LogEvent]) -> Iterator[AuditRecord]:
        for event in events:
            if all(_matches(event.record, field, value) for field, value in self._wanted.items()):
                yield event.record


def _matches(record: AuditRecord, field: str, wanted: str) -> bool:
    value: str | None = getattr(record, field)
    if value is None:
        return False
    if field == "workload":
        return glob_matches(wanted, value)
    if field == "identity" and wanted == full_identity_name(record):
        return True
    return wanted == value or (field in ("identity", "role") and wanted == value.rpartition("/")[2])


def full_identity_name(record: AuditRecord) -> str | None:
    return f"{record.workload}/{record.identity}" if record.workload else record.identity
