"""Every route of the HTTP API: who calls it, the schemas that it reads and writes, and how it refuses."""

from dataclasses import dataclass, field
from typing import Any, Literal

from carnet.admission.objects import AdmissionReply, AdmissionReview
from carnet.api.schemas import admin, keys, public
from carnet.common.errors import Code
from carnet.common.schema import Lenient
from carnet.keys import documents

Credential = Literal["platformToken", "agentProof", "operator"]


class OpenIdConfiguration(Lenient):
    """OpenID Connect Discovery 1.0."""

    issuer: str
    jwks_uri: str
    token_endpoint: str
    introspection_endpoint: str
    grant_types_supported: list[str]
    response_types_supported: list[str]
    subject_types_supported: list[str]
    id_token_signing_alg_values_supported: list[str]
    claims_supported: list[str]


class JwkSet(Lenient):
    """RFC 7517. A reader skips the keys that it cannot use."""

    keys: list[Any]


class SpiffeBundle(JwkSet):
    spiffe_sequence: int
    spiffe_refresh_hint: int


@dataclass(frozen=True)
class Route:
    key: str  # as in template.yaml
    name: str
    summary: str
    reply: type  # `str` for PEM text
    json: type | None = None
    form: type | None = None
    query: tuple[str, ...] = ()
    credentials: tuple[Credential, ...] = ()  # any one of them
    refusals: set[Code] = field(default_factory=set)


def _codes(names: str) -> set[Code]:
    return set(map(Code, names.split()))


_REQUEST = _codes("invalid_request too_large no_policy")
_TOKEN = _REQUEST | _codes("""
    token_missing token_malformed unknown_issuer wrong_audience ambiguous_source unknown_key bad_signature
    token_expired token_not_yet_valid token_lifetime invalid_attribute
""")
_ISSUING = _TOKEN | _codes("""
    no_matching_workload identity_not_found ambiguous_identity format_not_allowed allocation_stopped blocked
    cloud_refused
""")
_AGENT = _REQUEST | _codes("invalid_proof agent_banned agent_id_refused allocation_stopped blocked")
_ATTESTED = _AGENT | {Code.AGENT_MUST_REATTEST}
_REPORTER = _ATTESTED | {Code.NOT_REPORTER}
_POLICY_CHANGE = "invalid_policy version_conflict needs_confirmation"


def _document(document: str, name: str, summary: str, reply: type, refusals: str = "") -> Route:
    return Route(f"GET {documents.path_of(document)}", name, summary, reply, refusals=_codes(refusals))


def _admin(
    key: str,
    name: str,
    summary: str,
    reply: type,
    json: type | None = None,
    refusals: str = "",
    query: tuple[str, ...] = (),
) -> Route:
    return Route(
        key.replace(" ", " /v1/admin/"),
        name,
        summary,
        reply,
        json,
        query=query,
        credentials=("operator",),
        refusals=_REQUEST | _codes(f"not_operator {refusals}"),
    )


_DISCOVERY = [
    _document(documents.OPENID_CONFIGURATION, "discover", "Find the keys and endpoints", OpenIdConfiguration),
    _document(documents.JWKS, "getKeys", "Get the keys that verify Carnet's JWTs", JwkSet),
    _document(documents.SPIFFE_BUNDLE, "getBundle", "Get the JWT keys and the X.509 roots", SpiffeBundle),
    _document(documents.ROOTS, "getRoots", "Get the X.509 roots as PEM", str, "not_found"),
]

_WORKLOADS = [
    Route(
        "POST /v1/token",
        "exchangeToken",
        "Exchange a platform token for a JWT or an access token (RFC 8693)",
        public.TokenReply,
        form=public.TokenRequest,
        refusals=_ISSUING | {Code.UNSUPPORTED_GRANT_TYPE},
    ),
    Route(
        "GET /v1/aws/credentials/{identity+}",
        "getAwsCredentials",
        "Get AWS credentials, as an SDK's container provider does",
        public.AwsCredentials,
        credentials=("platformToken",),
        refusals=_ISSUING,
    ),
    Route(
        "POST /v1/identities",
        "getIdentities",
        "Get several identities, each signed or rejected by itself",
        public.BatchReply,
        json=public.BatchRequest,
        credentials=("platformToken", "agentProof"),
        refusals=_TOKEN | _ATTESTED,
    ),
    Route(
        "POST /v1/introspect",
        "introspect",
        "Ask whether one of Carnet's JWTs still stands (RFC 7662)",
        public.Introspection,
        form=public.IntrospectionRequest,
        refusals=_REQUEST,
    ),
]

_AGENTS = [
    Route(
        "POST /v1/agents/attest",
        "attest",
        "Become an agent, by a join token or a host's token",
        public.AttestReply,
        json=public.AttestRequest,
        credentials=("agentProof",),
        refusals=_TOKEN | _AGENT | _codes("unknown_attestor evidence_refused evidence_used"),
    ),
    Route(
        "GET /v1/agents/allocations",
        "listOwnAllocations",
        "List the running allocations that are placed on this agent",
        public.AllocationPage,
        query=("cursor",),
        credentials=("agentProof",),
        refusals=_ATTESTED,
    ),
    Route(
        "PUT /v1/sources/{source}/keys",
        "pushKeys",
        "Replace a source's public keys, as its reporter",
        public.KeysReply,
        json=JwkSet,
        credentials=("agentProof",),
        refusals=_REPORTER | {Code.INVALID_KEY_SET},
    ),
    Route(
        "POST /v1/sources/{source}/allocations",
        "report",
        "Report a source's allocations as running or stopped",
        public.ReportReply,
        json=public.Report,
        credentials=("agentProof",),
        refusals=_REPORTER | _codes("invalid_attribute not_stoppable agent_not_found"),
    ),
    Route(
        "GET /v1/sources/{source}/allocations",
        "listRunning",
        "List a source's running allocations, as its reporter",
        public.AllocationPage,
        query=("cursor",),
        credentials=("agentProof",),
        refusals=_REPORTER,
    ),
]

_KUBERNETES = [
    Route(
        "POST /v1/admission/{source}",
        "admit",
        "Give a pod its credentials, as a mutating admission webhook",
        AdmissionReply,
        json=AdmissionReview,
        refusals=_codes("invalid_request too_large"),  # a pod is denied inside a 200
    )
]

# fmt: off
_OPERATORS = [
    _admin("GET stack", "describeStack", "Describe the stack", admin.StackInfo),
    _admin("GET policy", "getPolicy", "Get a policy, and the history of policies",
           admin.PolicyReply, refusals="not_found", query=("version",)),
    _admin("PUT policy", "applyPolicy", "Put a compiled policy in force",
           admin.ApplyReply, admin.ApplyRequest, _POLICY_CHANGE),
    _admin("POST policy/rollback", "rollBackPolicy", "Put an earlier policy back in force",
           admin.ApplyReply, admin.RollbackRequest, f"{_POLICY_CHANGE} not_found"),
    _admin("GET sources", "listSources", "List the sources, with their keys and reporters", admin.SourceList),
    _admin("GET allocations", "listAllocations", "List allocations",
           public.AllocationPage, refusals="unknown_source", query=("source", "status", "cursor")),
    _admin("POST allocations/register", "registerAllocation", "Place a scheduler's allocation on an agent",
           public.AllocationView, admin.RegisterRequest,
           "unknown_source agent_not_found invalid_attribute allocation_stopped allocation_conflict"),
    _admin("POST allocations/stop", "stopAllocation", "Stop an allocation, for good",
           admin.Aftermath, admin.StopRequest, "unknown_source invalid_attribute not_stoppable"),
    _admin("GET blocks", "listBlocks", "List the blocks", admin.BlockList),
    _admin("POST block", "block", "Block a workload, identity, source, key, allocation or token",
           admin.Aftermath, admin.BlockRequest, "unknown_source"),
    _admin("POST unblock", "unblock", "Lift a block", admin.UnblockReply, admin.UnblockRequest),
    _admin("GET agents", "listAgents", "List agents", admin.AgentPage, query=("cursor",)),
    _admin("POST agents/token", "makeJoinToken", "Make a single-use join token",
           admin.JoinTokenReply, admin.JoinTokenRequest, "unknown_attestor"),
    _admin("POST agents/ban", "banAgent", "Ban an agent, for good",
           admin.AgentRemoved, admin.AgentRequest, "agent_not_found"),
    _admin("POST agents/evict", "evictAgent", "Make an agent attest again",
           admin.AgentRemoved, admin.AgentRequest, "agent_not_found agent_banned"),
    _admin("GET keys", "listKeys", "List the signing keys", keys.KeyList),
    _admin("POST keys/rotate", "rotateKey", "Make the prepared key the active one",
           keys.KeyList, keys.RotateRequest, "key_not_ready key_not_found"),
    _admin("POST keys/revoke", "revokeKey", "Unpublish a key at once",
           keys.KeyList, keys.RevokeRequest, "key_not_found"),
]
# fmt: on

ROUTES_BY_CALLER = {
    "discovery": _DISCOVERY,
    "workloads": _WORKLOADS,
    "agents": _AGENTS,
    "kubernetes": _KUBERNETES,
    "operators": _OPERATORS,
}
