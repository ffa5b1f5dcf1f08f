"""Runs a function's routes, and audits every way out of them."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from carnet.api.audit import AuditTrail, as_failure, note_failure
from carnet.api.replies import Reply, error_reply, json_reply
from carnet.api.request import Request
from carnet.api.schemas.audit import AUDIT_MARK, AuditRecord
from carnet.common.errors import Code, Refusal
from carnet.runtime.telemetry import log, publish_metrics

# Returns the body of a 200, or a whole `Reply`.
Route = Callable[[Request, AuditTrail], msgspec.Struct | Reply]

_METRIC_BY_OUTCOME = {"issued": "Issued", "refused": "Refused", "unavailable": "Unavailable"}


class Router:
    """API Gateway has matched the route already, so `routeKey` is all there is to look up."""

    def __init__(
        self, stack: str, function: str, guard: Callable[[Request, AuditTrail], None] | None = None
    ) -> None:
        self._stack, self._function, self._guard = stack, function, guard
        self.routes: dict[str, Route] = {}

    def route(self, key: str) -> Callable[[Route], Route]:
        return lambda handler: self.routes.setdefault(key, handler)

    def handle(self, event: dict[str, Any]) -> Reply:
        started = time.perf_counter()
        request = Request(event, time.time())
        trail = AuditTrail(AuditRecord(request.id, request.now, request.route, source_ip=request.source_ip))
        try:
            reply = self._run(request, trail)
        except Exception as error:  # noqa: BLE001 - every exit is audited, and none is a traceback
            failure = as_failure(error)
            for line in trail.lines:
                note_failure(line, failure)
            reply = error_reply(request, failure)
        self._record(trail, 1000 * (time.perf_counter() - started))
        reply["headers"]["x-request-id"] = request.id
        return reply

    def _run(self, request: Request, trail: AuditTrail) -> Reply:
        if self._guard:
            self._guard(request, trail)
        if request.route not in self.routes:
            raise Refusal(Code.NOT_FOUND, "there is no such route")
        result = self.routes[request.route](request, trail)
        return result if isinstance(result, dict) else json_reply(result)

    def _record(self, trail: AuditTrail, milliseconds: float) -> None:
        for line in trail.lines:
            line.outcome = line.outcome or "ok"
            log.info(AUDIT_MARK, extra=msgspec.to_builtins(line))
        outcomes = Counter(line.outcome for line in trail.lines)
        counts = {metric: outcomes[outcome] for outcome, metric in _METRIC_BY_OUTCOME.items()}
        values = {"Requests": 1, "LatencyMilliseconds": milliseconds, **counts}
        publish_metrics(self._stack, values, Function=self._function)
