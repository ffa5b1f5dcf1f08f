"""The `azure` output: a token file, and the variables that `WorkloadIdentityCredential` reads."""

from msgspec.structs import replace

from carnet.api.schemas.public import Signed
from carnet.common.errors import Code, Refusal
from carnet.identities.facts import OutputKind
from carnet_agent.config import OutputConfig
from carnet_agent.identity_types import require_kind
from carnet_agent.outputs import plain_token
from carnet_agent.outputs.base import Rendered
from carnet_agent.outputs.layout import FileLayout


def render(output: OutputConfig, signed: Signed, layout: FileLayout) -> Rendered:
    require_kind(signed, OutputKind.AZURE_TOKEN_FILE)
    if not signed.token:
        message = "azure-identity needs a JWT, and this is an access token"
        raise Refusal(
            Code.FORMAT_NOT_ALLOWED, f"{message}: use `file` or `env`, or an identity with no `scope`"
        )
    file = output.file or f"{layout.default_path(output)}.jwt"
    rendered = plain_token.render(replace(output, file=file), signed, layout)
    rendered.variables |= {
        "AZURE_FEDERATED_TOKEN_FILE": str(layout.path(file)),
        "AZURE_CLIENT_ID": signed.settings["client_id"],
        "AZURE_TENANT_ID": signed.settings["tenant_id"],
    }
    return rendered
