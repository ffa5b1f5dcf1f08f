"""Sources: whose tokens they take, where their keys come from, and what they say of a caller."""

import re
from urllib.parse import urlsplit

from cryptography import x509

from carnet.authn.key_sets import KeySet
from carnet.common import names
from carnet.common.errors import Refusal, quoted
from carnet.common.problems import DataPath, Problem, suggestion, warning
from carnet.common.text_checks import (
    Problems,
    check_exact,
    check_syntax,
    check_trust_domain,
    check_url,
    syntax,
)
from carnet.common.urls import discovery_issuer, is_secure
from carnet.policy.matching import RISKY_GITHUB_EVENT
from carnet.policy.model import (
    GITHUB_ISSUER,
    AwsSource,
    DiscoveryKeys,
    GitHubSource,
    InlineKeys,
    JwtAttestor,
    KubernetesSource,
    NomadSource,
    Policy,
    PushedKeys,
    SchedulerSource,
    Source,
    SpiffeSource,
    TokenSource,
    UrlKeys,
)
from carnet.sources.base import GITHUB_PROPERTY_PREFIX, built_in_attributes, has_attribute

MAX_ISSUERS = 32
CALLER_VALUES = ("source", "allocation")  # `${...}` may name these, so no attribute may
ATTRIBUTE = syntax("[a-zA-Z0-9_.-]{1,128}", "1 to 128 letters, digits and _ . -")

# What platforms put in the tokens that they make for some other reader.
AUDIENCES_OF_OTHERS = {
    "nomadproject.io": "Nomad's own API",
    "https://kubernetes.default.svc": "the Kubernetes API",
    "https://kubernetes.default.svc.cluster.local": "the Kubernetes API",
    "sts.amazonaws.com": "AWS STS",
    "api://AzureADTokenExchange": "Microsoft Entra",
}

IN_CLUSTER_ISSUER = re.compile(r"https://kubernetes\.default\.svc\b.*")

_MISTAKEN_ISSUERS = {
    **dict.fromkeys((f"{GITHUB_ISSUER}/", "https://github.com", "https://github.com/"), GITHUB_ISSUER),
    "https://gitlab.com/": "https://gitlab.com",
}
_LABEL_KEY = syntax(
    r"([a-z0-9.-]{1,253}/)?[a-zA-Z0-9]([a-zA-Z0-9_.-]{0,61}[a-zA-Z0-9])?", "a label's key, such as app"
)
_CLUSTER_IDS = ("allocation_id", "pod_uid")
_POINTER = re.compile(r"(/([^/~]|~[01])+)+")


def check_sources(policy: Policy, own_issuer: str | None) -> Problems:
    selected: dict[tuple[str, str], str] = {}
    for name, source in policy.sources.items():
        path: DataPath = ("sources", name)
        yield from check_syntax(path, name, names.NAME, "a source's name")
        yield from _reporter((*path, "reported_by"), policy, name, source)
        if isinstance(source, SchedulerSource):
            for at, attribute in enumerate(source.attributes):
                yield from _attribute_name((*path, "attributes", at), attribute)
            continue
        yield from _issuers(path, source, own_issuer)
        yield from _audience((*path, "audience"), source)
        yield from _keys(path, source, own_issuer)
        yield from _private_ca((*path, "ca_pem"), source)
        yield from _attributes(path, source)
        others = (selected.setdefault((issuer, source.audience), name) for issuer in selectors(source))
        if clashes := [other for other in others if other != name]:
            message = f"the source {quoted(clashes[0])} has the same issuer and audience"
            yield Problem((*path, "audience"), f"{message}: give each an audience of its own")


def selectors(source: TokenSource) -> list[str]:
    """What, with an audience, leads a token to this source. A JWT-SVID may have only its trust domain."""
    domain = [names.spiffe_id(source.trust_domain)] if isinstance(source, SpiffeSource) else []
    return [*source.issuers, *domain]


def known_attributes(source: Source | TokenSource) -> set[str]:
    return {*source.attributes, *(() if isinstance(source, SchedulerSource) else built_in_attributes(source))}


def unknown_source(path: DataPath, policy: Policy, name: str) -> Problem:
    fix = suggestion(name, policy.sources, otherwise="declare it under `sources`")
    return Problem(path, f"unknown source {quoted(name)}: {fix}")


def unknown_attribute(path: DataPath, source_name: str, source: Source | TokenSource, name: str) -> Problem:
    declare = "declare it in the source's `attributes`"
    by_claim = {} if isinstance(source, SchedulerSource) else {v[1:]: k for k, v in source.attributes.items()}
    if name in by_claim:
        fix = f"that claim is declared as {quoted(by_claim[name])}"
    else:
        fix = suggestion(name, known_attributes(source), otherwise=declare)
    if fix.startswith("use"):
        fix += f"; or {declare}"
    return Problem(path, f"the source {quoted(source_name)} has no attribute {quoted(name)}: {fix}")


def pointer_to(claim: str) -> str:
    return "/" + claim.replace("~", "~0").replace("/", "~1")


def _reporter(path: DataPath, policy: Policy, name: str, source: Source) -> Problems:
    pushed = isinstance(source, TokenSource) and isinstance(source.keys, PushedKeys)
    if source.reported_by is None:
        if pushed:
            fix = "add `reported_by`, naming the attestor whose agents may push them"
            yield Problem((*path[:-1], "keys"), f"nobody may push these keys: {fix}")
        return
    if isinstance(source, NomadSource | KubernetesSource) and source.allocation not in (None, *_CLUSTER_IDS):
        message = "a bridge knows allocations by the cluster's own ids, and would stop any others"
        yield Problem((*path[:-1], "allocation"), f"{message}: remove `allocation` or `reported_by`")
    attestor = policy.attestors.get(source.reported_by)
    if attestor is None:
        fix = suggestion(source.reported_by, policy.attestors, otherwise="declare it under `attestors`")
        yield Problem(path, f"unknown attestor {quoted(source.reported_by)}: {fix}")
    elif pushed and isinstance(attestor, JwtAttestor) and attestor.source == name:
        message = "this attestor needs the very keys that its agents are to push"
        yield Problem(path, f"{message}: use a join_token attestor, or a token of another source")


def _issuers(path: DataPath, source: TokenSource, own_issuer: str | None) -> Problems:
    if isinstance(source, SpiffeSource):
        yield from check_trust_domain((*path, "trust_domain"), source.trust_domain)
    elif not source.issuers:
        yield Problem((*path, "issuer"), "there is no issuer: add `issuer`, exactly as in its tokens' `iss`")
    if len(source.issuers) > MAX_ISSUERS:
        message = f"a source takes {MAX_ISSUERS} issuers at most, as they share its keys"
        yield Problem((*path, "issuer"), f"{message}: give the others sources of their own")
    for at, issuer in enumerate(source.issuers):
        where = (*path, "issuer", at) if isinstance(source.issuer, list) else (*path, "issuer")
        yield from check_exact(where, issuer)
        if _is_ours(issuer, own_issuer):
            yield Problem(where, "this is the broker's own issuer: give the platform's, as in its `iss`")
        elif issuer.endswith("/.well-known/openid-configuration"):
            yield Problem(where, "this is the discovery document: remove /.well-known/openid-configuration")
        elif (meant := _MISTAKEN_ISSUERS.get(issuer)) and meant not in source.issuers:
            yield warning(where, f"no token has this `iss`: write {meant}")
        elif f"{issuer}/".startswith(f"{GITHUB_ISSUER}/") and not isinstance(source, GitHubSource):
            message = f"as this type, a {RISKY_GITHUB_EVENT} run matches rules that do not name it"
            yield warning(where, f"{message}: use `type: github`")


def _audience(path: DataPath, source: TokenSource) -> Problems:
    yield from check_exact(path, source.audience)
    reader = AUDIENCES_OF_OTHERS.get(source.audience)
    if isinstance(source, KubernetesSource) and source.audience in source.issuers:
        reader = "the Kubernetes API"
    if reader:
        yield warning(path, f"tokens meant for {reader} would work here too: use an audience such as carnet")


def _keys(path: DataPath, source: TokenSource, own_issuer: str | None) -> Problems:
    match source.keys:
        case DiscoveryKeys():
            issuer = discovery_issuer(source.issuers)
            if issuer is not None:
                yield from check_url((*path, "issuer"), issuer)
            if IN_CLUSTER_ISSUER.fullmatch(issuer or ""):
                message = "only the cluster can resolve this name, so the broker cannot fetch keys from it"
                yield warning((*path, "issuer"), f"{message}: set `keys` to type pushed, inline or url")
            if (issuer is None and selectors(source)) or set(issuer or "") & set("?#"):
                message = "discovery needs an issuer that is a URL, with no query"
                fix = "list one, or set `keys` to type url, inline or pushed"
                yield Problem((*path, "issuer"), f"{message}: {fix}")
        case UrlKeys(url=url):
            yield from check_url((*path, "keys", "url"), url)
            if _is_ours(url, own_issuer):
                yield Problem((*path, "keys", "url"), "these are the broker's own keys: give the platform's")
        case InlineKeys(jwks=jwks):
            if problem := _inline_keys_problem(jwks):
                yield Problem((*path, "keys", "jwks"), problem)


def _inline_keys_problem(jwks: str | dict[str, object]) -> str | None:
    try:
        keys = KeySet.parse(jwks)
    except Refusal as refusal:
        return f'{refusal.message}: paste the whole key set, as {{"keys": [...]}}'
    if keys.has_secrets:
        return "this holds a private or symmetric key: keep only public keys, and replace the one now exposed"
    if not keys.keys:
        return "no key here can verify a token: give a signing key of type RSA (2048 to 8192 bits), EC or OKP"
    return None


def _is_ours(url: str, own_issuer: str | None) -> bool:
    """Whether `url` lies at or under the broker's issuer, however its host and port are spelt."""
    if own_issuer is None or not (is_secure(url) and is_secure(own_issuer)):
        return url == own_issuer
    return _canonical(url).startswith(_canonical(own_issuer))


def _canonical(url: str) -> str:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return f"{(parts.hostname or '').rstrip('.')}:{port}{parts.path.rstrip('/')}/"


def _private_ca(path: DataPath, source: TokenSource) -> Problems:
    if source.ca_pem is None:
        return
    if "PRIVATE KEY" in source.ca_pem:
        yield Problem(path, "this holds a private key: keep only the CA's certificate")
        return
    try:
        x509.load_pem_x509_certificates(source.ca_pem.encode("ascii"))
    except (ValueError, x509.InvalidVersion):
        fix = "paste the certificate itself, from -----BEGIN CERTIFICATE-----, below `ca_pem: |`"
        yield Problem(path, f"this is not a PEM certificate: {fix}")
    if isinstance(source.keys, InlineKeys | PushedKeys):
        yield warning(path, "these keys are never fetched, so `ca_pem` is not used: remove it")


def _attributes(path: DataPath, source: TokenSource) -> Problems:
    built_in = built_in_attributes(source)
    for name, pointer in source.attributes.items():
        where = (*path, "attributes", name)
        yield from _attribute_name(where, name)
        if name in built_in or (isinstance(source, GitHubSource) and name.startswith(GITHUB_PROPERTY_PREFIX)):
            yield Problem(where, f"{quoted(name)} is built in, and cannot be replaced: choose another name")
        if not _POINTER.fullmatch(pointer):
            fixed = pointer_to(pointer.removeprefix("/") or name)
            yield Problem(where, f"{quoted(pointer)} is not a JSON pointer to a claim: write {quoted(fixed)}")
        elif isinstance(source, AwsSource) and "/request_tags" in pointer:
            yield warning(where, "a caller chooses its own request_tags: use principal_tags")
    if source.allocation is not None and not has_attribute(source, source.allocation):
        yield unknown_attribute((*path, "allocation"), str(path[-1]), source, source.allocation)
    if isinstance(source, KubernetesSource) and source.app_label is not None:
        yield from check_syntax((*path, "app_label"), source.app_label, _LABEL_KEY, "a Kubernetes label")


def _attribute_name(path: DataPath, name: str) -> Problems:
    yield from check_syntax(path, name, ATTRIBUTE, "an attribute's name")
    if name in CALLER_VALUES:
        yield Problem(path, f"${{{name}}} already has a meaning: choose another name for this attribute")
