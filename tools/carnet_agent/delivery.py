"""What an output makes of a credential: files, variables and an AWS profile. Nothing here writes."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from carnet.api.schemas.public import Signed
from carnet.identities import gcp
from carnet.identities.gcp import external_account
from carnet_agent import svid_directory
from carnet_agent.batch import process_credentials, wrong_type
from carnet_agent.config import ALLOCATION, SOURCE, AgentAuth, Config, Output
from carnet_agent.files import absolute
from carnet_agent.state import Held, Place, digest

_PLACEHOLDER = re.compile(f"{re.escape(ALLOCATION)}|{re.escape(SOURCE)}")


class Layout:
    """Where one holder's files go. With no `place`, an attested agent's paths keep their placeholders."""

    def __init__(self, config: Config, place: Place | None = None) -> None:
        self._values = {ALLOCATION: place.allocation, SOURCE: place.source} if place else {}
        for_each = f"/{SOURCE}/{ALLOCATION}" if isinstance(config.auth, AgentAuth) else ""
        self._own = f"{config.state_dir}/files{for_each}"
        self._aws_config = config.aws_config_file or f"{self._own}/aws/config"
        self.aws_config = self.path(self._aws_config)

    def path(self, template: str) -> Path:
        return Path(
            _PLACEHOLDER.sub(lambda found: self._values.get(found[0], found[0]), str(absolute(template)))
        )

    def own(self, output: Output) -> str:
        """For a file that the config does not place."""
        return f"{self._own}/{digest(output.identity)[:8]}-{output.name}"

    def profile_file(self, output: Output) -> Path:
        return self.path(self._profile_file(output))

    def paths(self, output: Output) -> list[Path]:
        return list(map(self.path, self._templates(output)))

    def directories(self, output: Output) -> list[Path]:
        """Those that are named for the allocation, and so go with it."""
        parents = (
            str(parent) for template in self._templates(output) for parent in absolute(template).parents
        )
        return [self.path(parent) for parent in parents if ALLOCATION in parent]

    def _profile_file(self, output: Output) -> str:
        return f"{self._aws_config}.d/{output.aws_profile}"

    def _templates(self, output: Output) -> list[str]:
        if output.aws_profile:
            return [self._profile_file(output)]
        if output.google_credentials:
            return [output.google_credentials, f"{output.google_credentials}.jwt"]
        return [path for path in (output.file, output.directory) if path]


@dataclass(repr=False)
class Delivery:
    files: dict[Path, bytes] = field(default_factory=dict)
    directories: dict[Path, dict[str, str]] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    profiles: dict[str, dict[str, str]] = field(default_factory=dict)


def plan(output: Output, held: Held, layout: Layout) -> Delivery:
    """Refuses an identity whose type does not fit the output."""
    signed = held.signed
    if output.is_auto:
        output = _by_type(output, signed, layout)
    if output.aws_profile:
        return _aws(output.aws_profile, layout.profile_file(output), signed)
    if output.google_credentials:
        return _google(layout.path(output.google_credentials), signed)
    if output.directory:
        return _certificate(output, layout.path(output.directory), held)
    return _token(output, signed, layout) if output.destinations else Delivery()


def _by_type(output: Output, signed: Signed, layout: Layout) -> Output:
    if output.file and signed.type == "x509":
        return replace(output, file=None, directory=output.file)
    if not output.env:
        return output
    own = layout.own(output)
    match signed.type:
        case "aws":
            return replace(output, aws_profile=output.name)
        case "gcp" if signed.token:
            return replace(output, google_credentials=f"{own}.json")
        case "azure":
            return replace(output, env=False, azure=True)
        case "x509":
            return replace(output, directory=own, cf_instance=True)
    return output


def _token(output: Output, signed: Signed, layout: Layout) -> Delivery:
    delivery, secret = Delivery(), _secret(signed)
    if output.env:
        delivery.variables[f"CARNET_TOKEN_{output.name}"] = secret.decode()
    if output.file or output.azure:
        path = layout.path(output.file or f"{layout.own(output)}.jwt")
        delivery.files[path] = secret
    if output.azure:
        if signed.type != "azure":
            raise wrong_type(signed, "azure")
        delivery.variables |= {
            "AZURE_FEDERATED_TOKEN_FILE": str(path),
            "AZURE_CLIENT_ID": signed.settings["client_id"],
            "AZURE_TENANT_ID": signed.settings["tenant_id"],
        }
    return delivery


def _secret(signed: Signed) -> bytes:
    token = signed.token or (signed.credential and signed.credential.access_token)
    return token.encode() if token else process_credentials(signed)


def _aws(name: str, path: Path, signed: Signed) -> Delivery:
    """SDKs read keys in a profile only once. So it names a file, which they do read again."""
    if signed.type != "aws":
        raise wrong_type(signed, "aws")
    settings = signed.settings
    if signed.token:
        profile = {
            "role_arn": settings["role_arn"],
            "role_session_name": settings["session_name"],
            "web_identity_token_file": str(path),
        }
        if "sts_endpoint" in settings:
            profile["sts_endpoint"] = settings["sts_endpoint"]
    else:
        profile = {"credential_process": f"cat {shlex.quote(str(path))}"}
    if "region" in settings:
        profile["region"] = settings["region"]
    return Delivery(files={path: _secret(signed)}, profiles={name: profile})


def _google(path: Path, signed: Signed) -> Delivery:
    if signed.type != "gcp":
        raise wrong_type(signed, "gcp")
    settings, token_file = signed.settings, Path(f"{path}.jwt")
    impersonation_url = None
    if "service_account" in settings:
        usual = gcp.impersonation_url(settings["service_account"])
        impersonation_url = settings.get("impersonation_url", usual)
    token_url = settings.get("token_url", gcp.token_url())
    account = external_account(settings["audience"], token_url, str(token_file), impersonation_url)
    return Delivery(
        files={token_file: _secret(signed), path: msgspec.json.format(msgspec.json.encode(account))},
        variables={"GOOGLE_APPLICATION_CREDENTIALS": str(path)},
    )


def _certificate(output: Output, directory: Path, held: Held) -> Delivery:
    texts = (held.signed.certificate, held.key, held.bundle)
    contents = {name: text or "" for name, text in zip(svid_directory.NAMES, texts, strict=True)}
    variables = {f"CARNET_SVID_DIR_{output.name}": str(directory)}
    if output.cf_instance:
        variables["CF_INSTANCE_CERT"] = str(directory / svid_directory.CERTIFICATE)
        variables["CF_INSTANCE_KEY"] = str(directory / svid_directory.KEY)
    return Delivery(directories={directory: contents}, variables=variables)
