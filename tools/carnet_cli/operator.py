"""Calls to the operator routes, signed with the usual AWS credentials."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import boto3
import msgspec
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from carnet.api.schemas.admin import PolicyReply
from carnet.api.schemas.public import ErrorReply
from carnet.policy.compiled import unpack
from carnet.policy.index import PolicyIndex
from carnet_cli.failures import CommandError
from carnet_cli.options import broker_url

T = TypeVar("T")
P = TypeVar("P", bound=msgspec.Struct)

TIMEOUT = 35  # API Gateway gives up at 30
_REGION_IN_URL = re.compile(r"\.execute-api\.([a-z0-9-]+)\.amazonaws\.com")


class BrokerError(CommandError):
    def __init__(self, reply: ErrorReply) -> None:
        super().__init__(f"{reply.code}: {reply.error_description} (request {reply.request_id})")
        self.code = reply.code


class Operator:
    def __init__(self, url: str) -> None:
        self.url = broker_url("--url or CARNET_URL", url)
        try:
            self.session = boto3.Session()
        except BotoCoreError as error:
            raise CommandError(f"the AWS settings cannot be used: {error}") from None
        in_url = _REGION_IN_URL.search(self.url)
        self.region = in_url[1] if in_url else self.session.region_name

    def get(self, path: str, reply: type[T], **query: str | None) -> T:
        given = {name: value for name, value in query.items() if value is not None}
        return self._call("GET", f"{path}?{urlencode(given, quote_via=quote)}" if given else path, b"", reply)

    def send(self, path: str, body: msgspec.Struct, reply: type[T], *, method: str = "POST") -> T:
        return self._call(method, path, msgspec.json.encode(body), reply)

    def pages(self, path: str, reply: type[P], **query: str | None) -> Iterator[P]:
        cursor = None
        while True:
            page: Any = self.get(path, reply, cursor=cursor, **query)
            yield page
            if not (cursor := page.next):
                return

    def rulebook(self, version: str | None = None) -> PolicyIndex:
        """The policy in force, or an earlier version."""
        reply = self.get("policy", PolicyReply, version=version)
        return PolicyIndex(unpack(reply.policy), reply.version)

    def _call(self, method: str, path: str, body: bytes, reply: type[T]) -> T:
        url = f"{self.url}/v1/admin/{path}"
        request = AWSRequest(method, url, data=body, headers={"content-type": "application/json"})
        try:
            self._sign(request)
            http = URLLib3Session(verify=self._ca_bundle(), proxies=get_environ_proxies(url), timeout=TIMEOUT)
            response = http.send(request.prepare())
        except (BotoCoreError, ClientError) as error:
            raise CommandError(f"could not call the broker: {error}") from None
        try:
            if response.status_code == 200:
                return msgspec.json.decode(response.content, type=reply)
            raise BrokerError(msgspec.json.decode(response.content, type=ErrorReply))
        except msgspec.DecodeError:
            raise CommandError(self._not_our_reply(response.status_code)) from None

    def _sign(self, request: AWSRequest) -> None:
        credentials = self.session.get_credentials()
        if credentials is None:
            raise CommandError(
                "no AWS credentials were found: set AWS_PROFILE, or sign in as for the AWS CLI"
            )
        if not self.region:
            raise CommandError("no AWS region is set: set AWS_DEFAULT_REGION to the stack's region")
        SigV4Auth(credentials.get_frozen_credentials(), "execute-api", self.region).add_auth(request)

    def _ca_bundle(self) -> Any:
        return self.session._session.get_config_variable("ca_bundle") or True

    def _not_our_reply(self, status: int) -> str:
        if status == 403:
            return (
                f"API Gateway refused the call (403): the credentials must be current, for {self.region}, "
                "and allowed execute-api:Invoke on this route"
            )
        return f"{self.url} answered {status}, but not as Carnet does: check the URL, or try again"
