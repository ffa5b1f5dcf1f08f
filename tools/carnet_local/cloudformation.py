"""Creates the template's resources. moto's CloudFormation cannot: it skips the SAM transform."""

import json
import uuid
from collections.abc import Callable
from typing import Any

from carnet_local.server import RawRequest, Response, Server
from carnet_local.template import REGION, STACK_NAME, Template

_TABLE_SHAPE = ("AttributeDefinitions", "BillingMode", "GlobalSecondaryIndexes", "KeySchema")


class DeployError(Exception):
    pass


def create_storage(template: Template, client: Callable[[str], Any]) -> None:
    for name, table in template.resources("AWS::DynamoDB::Table").items():
        client("dynamodb").create_table(TableName=name, **{part: table[part] for part in _TABLE_SHAPE})
    for name in template.resources("AWS::S3::Bucket"):
        client("s3").create_bucket(Bucket=name)
    for name in template.resources("AWS::Logs::LogGroup"):
        client("logs").create_log_group(logGroupName=name)


def keyring_event(template: Template, request_type: str, response_url: str) -> dict[str, Any]:
    [properties] = template.resources("Custom::Keyring").values()
    return {
        "RequestType": request_type,
        "ServiceToken": properties["ServiceToken"],
        "ResponseURL": response_url,
        "StackId": f"arn:aws:cloudformation:{REGION}:{template.account}:stack/{STACK_NAME}/local",
        "RequestId": str(uuid.uuid4()),
        "LogicalResourceId": "Keyring",
        "ResourceType": "Custom::Keyring",
        "ResourceProperties": {name: str(value) for name, value in properties.items()},
    }


def call_keyring(
    template: Template, invoke: Callable[[str, object], Any], request_type: str, **event: object
) -> dict[str, Any]:
    """Sends the custom resource an event, and returns its answer to the event's `ResponseURL`."""
    answers: list[dict[str, Any]] = []

    def take_answer(request: RawRequest) -> Response:
        answers.append(json.loads(request.body))
        return Response(200)

    with Server() as server:
        server.start(take_answer)
        event = keyring_event(template, request_type, f"{server.url}/answer") | event
        invoke(str(event["ServiceToken"]), event)
    if not answers:
        raise DeployError("the keys function did not answer CloudFormation")
    return answers[0]
