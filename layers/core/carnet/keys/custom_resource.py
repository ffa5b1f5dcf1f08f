"""Answers CloudFormation, whatever happens: silence would stall the stack."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, sleep
from typing import Any

import msgspec

from carnet.api.audit import as_failure
from carnet.common.errors import Unavailable
from carnet.runtime import http
from carnet.runtime.telemetry import log

# It never changes, since CloudFormation would take a new id for a replacement.
PHYSICAL_ID = "carnet-keyring"
MAX_REASON = 600  # characters; escaped as JSON they still fit a reply's 4,096 bytes
WORK_PAUSES = (1, 2, 4, 8, 16)  # a new role's permissions take some seconds to arrive
ANSWER_PAUSES = (0, 1, 2)
ANSWER_TIMEOUT = 4
TIME_TO_ANSWER = sum(ANSWER_PAUSES) + ANSWER_TIMEOUT * len(ANSWER_PAUSES)


def answer(event: dict[str, Any], seconds_left: float, work: Callable[[], None]) -> None:
    reason = None if event["RequestType"] == "Delete" else _outcome(work, seconds_left - TIME_TO_ANSWER)
    reply = {name: event[name] for name in ("StackId", "RequestId", "LogicalResourceId")}
    reply["PhysicalResourceId"] = event.get("PhysicalResourceId", PHYSICAL_ID)
    reply |= {"Status": "FAILED", "Reason": reason[:MAX_REASON]} if reason else {"Status": "SUCCESS"}
    log.info("answering CloudFormation", extra=reply)
    _send(event["ResponseURL"], msgspec.json.encode(reply))


def _outcome(work: Callable[[], None], seconds: float) -> str | None:
    """Why the work failed, if it did. On a thread, a hang cannot use up the time to answer."""
    worker = ThreadPoolExecutor(max_workers=1)
    try:
        worker.submit(_persevere, work, monotonic() + seconds).result(max(seconds, 0))
    except TimeoutError:
        return "the keys were not ready in time; see the keys function's log, and deploy again"
    except Exception as error:  # noqa: BLE001 - CloudFormation must hear of every failure
        failure = as_failure(error)
        log.error(failure.message, extra=failure.detail)
        return failure.message
    finally:
        worker.shutdown(wait=False)
    return None


def _persevere(work: Callable[[], None], deadline: float) -> None:
    for pause in WORK_PAUSES:
        try:
            return work()
        except Unavailable:
            if monotonic() + 2 * pause > deadline:
                raise
        sleep(pause)
    return work()


def _send(url: str, body: bytes) -> None:
    headers = {"content-type": ""}  # the URL is signed for exactly this
    for pause in ANSWER_PAUSES:
        sleep(pause)
        try:
            reply = http.request(
                "PUT", url, what="CloudFormation", timeout=ANSWER_TIMEOUT, headers=headers, body=body
            )
        except Unavailable:
            continue
        if reply.status == 200:
            return
    raise Unavailable("CloudFormation did not take the answer")
