"""What a workload needs for one identity, whatever its platform."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from carnet.common.errors import Code, Refusal, quoted
from carnet.common.problems import suggestion
from carnet.common.templates import placeholders
from carnet.identities.gcp import external_account
from carnet.policy.model import AwsIdentity, GcpIdentity, Identity, Policy, Rule, SchedulerSource, Source
from carnet.sources.base import source_type

AWS_TOKEN_FILE = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"
GOOGLE_CREDENTIALS = "GOOGLE_APPLICATION_CREDENTIALS"


@dataclass(frozen=True)
class Task:
    """What the user runs."""

    url: str  # the broker's, from `plain_url`
    command: list[str]
    image: str | None
    driver: str | None
    token_file: str
    attestor: str | None


@dataclass(frozen=True)
class SnippetContext:
    workload: str  # as written, with any `${...}`
    short_name: str
    identity: Identity
    source_name: str
    source: Source
    rule: Rule

    @property
    def name(self) -> str:
        """In full where that is known, so that no later workload can make it ambiguous."""
        return self.short_name if placeholders(self.workload) else f"{self.workload}/{self.short_name}"

    @property
    def audience(self) -> str:
        return "" if isinstance(self.source, SchedulerSource) else self.source.audience

    @property
    def sdk_asks_itself(self) -> bool:
        """The SDKs of AWS and Google can call the broker. For the rest, `carnet` runs the command."""
        return isinstance(self.identity, AwsIdentity | GcpIdentity)

    def example_of(self, attribute: str, otherwise: str) -> str:
        """A value of `attribute` that fits the rule's `where`."""
        condition = self.rule.where.get(attribute, otherwise)
        value = condition[0] if isinstance(condition, list) else condition
        return value if isinstance(value, str) else value.glob.replace("**", "*").replace("*", otherwise)

    @property
    def heading(self) -> str:
        return f"Settings for {self.workload}/{self.short_name}, from source {self.source_name}."

    def notes(self, *, by_agent: bool) -> list[str]:
        conditions = ", ".join(self.rule.where)
        return [
            self.heading,
            f"The policy's rule goes by {conditions}.",
            _agent_note(self) if by_agent else _SDK_NOTES[self.identity.type],
        ]


_SDK_NOTES = {
    "aws": "The AWS SDK asks the broker itself (boto3 from 1.42.5), unless it finds other credentials first.",
    "gcp": "Google's client asks the broker itself.",
}


def _agent_note(context: SnippetContext) -> str:
    gives = {
        "jwt": f"the JWT in $CARNET_TOKEN_{context.short_name}",
        "aws": "the default AWS profile",
        "gcp": f"${GOOGLE_CREDENTIALS}",
        "azure": "$AZURE_FEDERATED_TOKEN_FILE, $AZURE_CLIENT_ID and $AZURE_TENANT_ID",
        "x509": f"a certificate and its key in $CARNET_SVID_DIR_{context.short_name}",
    }
    return f"`carnet` must be installed there. It runs the command with {gives[context.identity.type]}."


def find_context(
    policy: Policy, wanted: str, platform: str | None, source_name: str | None
) -> SnippetContext:
    """`platform` is a type of source, or None for any."""
    workload, name = _find_identity(policy, wanted)
    entry = policy.workloads[workload]
    rules: dict[str, Rule] = {}
    for rule in entry.match:
        for source in rule.sources:
            rules.setdefault(source, rule)
    fitting = [
        source
        for source in rules
        if platform in (None, source_type(policy.sources[source])) and source_name in (None, source)
    ]
    if len(fitting) > 1:
        raise unfit(f"{workload} runs on {' and '.join(fitting)}: choose one with --source")
    if not fitting:
        asked = " ".join(filter(None, [platform, "source", source_name and quoted(source_name)]))
        offered = ", ".join(f"{source} ({source_type(policy.sources[source])})" for source in rules)
        raise unfit(f"{workload} matches no {asked}: it runs on {offered}")
    source = fitting[0]
    return SnippetContext(
        workload, name, entry.identities[name], source, policy.sources[source], rules[source]
    )


def _find_identity(policy: Policy, wanted: str) -> tuple[str, str]:
    declared = {
        f"{workload}/{name}": (workload, name)
        for workload, entry in policy.workloads.items()
        for name in entry.identities
    }
    found = [full for full, (_, name) in declared.items() if wanted in (full, name)]
    if len(found) > 1:
        raise unfit(f"several workloads have {quoted(wanted)}: name it in full, as in {found[0]}")
    if not found:
        names = {*declared, *(name for _, name in declared.values())}
        raise unfit(
            f"the policy has no identity {quoted(wanted)}: {suggestion(wanted, names, otherwise='add it')}"
        )
    return declared[found[0]]


def unfit(message: str) -> Refusal:
    """No snippet can be written for what was asked."""
    return Refusal(Code.INVALID_REQUEST, message)


def plain_url(url: str) -> str:
    """With nothing left that a platform would take for a variable or a template."""
    return quote(url.rstrip("/"), safe="%/:@[]")


def sdk_variables(context: SnippetContext, url: str) -> dict[str, str]:
    """All but those that name a file."""
    variables = {}
    if isinstance(identity := context.identity, AwsIdentity):
        variables["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{url}/v1/aws/credentials/{context.name}"
        if identity.region:
            variables |= {"AWS_REGION": identity.region, "AWS_DEFAULT_REGION": identity.region}
        if identity.sts_endpoint:  # such stores serve S3 at the same address
            variables["AWS_ENDPOINT_URL_S3"] = plain_url(identity.sts_endpoint)
    if isinstance(identity, GcpIdentity):
        variables["GOOGLE_CLOUD_PROJECT"] = identity.provider.split("/")[1]
    return variables


def google_credentials(
    context: SnippetContext, url: str, token_path: str, escape: Callable[[str], str] = str
) -> str:
    """An `external_account` file. `token_path` is in the platform's syntax; `escape` is for the rest."""
    marker = "<token>"
    account = external_account(context.name, f"{url}/v1/token", marker)
    return token_path.join(map(escape, json.dumps(account, indent=2).split(marker)))


def exec_words(context: SnippetContext, url: str) -> list[str]:
    """To be followed by where the platform's token is, `--` and the user's command."""
    return ["carnet", "exec", "--url", url, "--identity", context.name]
