"""A batch of identities, in and out."""

from collections.abc import Sequence

from carnet.api.audit import AuditTrail
from carnet.api.request import Request
from carnet.api.schemas.public import BatchItem, BatchReply, BatchRequest, Rejection, Signed
from carnet.common.errors import CloudRefusal, Code, Failure, Refusal
from carnet.common.limits import MAX_BATCH
from carnet.identities.facts import OutputFormat
from carnet.issuing.exchange import IssueRequest


def read_batch(request: Request) -> list[IssueRequest]:
    items = request.json(BatchRequest).identities
    if len(items) > MAX_BATCH:
        raise Refusal(Code.TOO_LARGE, f"a batch may hold {MAX_BATCH} identities")
    return [
        IssueRequest(item.identity, _form(item), item.csr, item.source, item.allocation) for item in items
    ]


def batch_reply(
    wants: Sequence[IssueRequest], outcomes: Sequence[Signed | Failure], trail: AuditTrail
) -> BatchReply:
    rejections = [
        Rejection(
            index=index,
            identity=want.identity,
            allocation=want.allocation or trail.request.allocation,
            code=outcome.code,
            message=outcome.message,
            cloud_code=outcome.cloud_code if isinstance(outcome, CloudRefusal) else None,
        )
        for index, (want, outcome) in enumerate(zip(wants, outcomes, strict=True))
        if isinstance(outcome, Failure)
    ]
    signed = [outcome for outcome in outcomes if isinstance(outcome, Signed)]
    return BatchReply(signed, rejections, trail.request.request_id)


def _form(item: BatchItem) -> OutputFormat:
    if item.csr is not None:
        return OutputFormat.CERTIFICATE
    return OutputFormat.CREDENTIAL if item.format == "credential" else OutputFormat.JWT
