"""What each type of source says about a caller: a table from attribute names to JSON pointers."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache

import msgspec

from carnet.common.errors import Code, Refusal
from carnet.common.limits import MAX_ALLOCATION_ID
from carnet.common.names import split_spiffe_id
from carnet.policy.model import (
    Attributes,
    AwsSource,
    GitHubSource,
    GitLabSource,
    KubernetesSource,
    NomadSource,
    PushedKeys,
    SchedulerSource,
    Source,
    SpiffeSource,
    TokenSource,
)

Claims = Mapping[str, object]

GITHUB_PROPERTY_PREFIX = "repo_property_"


def _by_own_name(claims: str) -> dict[str, str]:
    return {claim: f"/{claim}" for claim in claims.split()}


_AWS = "/https:~1~1sts.amazonaws.com~1"
_POINTERS: dict[type, dict[str, str]] = {
    NomadSource: {
        "namespace": "/nomad_namespace",
        "job": "/nomad_job_id",
        "task": "/nomad_task",
        "service": "/nomad_service",
        "allocation_id": "/nomad_allocation_id",
    },
    KubernetesSource: {
        "namespace": "/kubernetes.io/namespace",
        "service_account": "/kubernetes.io/serviceaccount/name",
        "pod": "/kubernetes.io/pod/name",
        "pod_uid": "/kubernetes.io/pod/uid",
        "node": "/kubernetes.io/node/name",
    },
    GitHubSource: _by_own_name("""
        actor actor_id base_ref check_run_id enterprise enterprise_id environment event_name head_ref
        job_workflow_ref job_workflow_sha ref ref_protected ref_type repository repository_id
        repository_owner repository_owner_id repository_visibility run_attempt run_id run_number
        runner_environment sha workflow workflow_ref workflow_sha
    """),
    GitLabSource: _by_own_name("""
        ci_config_ref_uri ci_config_sha deployment_tier environment environment_action
        environment_protected groups_direct job_id job_namespace_id job_namespace_path job_project_id
        job_project_path job_source namespace_id namespace_path pipeline_id pipeline_source project_id
        project_path project_visibility ref ref_path ref_protected ref_type runner_environment runner_id
        sha source_namespace_id source_namespace_path source_project_id source_project_path
        user_access_level user_email user_id user_login
    """),
    AwsSource: {
        "account": f"{_AWS}/aws_account",
        "role_arn": f"{_AWS}/principal_id",
        "instance_arn": f"{_AWS}/ec2_source_instance_arn",
    },
}
_RUN_IDS = {"allocation_id", "pod_uid", "check_run_id", "job_id", "instance_arn"}


def source_type(source: Source | TokenSource) -> str:
    return str(source.__struct_config__.tag)


def origin_of(source: TokenSource) -> str:
    """Changes with any setting that decides whose keys these are, so stored keys do not outlive it."""
    pusher = source.reported_by if isinstance(source.keys, PushedKeys) else None
    return hashlib.sha256(msgspec.json.encode([source.issuers, source.keys, pusher])).hexdigest()[:32]


def built_in_attributes(source: TokenSource) -> set[str]:
    derived = {"path"} if isinstance(source, SpiffeSource) else set()
    return {"sub", *_POINTERS.get(type(source), ()), *derived}


def has_attribute(source: Source | TokenSource, name: str) -> bool:
    if isinstance(source, SchedulerSource):
        return name in source.attributes
    is_property = isinstance(source, GitHubSource) and name.startswith(GITHUB_PROPERTY_PREFIX)
    is_built_in = name in _POINTERS.get(type(source), ()) or name in built_in_attributes(source)
    return is_property or is_built_in or name in source.attributes


def attributes_of(source: TokenSource, claims: Claims) -> Attributes:
    """Flat text. A claim that is null or an object is a missing attribute."""
    pointers = {**source.attributes, **_POINTERS.get(type(source), {}), "sub": "/sub"}
    found = {name: _follow(claims, pointer) for name, pointer in pointers.items()}
    if isinstance(source, GitHubSource):
        found |= {name: claims[name] for name in claims if name.startswith(GITHUB_PROPERTY_PREFIX)}
    if isinstance(source, SpiffeSource) and (parts := split_spiffe_id(str(claims.get("sub")))):
        found["path"] = parts[1]
    return {name: text for name, value in found.items() if (text := _flatten(value)) is not None}


def allocation_of(source: TokenSource, attributes: Attributes) -> str:
    """The id of the running instance that the token speaks for."""
    choices = _allocation_choices(source)
    for choice in choices:
        parts = [value for name in choice if isinstance(value := attributes.get(name), str) and value]
        if len(parts) == len(choice):
            return legal_allocation_id("-".join(parts))
    wanted = " or ".join(" and ".join(choice) for choice in choices)
    raise Refusal(Code.INVALID_ATTRIBUTE, f"the token has no {wanted} to name its allocation")


def refuse_if_unbound(source: TokenSource, attributes: Attributes) -> None:
    if isinstance(source, KubernetesSource) and not source.allow_unbound and not attributes.get("pod_uid"):
        message = "the token has no pod_uid to tie it to a pod: bind it, or set allow_unbound on the source"
        raise Refusal(Code.INVALID_ATTRIBUTE, message)


def legal_allocation_id(allocation: str) -> str:
    if not 0 < len(allocation.encode()) <= MAX_ALLOCATION_ID:
        raise Refusal(Code.INVALID_ATTRIBUTE, f"an allocation's id takes 1 to {MAX_ALLOCATION_ID} bytes")
    return allocation


def names_one_run(source: Source, allocation: str) -> bool:
    """A stop is final, so it must not fall on an id that the next run will carry too."""
    if isinstance(source, SchedulerSource):
        return True
    if source.allocation:
        pointer = source.attributes.get(source.allocation)
        built_in = {"/sub": "sub"} | {at: name for name, at in _POINTERS.get(type(source), {}).items()}
        if pointer is not None and pointer not in built_in:
            return True  # a claim that only the policy's writer knows
        return built_in.get(pointer or "", source.allocation) in _RUN_IDS
    if isinstance(source, KubernetesSource):
        return not allocation.startswith("system:serviceaccount:")
    if isinstance(source, AwsSource):
        return ":instance/" in allocation
    return isinstance(source, NomadSource | GitHubSource | GitLabSource)


def _allocation_choices(source: TokenSource) -> list[tuple[str, ...]]:
    match source:
        case TokenSource(allocation=str(name)):
            return [(name,)]
        case NomadSource():
            return [("allocation_id",)]
        case KubernetesSource():
            return [("pod_uid",), ("sub",)] if source.allow_unbound else [("pod_uid",)]
        case GitHubSource():
            return [("check_run_id",), ("run_id", "run_attempt")]
        case GitLabSource():
            return [("job_id",)]
        case AwsSource():
            return [("instance_arn",), ("role_arn",)]
    return [("sub",)]


def _follow(value: object, pointer: str) -> object:
    for step in _steps(pointer):
        if isinstance(value, list):
            value = {str(index): member for index, member in enumerate(value)}
        value = value.get(step) if isinstance(value, Mapping) else None
    return value


@lru_cache(maxsize=1024)
def _steps(pointer: str) -> tuple[str, ...]:
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])


def _flatten(value: object) -> str | list[str] | None:
    if isinstance(value, list):
        return [text for member in value if (text := _text(member)) is not None]
    return _text(value)


def _text(value: object) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, str | int | float) else None
