"""Reads audit records from the functions' CloudWatch log groups."""

import heapq
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from carnet.api import routes
from carnet.api.schemas.audit import AUDIT_MARK, AuditRecord
from carnet.common.durations import parse_duration
from carnet.common.limits import MINUTE
from carnet_agent.commands.failures import CommandError, Misuse
from carnet_cli.operator import Operator

POLL_SECONDS = 2
LATENESS = 2 * MINUTE  # a line can reach CloudWatch well after a newer one

_FAR_FUTURE = 2**37

# Text that JSON writes as it is, and that a quoted term of a filter pattern can hold.
_PLAIN_RUN = re.compile(r"[\w./:=+@-]{1,500}", re.ASCII)


class _Line(msgspec.Struct):
    message: str


class Event(NamedTuple):
    at: float
    id: str
    record: AuditRecord


class AuditLog:
    def __init__(self, operator: Operator) -> None:
        stack = operator.call(routes.DESCRIBE_STACK)
        self._groups = stack.log_groups
        config = Config(connect_timeout=10, read_timeout=60, retries={"mode": "standard", "max_attempts": 8})
        self._logs: Any = operator.session.client("logs", region_name=stack.region, config=config)

    def read(self, holding: list[str], since: float, until: float | None = None) -> Iterator[Event]:
        """Oldest first. CloudWatch searches for only one part of `holding`, so the caller must filter."""
        runs = [run for text in holding for run in _PLAIN_RUN.findall(text)]
        query = {
            "filterPattern": f'"{max(runs, key=len, default=AUDIT_MARK)}"',
            "startTime": int(since * 1000),
        }
        if until is not None:
            query["endTime"] = int(until * 1000)
        return heapq.merge(
            *(self._events(group, query) for group in self._groups), key=lambda event: event.at
        )

    def follow(self, holding: list[str], since: float) -> Iterator[Event]:
        """Each poll overlaps the last, so a late line is shown, and none twice."""
        seen: dict[str, float] = {}
        while True:
            next_since = max(since, time.time() - LATENESS)
            for event in self.read(holding, since):
                if event.id not in seen:
                    yield event
                if event.at >= next_since - 1:
                    seen[event.id] = event.at
            since = next_since
            seen = {event_id: at for event_id, at in seen.items() if at >= since - 1}
            time.sleep(POLL_SECONDS)

    def _events(self, group: str, query: dict[str, Any]) -> Iterator[Event]:
        pages = self._logs.get_paginator("filter_log_events").paginate(logGroupName=group, **query)
        try:
            for event in (event for page in pages for event in page["events"]):
                if record := _record(event["message"]):
                    yield Event(event["timestamp"] / 1000, f"{group} {event['eventId']}", record)
        except (BotoCoreError, ClientError) as error:
            raise CommandError(
                f"could not read the log group {group} (logs:FilterLogEvents): {error}"
            ) from None


def moment(option: str, text: str) -> float:
    """A time ago, such as 2h, or a date and time, in UTC unless it says otherwise."""
    text = text.strip()
    with suppress(ValueError):
        return max(0, time.time() - parse_duration(text))
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise Misuse(
            f"{option} takes a time ago, as in 2h, or a time, as in 2026-01-31T09:00Z: {text!r}"
        ) from None
    return min(max(0, parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()), _FAR_FUTURE)


def _record(line: str) -> AuditRecord | None:
    """The groups also hold metrics and Lambda's own lines."""
    with suppress(msgspec.DecodeError):
        if msgspec.json.decode(line, type=_Line).message == AUDIT_MARK:
            return msgspec.json.decode(line, type=AuditRecord)
    return None
