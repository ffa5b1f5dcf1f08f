"""The shape of a policy. `checks` holds what a shape cannot say."""

from typing import Any, ClassVar, Literal

from msgspec import field

from carnet.common.durations import parse_duration
from carnet.common.schema import Lenient, Strict

GITHUB_ISSUER = "https://token.actions.githubusercontent.com"

Attributes = dict[str, str | list[str]]


def listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


class Glob(Strict):
    """`*` stops at `/`, and `**` does not."""

    glob: str


Value = str | Glob | list[str | Glob]
Where = dict[str, Value]


class DiscoveryKeys(Strict, tag="discovery"):
    """Fetched from the `jwks_uri` of the issuer's discovery document."""


class UrlKeys(Strict, tag="url"):
    url: str


class InlineKeys(Strict, tag="inline"):
    jwks: str | dict[str, Any]


class PushedKeys(Strict, tag="pushed"):
    """Sent by an agent of the source's `reported_by`."""


Keys = DiscoveryKeys | UrlKeys | InlineKeys | PushedKeys


class TokenSource(Strict, kw_only=True):
    """A platform that signs tokens for what it runs."""

    audience: str
    issuer: str | list[str] = []
    keys: Keys = DiscoveryKeys()
    attributes: dict[str, str] = {}
    allocation: str | None = None
    ca_pem: str | None = None
    shared: bool = False
    reported_by: str | None = None

    @property
    def issuers(self) -> list[str]:
        return listed(self.issuer)


class NomadSource(TokenSource, tag="nomad"):
    pass


class KubernetesSource(TokenSource, tag="kubernetes", kw_only=True):
    allow_unbound: bool = False
    app_label: str | None = None


class GitHubSource(TokenSource, tag="github", kw_only=True):
    issuer: str | list[str] = GITHUB_ISSUER


class GitLabSource(TokenSource, tag="gitlab", kw_only=True):
    issuer: str | list[str] = "https://gitlab.com"


class SpiffeSource(TokenSource, tag="spiffe", kw_only=True):
    trust_domain: str


class AwsSource(TokenSource, tag="aws"):
    pass


class OidcSource(TokenSource, tag="oidc"):
    pass


class SchedulerSource(Strict, tag="scheduler"):
    """A platform with no tokens: its allocations are registered, and placed on agents."""

    attributes: list[str] = []
    reported_by: str | None = None


Source = (
    NomadSource
    | KubernetesSource
    | GitHubSource
    | GitLabSource
    | SpiffeSource
    | AwsSource
    | OidcSource
    | SchedulerSource
)


class BaseIdentity(Strict, kw_only=True):
    type: ClassVar[str]
    ttl: str = "1h"

    @property
    def seconds(self) -> int:
        return parse_duration(self.ttl)


class JwtIdentity(BaseIdentity, tag="jwt", kw_only=True):
    type = "jwt"
    audience: str
    claims: dict[str, str | list[str]] = {}


class AwsIdentity(BaseIdentity, tag="aws", kw_only=True):
    type = "aws"
    role_arn: str
    region: str | None = None
    session_tags: dict[str, str] = {}
    source_identity: str | None = None
    session_policy: str | dict[str, Any] | None = None
    sts_endpoint: str | None = None
    audience: str = "sts.amazonaws.com"


class GcpIdentity(BaseIdentity, tag="gcp", kw_only=True):
    type = "gcp"
    provider: str
    service_account: str | None = None
    scopes: list[str] = []

    @property
    def audience(self) -> str:
        return f"//iam.googleapis.com/{self.provider}"


class AzureIdentity(BaseIdentity, tag="azure", kw_only=True):
    type = "azure"
    audience: ClassVar[str] = "api://AzureADTokenExchange"
    tenant_id: str
    client_id: str
    scope: str = "https://management.azure.com/.default"


class X509Identity(BaseIdentity, tag="x509", kw_only=True):
    type = "x509"
    dns_names: list[str] = []


Identity = JwtIdentity | AwsIdentity | GcpIdentity | AzureIdentity | X509Identity


class Rule(Strict):
    """Matches when every attribute of `where` does, unless every attribute of an `except` does too."""

    source: str | list[str]
    where: Where
    except_: Where | list[Where] = field(default_factory=list, name="except")

    @property
    def sources(self) -> list[str]:
        return listed(self.source)

    @property
    def exceptions(self) -> list[Where]:
        return [self.except_] if isinstance(self.except_, dict) else self.except_


class Workload(Strict):
    match: list[Rule]
    identities: dict[str, Identity]
    same_across_sources: bool = False


class JoinTokenAttestor(Strict, tag="join_token"):
    """Admits whoever holds a single-use token from `carnet agents token`."""


class JwtAttestor(Strict, tag="jwt"):
    """Admits a host by a token of `source`, made for an audience of its own."""

    source: str
    audience: str
    where: Where
    path: str | None = None
    once: bool = False


Attestor = JoinTokenAttestor | JwtAttestor


class PolicyTest(Strict):
    """One entry of `tests`."""

    source: str
    attributes: Attributes
    identity: str
    expect: Literal["allow", "deny"]


class Policy(Strict):
    version: Literal[1]
    trust_domain: str
    sources: dict[str, Source] = {}
    workloads: dict[str, Workload] = {}
    attestors: dict[str, Attestor] = {}
    agent_ids: Literal["log_only", "enforce_new", "enforce"] = "enforce"
    tests: list[PolicyTest] = []


class CompiledPolicy(Lenient):
    """What is stored, as gzipped JSON, under the hash of that JSON."""

    format: Literal[1]
    policy: Policy
    rule_lines: dict[str, list[int]] = {}  # for each workload, where its rules stand in the file
