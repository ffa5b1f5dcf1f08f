"""GitLab CI's ID tokens."""

from typing import final

from carnet.common.conditions import Attributes, Glob, Where
from carnet.common.problems import DataPath, Problems
from carnet.sources.base import Issuer, TokenSource
from carnet.sources.claims import Claims, RegisteredClaims, top_level
from carnet.sources.facts import HostedIssuer, OwnerIds, Recognised, SourceFacts, Starter

_ISSUER = "https://gitlab.com"


@final
class GitLabSource(TokenSource, tag="gitlab", kw_only=True):
    """GitLab CI, on gitlab.com or self-managed."""

    issuer: Issuer = _ISSUER

    facts = SourceFacts(
        attributes=top_level("""
            ci_config_ref_uri ci_config_sha deployment_tier environment environment_action
            environment_protected groups_direct job_id job_namespace_id job_namespace_path job_project_id
            job_project_path job_source namespace_id namespace_path pipeline_id pipeline_source project_id
            project_path project_visibility ref ref_path ref_protected ref_type runner_environment runner_id
            sha source_namespace_id source_namespace_path source_project_id source_project_path
            user_access_level user_email user_id user_login
        """),
        allocation_from=[("job_id",)],
        run_ids=("job_id",),
        stable_attributes=("project_id", "namespace_id"),
        owner_ids=OwnerIds(
            ("project_id", "namespace_id", "job_project_id", "job_namespace_id"),
            "see the project's general settings",
        ),
        hosted_issuers=[HostedIssuer(_ISSUER, misspellings=(f"{_ISSUER}/",), default_audience_prefixes=())],
        guards=[],
        default_audiences={},
        always_contains=dict.fromkeys(("project_path", "job_project_path", "ref_path"), "/"),
        how_to_set_audience="set `aud: {}` under the job's `id_tokens`",
        starter=Starter(match=[("project_id",), ("ref_path", "ref")], name_from=("project_path",)),
    )

    def check_caller(self, attributes: Attributes) -> None:
        return None

    def default_id_is_single_run(self, allocation: str) -> bool:
        return True

    def check_template_value(self, attribute: str, where: Where) -> str | None:
        if attribute == "ref" and not {"ref", "ref_type"} & where.keys():
            return "on GitLab a tag and a branch can have the same ${ref}: add `ref_type: branch` to the rule"
        return None

    def check_settings(self, path: DataPath) -> Problems:
        yield from ()

    @classmethod
    def check_rule_value(cls, attribute: str, value: str | Glob) -> str | None:
        if attribute == "ref" and isinstance(value, str) and value.startswith(("refs/heads/", "refs/tags/")):
            return "GitLab's `ref` is the short name, such as main: match `ref_path` instead"
        return cls.facts.owner_ids.warn_if_not_numeric(attribute, value)

    @classmethod
    def recognise(cls, claims: Claims, registered: RegisteredClaims) -> Recognised | None:
        return Recognised() if {"project_id", "job_id"} <= claims.keys() else None
