"""The `google_credentials` output: an `external_account` file, and the JWT file that it names."""

from pathlib import Path

import msgspec

from carnet.api.schemas.public import Signed
from carnet.identities.facts import OutputKind
from carnet_agent.identity_types import require_kind
from carnet_agent.outputs.base import Rendered
from carnet_agent.outputs.plain_token import secret_of


def render(path: Path, signed: Signed) -> Rendered:
    from carnet.identities import gcp  # most agents never load the identity types

    require_kind(signed, OutputKind.GOOGLE_CREDENTIALS)
    settings, token_file = signed.settings, Path(f"{path}.jwt")
    impersonation_url = None
    if "service_account" in settings:
        default = gcp.impersonation_url(settings["service_account"])
        impersonation_url = settings.get("impersonation_url", default)
    token_url = settings.get("token_url", gcp.token_url())
    account = gcp.external_account(settings["audience"], token_url, str(token_file), impersonation_url)
    return Rendered(
        files={token_file: secret_of(signed), path: msgspec.json.format(msgspec.json.encode(account))},
        variables={"GOOGLE_APPLICATION_CREDENTIALS": str(path)},
    )
