"""AWS STS, and stores that speak its protocol. The call is unsigned: our JWT is the only proof."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from botocore.exceptions import ClientError

from carnet.api.schemas.public import Credential
from carnet.common.errors import CloudRefusal, Failure
from carnet.common.schema import Lenient
from carnet.identities.aws import PARTITIONS, AwsIdentity
from carnet.issuing.clouds.calls import (
    CloudCredential,
    Deadline,
    Secret,
    UncertainRefusal,
    failure_for,
    unusable_reply,
)
from carnet.runtime import aws

STS = "AWS STS"

# These come with a 4xx status, but are temporary.
_TEMPORARY = {"IDPCommunicationError", "RequestLimitExceeded", "Throttling", "ThrottlingException"}
# STS sends this for a missing OIDC provider, and also when it fails to fetch our keys.
_UNCERTAIN = "InvalidIdentityToken"
_ROLE_ARN = re.compile(r"arn:(?P<partition>[a-z-]+):iam::(?P<account>[0-9]{12}):")


class _Session(Lenient):
    AccessKeyId: Secret
    SecretAccessKey: Secret
    SessionToken: Secret
    Expiration: Annotated[datetime, msgspec.Meta(tz=True)]


class AwsSts:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._client = lru_cache(maxsize=64)(self._new_client)
        # botocore's time-out is for each read. Waiting on a thread limits the whole call.
        self._workers = ThreadPoolExecutor(2 * aws.PARALLEL_CALLS, thread_name_prefix="sts")

    def assume_role(
        self, identity: AwsIdentity, session_name: str, jwt: str, now: float, deadline: Deadline
    ) -> CloudCredential:
        request: dict[str, object] = {
            "RoleArn": identity.role_arn,
            "RoleSessionName": session_name,
            "WebIdentityToken": jwt,
            "DurationSeconds": identity.ttl_seconds,
        }
        if (policy := identity.session_policy_text) is not None:
            request["Policy"] = policy
        role = _ROLE_ARN.match(identity.role_arn)
        region = identity.region or _default_region(role["partition"] if role else None)

        def attempt() -> _Session:
            with aws.calling(STS):
                pending = self._workers.submit(_call, self._client(region, identity.sts_endpoint), request)
                try:
                    session = pending.result(deadline.left)
                finally:
                    pending.cancel()
            if session.Expiration.timestamp() <= now:
                raise unusable_reply(STS, 200)
            return session

        session = deadline.retry(STS, attempt)
        credential = Credential(
            AccessKeyId=session.AccessKeyId,
            SecretAccessKey=session.SecretAccessKey,
            Token=session.SessionToken,
            Expiration=session.Expiration.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            AccountId=role["account"] if role else None,
        )
        return CloudCredential(credential, int(session.Expiration.timestamp()))

    def _new_client(self, region: str, endpoint: str | None) -> Any:
        return aws.client("sts", self._timeout, attempts=1, region=region, endpoint=endpoint)


def aws_sdk_settings(identity: AwsIdentity, session_name: str) -> dict[str, str]:
    settings = {
        "role_arn": identity.role_arn,
        "session_name": session_name,
        "region": identity.region,
        "sts_endpoint": identity.sts_endpoint,
    }
    return {name: value for name, value in settings.items() if value}


def _call(client: Any, request: dict[str, object]) -> _Session:
    try:
        return msgspec.convert(client.assume_role_with_web_identity(**request)["Credentials"], _Session)
    except ClientError as error:
        raise _as_failure(error) from None


def _as_failure(error: ClientError) -> Failure:
    code = error.response.get("Error", {}).get("Code")
    status = error.response["ResponseMetadata"]["HTTPStatusCode"]
    failure = failure_for(STS, status, code, temporary=code in _TEMPORARY)
    return (
        UncertainRefusal(STS, code) if isinstance(failure, CloudRefusal) and code == _UNCERTAIN else failure
    )


def _default_region(partition: str | None) -> str:
    """The function's own region, if the role can be assumed there."""
    own = os.environ.get("AWS_DEFAULT_REGION", "us-east-1")
    own_partition = next((name for name, (start, _) in PARTITIONS.items() if own.startswith(start)), "aws")
    if partition in PARTITIONS and partition != own_partition:
        return PARTITIONS[partition].default_region
    return "us-east-1" if partition == "aws" and own_partition != "aws" else own
