"""Checks on attestors: what they admit, and the IDs that they give."""

from carnet.agents.agent_ids import MAX_AGENT_ID
from carnet.common import names
from carnet.common.errors import quoted
from carnet.common.problems import DataPath, Problem, Problems, warning
from carnet.common.templates import placeholders, shortest
from carnet.common.text_checks import check_syntax
from carnet.identities.template_checks import TemplateChecker
from carnet.policy.checks.audiences import check_audience
from carnet.policy.checks.conditions import check_where
from carnet.policy.checks.sources import unknown_source
from carnet.policy.model import JwtAttestor, Policy
from carnet.sources.base import TokenSource


def check_attestors(policy: Policy) -> Problems:
    yield from _check_one_source_each(policy)
    for_workloads = {
        (issuer, source.audience): name
        for name, source in policy.token_sources.items()
        for issuer in source.selectors
    }
    for name, attestor in policy.attestors.items():
        path: DataPath = ("attestors", name)
        yield from check_syntax(path, name, names.NAME, "an attestor's name")
        if not isinstance(attestor, JwtAttestor):
            continue
        source = policy.sources.get(attestor.source)
        if source is None:
            yield unknown_source((*path, "source"), policy, attestor.source)
            continue
        if not isinstance(source, TokenSource):
            yield Problem((*path, "source"), "a scheduler has no tokens to show: use `type: join_token`")
            continue
        yield from check_audience((*path, "audience"), attestor.audience, source.issuers)
        pairs = ((issuer, attestor.audience) for issuer in source.selectors)
        if other := next(filter(None, map(for_workloads.get, pairs)), None):
            message = f"a workload's token for the source {quoted(other)} would pass as evidence"
            yield Problem((*path, "audience"), f"{message}: use an audience of its own, such as carnet-agent")
        sources = {attestor.source: source}
        yield from check_where((*path, "where"), attestor.where, sources)
        if attestor.path is not None:
            yield from _check_id_path((*path, "path"), attestor.path, policy, TemplateChecker(sources))
            yield from _check_namespace((*path, "path"), attestor.path, policy, name)


def _check_one_source_each(policy: Policy) -> Problems:
    first_source: dict[str, str] = {}
    for name, source in policy.sources.items():
        attestor = source.reported_by
        if attestor is not None and (other := first_source.setdefault(attestor, name)) != name:
            problem = f"{quoted(attestor)} also reports for {quoted(other)}, so each could speak for both"
            fix = f"give each source an attestor of its own, such as {quoted(name + '-bridge')}"
            yield Problem(("sources", name, "reported_by"), f"{problem}: {fix}")


def _check_id_path(path: DataPath, template: str, policy: Policy, templates: TemplateChecker) -> Problems:
    root, *segments = template.split("/")
    if root or not segments or "" in segments:
        fix = "start it with /, and give each segment a name, as in /hosts/${sub}"
        yield Problem(path, f"{quoted(template)} is not the path of an ID: {fix}")
    for segment in filter(None, segments):
        yield from templates.check(path, segment, names.SEGMENT, names.SEGMENT, "a segment of an ID")
    if len(names.spiffe_id(policy.trust_domain) + shortest(template)) > MAX_AGENT_ID:
        yield Problem(path, f"an ID may take {MAX_AGENT_ID} bytes: shorten this path")
    if not set(placeholders(template)) - {"source"}:
        yield warning(path, "only one agent can hold this ID: add a ${...} that tells hosts apart")


def _check_namespace(path: DataPath, template: str, policy: Policy, attestor: str) -> Problems:
    namespace = f"/{names.RESERVED_ROOT}/agent/{attestor}/"
    if template.startswith(namespace):
        return
    outside = f"this path is outside {namespace}"
    if policy.agent_ids == "log_only":
        yield warning(path, f"{outside}, which only `agent_ids: log_only` allows: move it there in time")
    else:
        fix = "start it with that, remove it, or set `agent_ids: log_only`"
        yield Problem(path, f"{outside}, which `agent_ids: {policy.agent_ids}` refuses: {fix}")
