"""The function's log and metrics, which both leave through standard output."""

from collections.abc import Mapping

import msgspec
from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics

from carnet.common.redaction import redacted

NAMESPACE = "Carnet"


def _serialize(line: object) -> str:
    return redacted(msgspec.json.encode(line, enc_hook=repr).decode())


log = Logger(service="carnet", json_serializer=_serialize)


def publish_metrics(stack: str, values: Mapping[str, float], **dimensions: str) -> None:
    """A name that ends in `Milliseconds` or `Seconds` has that unit; any other is a count."""
    metrics = EphemeralMetrics(namespace=NAMESPACE)
    for name, value in {"Stack": stack, **dimensions}.items():
        metrics.add_dimension(name, value)
    for name, number in values.items():
        unit = next((unit for unit in ("Milliseconds", "Seconds") if name.endswith(unit)), "Count")
        metrics.add_metric(name, unit, number)
    metrics.flush_metrics()
