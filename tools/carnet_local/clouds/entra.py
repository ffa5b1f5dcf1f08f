"""A stand-in for Microsoft Entra: its token endpoint, and the discovery document that MSAL fetches."""

import re
from dataclasses import dataclass
from secrets import token_urlsafe
from typing import Any
from uuid import uuid4

from werkzeug import Request, Response
from werkzeug.exceptions import NotFound

from carnet.common.limits import HOUR, MINUTE
from carnet.identities.azure import AzureIdentity
from carnet_authoring.trust.azure import MAX_CREDENTIALS, Application, azure_trust
from carnet_authoring.trust.targets import TrustTarget
from carnet_local.clouds.stand_in import CloudError, Fault, StandIn, json_reply
from carnet_local.clouds.verifier import BadToken, CloudVerifier, TokenProblem, VerifiedToken

TOKEN_LIFE = 75 * MINUTE  # Entra picks 60 to 90 minutes, whatever the assertion's lifetime
LONGEST_ASSERTION = 25 * HOUR
MAX_SKEW_SECONDS = 5 * MINUTE

_PATH = re.compile(r"/([^/]+)/(oauth2/v2\.0/token|v2\.0/\.well-known/openid-configuration)")
_CODES = {
    TokenProblem.MALFORMED: "50027",
    TokenProblem.ISSUER: "700211",
    TokenProblem.NO_KEYS: "50166",
    TokenProblem.SIGNATURE: "700027",
    TokenProblem.EXPIRED: "700024",
    TokenProblem.EARLY: "700024",
}
_ERRORS = {400: "invalid_request", 401: "invalid_client", 429: "temporarily_unavailable", 500: "server_error"}


@dataclass(frozen=True)
class EntraToken:
    tenant_id: str
    client_id: str
    scope: str
    subject: str


class EntraStandIn(StandIn[AzureIdentity]):
    kind = AzureIdentity
    faults = {
        Fault.ERROR: (500, "50000"),
        Fault.THROTTLE: (429, "90055"),
        Fault.NO_KEYS: (401, "50166"),
        Fault.NO_ISSUER: (401, "90061"),
    }

    def __init__(self, verifier: CloudVerifier) -> None:
        super().__init__(verifier)
        self.applications: dict[str, Application] = {}  # by TENANT/CLIENT, in lower case
        self.tokens: dict[str, EntraToken] = {}

    def reset(self) -> None:
        super().reset()
        self.tokens.clear()

    def _answer(self, request: Request) -> Response:
        if not (path := _PATH.fullmatch(request.path)):
            raise NotFound
        if path[2].endswith("token"):
            return self._token(request, path[1].lower())
        tenant = request.host_url + path[1]
        return json_reply(
            {
                "issuer": f"{tenant}/v2.0",
                "authorization_endpoint": f"{tenant}/oauth2/v2.0/authorize",
                "token_endpoint": f"{tenant}/oauth2/v2.0/token",
            }
        )

    def _token(self, request: Request, tenant: str) -> Response:
        form = request.form
        if (form.get("grant_type"), form.get("client_assertion_type")) != (
            "client_credentials",
            "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        ):
            raise CloudError(400, "900144", "the grant or the assertion's type is missing or wrong")
        client_id, scope = form.get("client_id", "").lower(), form.get("scope", "")
        if not re.fullmatch(r"\S+/\.default", scope):
            raise CloudError(400, "1002012", "the scope must be one resource, with /.default after it")
        try:
            token = self.verifier.verify(form.get("client_assertion", ""), ["RS256"], MAX_SKEW_SECONDS)
        except BadToken as bad:
            raise CloudError(401, _CODES[bad.problem], str(bad)) from None
        self._trust_new_subject(token.claims.sub)
        if not any(name.startswith(f"{tenant}/") for name in list(self.applications)):
            raise CloudError(400, "90002", "the tenant was not found")
        if (application := self.applications.get(f"{tenant}/{client_id}")) is None:
            raise CloudError(400, "700016", "the application was not found in the tenant")
        _check_federated_credentials(application, token)

        issued = f"stand-in.{token_urlsafe()}"
        self.tokens[issued] = EntraToken(tenant, client_id, scope, token.claims.sub)
        return json_reply({"token_type": "Bearer", "expires_in": TOKEN_LIFE, "access_token": issued})

    def _error(self, request: Request, failure: CloudError) -> Response:
        error = {
            "error": _ERRORS[failure.status],
            "error_description": f"AADSTS{failure.code}: {failure.message}",
            "error_codes": [int(failure.code)],
            "trace_id": uuid4(),
            "correlation_id": uuid4(),
        }
        return json_reply(error, failure.status)

    def _generate(self, targets: list[TrustTarget[AzureIdentity]]) -> dict[str, Any]:
        applications = azure_trust(targets, self.verifier.issuer).applications
        return {
            f"{application.tenant_id}/{application.client_id}": application for application in applications
        }

    def _install(self, changed: dict[str, Application]) -> None:
        for application in changed.values():
            del application.federated_identity_credentials[MAX_CREDENTIALS:]  # Entra would refuse the rest
        self.applications |= changed

    def _remove_all(self) -> None:
        self.applications.clear()


def _check_federated_credentials(application: Application, token: VerifiedToken) -> None:
    claims, matching = token.claims, application.federated_identity_credentials
    if claims.exp - claims.iat > LONGEST_ASSERTION:
        raise CloudError(401, "70023", "the assertion lives longer than 25 hours")
    if not matching:
        raise CloudError(401, "70025", "the application has no federated identity credential")
    if not (matching := [one for one in matching if one.issuer == claims.iss]):
        raise CloudError(401, "700211", "no federated identity credential has the assertion's issuer")
    if not (matching := [one for one in matching if one.audiences == token.audiences]):
        raise CloudError(401, "700212", "no federated identity credential has the assertion's audience")
    if not any(one.subject == claims.sub for one in matching):
        raise CloudError(401, "700213", "no federated identity credential has the assertion's subject")
