"""`carnet audit`: who got what, and who was refused."""

import json
from enum import StrEnum
from itertools import islice
from typing import Annotated

import msgspec
import typer

from carnet.api.schemas.audit import AuditRecord
from carnet.common.globs import glob_matches
from carnet_agent.commands.failures import Misuse
from carnet_cli.auditlog import AuditLog, moment
from carnet_cli.operator import Operator
from carnet_cli.options import Json, Url
from carnet_cli.output import print_json, print_table, progress, say, timestamp, warn

app = typer.Typer()

_HEADINGS = ("time", "request", "outcome", "who", "what", "result")


class Outcome(StrEnum):
    ISSUED = "issued"
    OK = "ok"
    REFUSED = "refused"
    UNAVAILABLE = "unavailable"


@app.command()
def audit(
    url: Url,
    workload: Annotated[str | None, typer.Option(help="A workload, or a glob such as 'apps/**'.")] = None,
    identity: Annotated[str | None, typer.Option(help="An identity, as NAME or WORKLOAD/NAME.")] = None,
    source: Annotated[str | None, typer.Option(help="A source.")] = None,
    allocation: Annotated[str | None, typer.Option(help="An allocation's id.")] = None,
    role: Annotated[str | None, typer.Option(help="A role's ARN or name, an account or a client id.")] = None,
    access_key_id: Annotated[str | None, typer.Option(help="An access key id, as in CloudTrail.")] = None,
    jti: Annotated[str | None, typer.Option(help="The id of one of Carnet's JWTs.")] = None,
    outcome: Annotated[Outcome | None, typer.Option(help="How the request ended.")] = None,
    code: Annotated[str | None, typer.Option(help="A refusal's code.")] = None,
    since: Annotated[str, typer.Option(help="A time ago, or a time such as 2026-01-31T09:00Z.")] = "1h",
    until: Annotated[str | None, typer.Option(help="Like --since. Default: now.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many records.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new records.")] = False,
    as_json: Json = False,
) -> None:
    """Show the audit records that pass every filter given, oldest first.

    With --follow, --json prints one record a line.

    Example: carnet audit --workload payments/settle --since 2h
    """
    start, end = moment("--since", since), None if until is None else moment("--until", until)
    if end is not None and (follow or end < start):
        raise Misuse("--until must be later than --since, and does not go with --follow")
    given = {
        "workload": workload,
        "identity": identity,
        "source": source,
        "allocation": allocation,
        "role": role,
        "access_key_id": access_key_id,
        "jti": jti,
        "outcome": outcome,
        "code": code,
    }
    filters = {field: value.strip() for field, value in given.items() if value is not None}
    # A granted identity's full name is in two fields, so only its last part is sure to be in the line.
    holding = [value.rpartition("/")[2] if field == "identity" else value for field, value in filters.items()]
    log = AuditLog(Operator(url))
    events = log.follow(holding, start) if follow else log.read(holding, start, end)
    records = (
        event.record for event in events if all(_passes(event.record, *one) for one in filters.items())
    )

    if follow:
        for record in islice(records, limit):
            cells = (cell or "-" for cell in _row(record))
            say(json.dumps(msgspec.to_builtins(record)) if as_json else "  ".join(cells))
        return
    with progress("Reading the audit log"):
        found = list(islice(records, None if limit is None else limit + 1))
    if as_json:
        print_json(found[:limit])
    else:
        print_table(_HEADINGS, map(_row, found[:limit]), empty=f"No such records since {timestamp(start)}.")
    if limit is not None and len(found) > limit:
        warn(f"there are more: go on with --since {timestamp(found[-1].time)}")


def _passes(record: AuditRecord, field: str, wanted: str) -> bool:
    value: str | None = getattr(record, field)
    if value is None:
        return False
    if field == "workload":
        return glob_matches(wanted, value)
    if field == "identity" and wanted == _full_name(record):
        return True
    return wanted == value or (field in ("identity", "role") and wanted == value.rpartition("/")[2])


def _full_name(record: AuditRecord) -> str | None:
    return f"{record.workload}/{record.identity}" if record.workload else record.identity


def _row(record: AuditRecord) -> tuple[str | None, ...]:
    caller = "/".join(filter(None, (record.source, record.allocation)))
    who = record.operator or caller or record.agent_id or record.source_ip
    result = record.code or " ".join(filter(None, (record.role, record.access_key_id)))
    what = _full_name(record) or record.route
    return timestamp(record.time), record.request_id, record.outcome, who, what, result
