"""The policy's JSON Schema, for editors. It is as lenient about scalars as the loader is."""

from typing import Any

import msgspec

from carnet.policy.model import Policy
from carnet_authoring.yamlshape import BOOLEANS

# An editor reads unquoted 77, true and null as such. The loader keeps them as text.
_TEXT = ["string", "number", "boolean", "null"]
_BOOLEAN_WORDS = [spell(word) for word in BOOLEANS for spell in (str.lower, str.title, str.upper)]

# By field, or by `Class.field` where one name has several meanings.
DESCRIPTIONS = {
    "version": "The version of the policy's format: 1.",
    "Policy.trust_domain": "Every subject starts spiffe://<trust_domain>/, so clouds depend on it.",
    "sources": "By name, the platforms whose word Carnet takes about what is running.",
    "workloads": "By name, such as payments/settle or apps/${namespace}: who matches, and what they get.",
    "attestors": "By name, the ways for a host's agent or a cluster's bridge to prove itself.",
    "agent_ids": "What happens to an agent ID outside /spire/agent/<attestor>/.",
    "tests": "Requests that must be allowed or denied. A policy that fails one cannot be applied.",
    "audience": "The `aud` that tokens must carry. With the issuer, it selects this source.",
    "issuer": "The tokens' `iss`, compared exactly. A list gives several spellings.",
    "keys": "Where the public keys come from. By default, the issuer's discovery document.",
    "attributes": "More attributes for rules, each a name and a JSON pointer into the token's claims.",
    "allocation": "The attribute that names one running instance, in place of this type's own.",
    "ca_pem": "PEM certificates of a private CA to trust when fetching this source's keys.",
    "shared": "Strangers can get tokens from this issuer, so every rule must pin an owner's id.",
    "reported_by": "The attestor whose agents may push this source's keys and report its allocations.",
    "allow_unbound": "Accept tokens that are bound to no pod.",
    "app_label": "The pod label by which the webhook gives each app a service account of its own.",
    "SpiffeSource.trust_domain": "The trust domain of the JWT-SVIDs to accept.",
    "SchedulerSource.attributes": "The names of the attributes that its allocations are registered with.",
    "url": "The HTTPS URL of a JWKS or a SPIFFE bundle.",
    "jwks": "A JWKS of public keys, as a mapping or as JSON text.",
    "match": "A caller is this workload if any one of these rules matches.",
    "identities": "By name, the credentials that this workload may get.",
    "same_across_sources": "Callers of different sources that render this name alike are the same app.",
    "Rule.source": "The source, or the sources, whose callers this rule is about.",
    "where": "Attributes that must all match: each a value, a list (any of) or {glob: ...}.",
    "except": "Callers to leave out: those that match all of these attributes. A list gives several.",
    "glob": "A pattern for the whole value. * stops at /, and ** does not.",
    "ttl": "The credential's lifetime, such as 15m or 1h. At most 24h.",
    "JwtIdentity.audience": "The `aud` of the JWT: who will read it.",
    "claims": "More claims for the JWT. A value may hold ${attribute}.",
    "role_arn": "The IAM role to assume. Its name may hold ${attribute}.",
    "region": "The region whose STS to call. By default, the broker's.",
    "session_tags": "Tags for the session, up to 50. A value may hold ${attribute}.",
    "source_identity": "The session's source identity, as CloudTrail shows it. It may hold ${attribute}.",
    "session_policy": "An IAM policy that narrows the session, as a mapping or as JSON text.",
    "sts_endpoint": "The URL of an STS other than AWS's, such as MinIO's. It needs its own `audience`.",
    "AwsIdentity.audience": "The `aud` that `sts_endpoint` expects.",
    "provider": "projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/ID",
    "service_account": "The service account to impersonate. The part before @ may hold ${attribute}.",
    "scopes": "OAuth scopes that narrow the access token.",
    "tenant_id": "The Entra directory's GUID, or one of its domains.",
    "client_id": "The GUID of the application or managed identity.",
    "scope": "The resource that the access token is for, followed by /.default.",
    "dns_names": "DNS names for the certificate. A name may hold ${attribute}.",
    "JwtAttestor.source": "The source whose tokens serve as evidence.",
    "JwtAttestor.audience": "The `aud` of the evidence. It must differ from that of workloads' tokens.",
    "path": "The whole path of an agent's ID. It may hold ${attribute}.",
    "once": "Trust on first use: the first key to show this evidence keeps it.",
    "PolicyTest.source": "The source of the imagined caller.",
    "PolicyTest.attributes": "The attributes of the imagined caller.",
    "identity": "The identity asked for: its short name, or WORKLOAD/NAME.",
    "expect": "Whether the policy must allow or deny the request.",
    "type": "Which kind this is. It decides what other keys are allowed.",
}


def policy_schema() -> dict[str, Any]:
    generated = msgspec.json.schema(Policy)
    for name, definition in generated["$defs"].items():
        for field, member in definition["properties"].items():
            member["description"] = DESCRIPTIONS.get(f"{name}.{field}") or DESCRIPTIONS[field]
            _loosen(member)
            if member.get("type") in ("array", "object"):
                member["type"] = [member["type"], "null"]  # a section with every entry commented out
    generated["$defs"]["Policy"]["properties"]["version"]["enum"].append("1")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Carnet policy", **generated}


def _loosen(schema: dict[str, Any]) -> None:
    schema.pop("discriminator", None)  # OpenAPI's word, which strict validators refuse
    if schema.get("type") == "string":
        schema["type"] = _TEXT
    elif schema.get("type") == "boolean":
        schema["anyOf"] = [{"type": schema.pop("type")}, {"enum": _BOOLEAN_WORDS}]
        return
    for inner in (schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ())):
        if isinstance(inner, dict):
            _loosen(inner)
