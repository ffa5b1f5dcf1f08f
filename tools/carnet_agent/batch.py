"""The batch route, as its callers see it: one result for each item, in order."""

from collections.abc import Sequence

import msgspec

from carnet.api import routes
from carnet.api.schemas.public import BatchItem, BatchReply, BatchRequest, Signed
from carnet.common.errors import Code, Failure, Refusal, Unavailable
from carnet_agent.client import Broker, bearer, failure_from

MAX_HEADERS = 10_240  # API Gateway's, for the request line and all headers
_OTHER_HEADERS = 240

Result = Signed | Failure


def ask_with_token(broker: Broker, token: str, items: Sequence[BatchItem]) -> list[Result]:
    if len(token) > MAX_HEADERS - _OTHER_HEADERS:
        message = (
            f"the token takes {len(token)} bytes, and API Gateway allows {MAX_HEADERS} for all headers: "
            f"have the platform leave claims out, or use {routes.EXCHANGE_TOKEN.key}"
        )
        raise Refusal(Code.TOO_LARGE, message)
    return results(broker.call(routes.ISSUE_BATCH, BatchRequest(list(items)), authorize=bearer(token)), items)


def results(reply: BatchReply, items: Sequence[BatchItem]) -> list[Result]:
    found: dict[int, Result] = {signed.index: signed for signed in reply.signed}
    for rejection in reply.rejections:
        found[rejection.index] = failure_from(rejection.code, rejection.message, reply.request_id)
    missing = Unavailable(f"the broker's reply left it out (request {reply.request_id})")
    return [found.get(index, missing) for index in range(len(items))]


def process_credentials(signed: Signed) -> bytes:
    """What an AWS SDK expects of a `credential_process`."""
    given = signed.credential
    if signed.type != "aws" or given is None:
        raise wrong_type(signed, "aws")
    fields = {
        "Version": 1,
        "AccessKeyId": given.AccessKeyId,
        "SecretAccessKey": given.SecretAccessKey,
        "SessionToken": given.Token,
        "Expiration": given.Expiration,
        "AccountId": given.AccountId,
    }
    return msgspec.json.encode({name: value for name, value in fields.items() if value is not None})


def wrong_type(signed: Signed, needed: str) -> Refusal:
    message = f"{signed.identity} is of type {signed.type}, and this needs an identity of type {needed}"
    return Refusal(Code.FORMAT_NOT_ALLOWED, message)
