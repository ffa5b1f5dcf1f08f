"""Microsoft Entra: a federated credential for each subject, on each application."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from carnet.identities.azure import AzureIdentity
from carnet_authoring.trust.targets import TrustTarget, limit_warning, name_parts

MAX_CREDENTIALS = 20
MAX_SUBJECT = AzureIdentity.facts.subject_limit.length


class FederatedCredential(Struct):
    name: str
    issuer: str
    subject: str
    audiences: list[str]


class Application(Struct, rename="camel"):
    tenant_id: str
    client_id: str
    federated_identity_credentials: list[FederatedCredential]


class AzureTrust(Struct):
    issuer: str
    applications: list[Application]

    def warnings(self) -> Iterator[str]:
        for application in self.applications:
            credentials = application.federated_identity_credentials
            what, advice = f"application {application.client_id}", "use a second application"
            yield from limit_warning(what, len(credentials), MAX_CREDENTIALS, "federated credentials", advice)
            for credential in credentials:
                what, advice = f"the subject of {credential.name}", "shorten the workload's name"
                yield from limit_warning(what, len(credential.subject), MAX_SUBJECT, "characters", advice)


def azure_trust(targets: Iterable[TrustTarget[AzureIdentity]], issuer: str) -> AzureTrust:
    found: dict[tuple[str, str], dict[str, FederatedCredential]] = defaultdict(dict)
    for target in targets:
        identity, name = target.identity, "-".join(["carnet", *name_parts(target.full_name)])
        credential = FederatedCredential(name, issuer, target.subject, [identity.audience])
        found[identity.tenant_id.lower(), identity.client_id.lower()][target.subject] = credential
    return AzureTrust(issuer, [Application(*app, list(found[app].values())) for app in sorted(found)])
