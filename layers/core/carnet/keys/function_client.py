"""The keys function, as the admin function calls it. Admin itself has no access to KMS."""

from functools import cached_property
from typing import Any

import msgspec

from carnet.api.schemas.keys import Action, Done, EnsureRoot, Failed, KeyList
from carnet.common.errors import Code, Refusal, Unavailable
from carnet.runtime import aws

TIMEOUT = 25  # API Gateway gives the operator's call 30 s


class KeysFunction:
    def __init__(self, function_name: str) -> None:
        self._name = function_name

    def ensure_root(self, trust_domain: str) -> None:
        """Returns once a root of `trust_domain` is published and in the head."""
        self.run(EnsureRoot(trust_domain))

    def run(self, action: Action) -> KeyList:
        with aws.reaching("the keys function"):
            reply = self._lambda.invoke(FunctionName=self._name, Payload=msgspec.json.encode(action))
            if "FunctionError" in reply:
                raise Unavailable("the keys function failed; its log says why", cause="FunctionError")
            outcome: Done | Failed = msgspec.json.decode(reply["Payload"].read(), type=Done | Failed)
        if isinstance(outcome, Done):
            return outcome.keys
        if outcome.code == Code.UNAVAILABLE:
            raise Unavailable(outcome.message, **outcome.detail)
        raise Refusal(Code(outcome.code), outcome.message, **outcome.detail)

    @cached_property
    def _lambda(self) -> Any:
        return aws.client("lambda", TIMEOUT, attempts=1)  # a repeat could rotate twice
