"""A first policy, written from one sample token: it admits that token's workload, and nothing wider."""

import re
from textwrap import indent
from typing import Any

import msgspec

from carnet.authn.jws import UnverifiedToken
from carnet.authn.key_sets import KeySet
from carnet.authn.tokens import ClaimedSource, RegisteredClaims, registered_claims
from carnet.common.errors import Code, Refusal, quoted
from carnet.common.names import RESERVED_ROOT, split_spiffe_id
from carnet.common.urls import is_secure
from carnet.policy.checks.sources import IN_CLUSTER_ISSUER
from carnet.policy.matching import RISKY_GITHUB_EVENT
from carnet.policy.model import Attributes, Source, listed
from carnet_authoring.explain.from_token import caller_on_trust
from carnet_authoring.explain.platforms import is_for_another_reader, platform_of, unusable_defaults
from carnet_authoring.yamltext import as_yaml

EXAMPLE_DOMAIN = "example.com"
JWT_IDENTITY = "token"
AWS_IDENTITY = "aws"

# For each type of source: the attributes to match (the first that the token has, of each group),
# and those that name the workload.
_MATCHED = {
    "nomad": ("namespace", "job"),
    "kubernetes": ("namespace", "service_account"),
    "github": ("repository_id", "ref"),
    "gitlab": ("project_id", "ref_path ref"),
    "aws": ("role_arn account",),
    "spiffe": ("sub",),
    "oidc": ("sub",),
}
_NAMED_BY = {
    "nomad": "namespace job",
    "kubernetes": "namespace service_account",
    "github": "repository",
    "gitlab": "project_path",
    "spiffe": "path",
}

_POLICY = """\
# Carnet's policy: who gets which identities. What no rule allows is denied.
version: 1

# Every subject starts with this, and clouds pin subjects: choose it before you set up their trust.
trust_domain: {trust_domain}

# The platforms whose tokens Carnet accepts.
sources:
{sources}
# A caller is a workload if every attribute under one `where` matches.
workloads:
{workloads}
{attestors}# `carnet policy check` and `carnet policy apply` run these.
tests:
{tests}"""

_ATTESTORS = """\
# The broker cannot fetch this source's keys, so a bridge pushes them: see `carnet bridge --help`.
# Or give them here, with `carnet init --jwks FILE`.
attestors:
  bridge: {type: join_token}

"""


def starter_policy(
    token: UnverifiedToken, trust_domain: str, *, keys: KeySet | None = None, role_arn: str | None = None
) -> str:
    """Only the attributes that the rule matches are taken from the token."""
    if defaults := unusable_defaults(token):
        raise Refusal(Code.INVALID_REQUEST, "\n".join(["no policy could allow this token:", *defaults]))
    platform = platform_of(token)
    source = _source(platform, token, keys)
    typed = msgspec.convert(source, Source)
    attributes = caller_on_trust(ClaimedSource(platform, typed), token).attributes
    where = _where(platform, attributes)

    identities = {JWT_IDENTITY: {"type": "jwt", "audience": "example.com", "ttl": "15m"}}
    if role_arn is not None:
        identities[AWS_IDENTITY] = {"type": "aws", "role_arn": role_arn}
    workload = {"match": [{"source": platform, "where": where}], "identities": identities}
    first = next(iter(where))
    stranger = {**where, first: "0" if where[first] != "0" else "1"}
    tests = [
        {"source": platform, "attributes": caller, "identity": JWT_IDENTITY, "expect": expect}
        for caller, expect in ((dict(where), "allow"), (stranger, "deny"))
    ]
    return _POLICY.format(
        trust_domain=_yaml([trust_domain]).strip().removeprefix("- "),
        sources=_yaml({platform: source}),
        workloads=_yaml({_workload_name(platform, attributes): workload}),
        attestors=_ATTESTORS if "reported_by" in source else "",
        tests=_yaml(tests),
    )


def _source(platform: str, token: UnverifiedToken, keys: KeySet | None) -> dict[str, Any]:
    claims = registered_claims(token)
    source: dict[str, Any] = {"type": platform}
    if claims.iss:
        source["issuer"] = claims.iss
    elif platform != "spiffe":
        raise Refusal(Code.INVALID_REQUEST, "the token has no `iss`: have its platform name itself there")
    source["audience"] = _audience(claims)
    if platform == "spiffe" and (subject := split_spiffe_id(claims.sub or "")):
        source["trust_domain"] = subject[0]
    binding = token.claims.get("kubernetes.io")
    if isinstance(binding, dict) and "pod" not in binding:
        source["allow_unbound"] = True
    if keys:
        source["keys"] = {"type": "inline", "jwks": msgspec.json.decode(keys.json)}
    elif not is_secure(claims.iss or "") or IN_CLUSTER_ISSUER.fullmatch(claims.iss or ""):
        source |= {"keys": {"type": "pushed"}, "reported_by": "bridge"}
    return source


def _audience(claims: RegisteredClaims) -> str:
    audiences = listed(claims.aud)
    if not audiences:
        raise Refusal(Code.INVALID_REQUEST, "the token has no `aud`: request one with the audience carnet")
    return min(audiences, key=lambda one: (one != "carnet", is_for_another_reader(one, claims)))


def _where(platform: str, attributes: Attributes) -> dict[str, str]:
    where: dict[str, str] = {}
    for group in _MATCHED[platform]:
        present = [(name, value) for name in group.split() if isinstance(value := attributes.get(name), str)]
        if not present:
            message = f"this {platform} token has no {quoted(group.split()[-1])} to tell its workload by"
            raise Refusal(Code.INVALID_REQUEST, message)
        where |= dict(present[:1])
    if platform == "github" and attributes.get("event_name") == RISKY_GITHUB_EVENT:
        where["event_name"] = RISKY_GITHUB_EVENT
    return where


def _workload_name(platform: str, attributes: Attributes) -> str:
    """Only a suggestion, so unlike in a request it may be cleaned and cut."""
    text = "/".join(str(attributes.get(name, "")) for name in _NAMED_BY.get(platform, "").split())
    segments = [re.sub("[^a-zA-Z0-9_-]+", "-", segment)[:40] for segment in text.split("/") if segment][:4]
    return "/".join(segments if segments and segments[0] != RESERVED_ROOT else ["app", *segments])


def _yaml(value: object) -> str:
    """The library does the quoting, so a token's text stays text."""
    return indent(as_yaml(value), "  ")
