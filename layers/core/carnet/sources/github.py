"""GitHub Actions' OIDC tokens."""

from typing import final

from carnet.common.conditions import Attributes, Glob
from carnet.common.errors import quoted
from carnet.common.problems import DataPath, Problems
from carnet.sources.base import Issuer, TokenSource
from carnet.sources.claims import Claims, RegisteredClaims, top_level
from carnet.sources.facts import Guard, HostedIssuer, OwnerIds, Recognised, SourceFacts, Starter

_ISSUER = "https://token.actions.githubusercontent.com"
_PROPERTY_PREFIX = "repo_property_"  # an organisation's custom properties arrive as claims with this prefix

# Such a run has the claims of the base repository, although a stranger's pull request started it.
_PULL_REQUEST_TARGET = Guard(
    attribute="event_name",
    value="pull_request_target",
    callers="a pull_request_target run",
    warning=(
        "anyone's pull request can start a pull_request_target run: make sure that it runs none of their code"
    ),
)


@final
class GitHubSource(TokenSource, tag="github", kw_only=True):
    """GitHub Actions."""

    issuer: Issuer = _ISSUER

    facts = SourceFacts(
        attributes=top_level("""
            actor actor_id base_ref check_run_id enterprise enterprise_id environment event_name head_ref
            job_workflow_ref job_workflow_sha ref ref_protected ref_type repository repository_id
            repository_owner repository_owner_id repository_visibility run_attempt run_id run_number
            runner_environment sha workflow workflow_ref workflow_sha
        """),
        allocation_from=[("check_run_id",), ("run_id", "run_attempt")],
        run_ids=("check_run_id",),
        stable_attributes=("repository_id", "repository_owner_id"),
        owner_ids=OwnerIds(
            ("repository_id", "repository_owner_id"), "`gh api repos/OWNER/REPO --jq .id` prints it"
        ),
        hosted_issuers=[
            HostedIssuer(
                _ISSUER,
                misspellings=(f"{_ISSUER}/", "https://github.com", "https://github.com/"),
                default_audience_prefixes=("https://github.com/",),  # the URL of the repository's owner
            )
        ],
        guards=[_PULL_REQUEST_TARGET],
        default_audiences={},
        always_contains=dict.fromkeys(("repository", "ref", "workflow_ref", "job_workflow_ref"), "/"),
        how_to_set_audience="request the ID token with the audience {}",
        starter=Starter(match=[("repository_id",), ("ref",)], name_from=("repository",)),
    )

    def computed_attributes(self, claims: Claims) -> Claims:
        return {name: claims[name] for name in claims if name.startswith(_PROPERTY_PREFIX)}

    def is_built_in(self, name: str) -> bool:
        return name.startswith(_PROPERTY_PREFIX) or super().is_built_in(name)

    def check_caller(self, attributes: Attributes) -> None:
        return None

    def default_id_is_single_run(self, allocation: str) -> bool:
        return True

    def check_settings(self, path: DataPath) -> Problems:
        yield from ()

    @classmethod
    def check_rule_value(cls, attribute: str, value: str | Glob) -> str | None:
        if attribute != "ref":
            return cls.facts.owner_ids.warn_if_not_numeric(attribute, value)
        if isinstance(value, str) and not value.startswith("refs/"):
            return f"GitHub gives a ref in full: write {quoted(f'refs/heads/{value}')}"
        if isinstance(value, Glob) and not "refs/".startswith(value.glob.partition("*")[0][:5]):
            return "GitHub gives a ref in full: start this with refs/heads/ or refs/tags/"
        return None

    @classmethod
    def recognise(cls, claims: Claims, registered: RegisteredClaims) -> Recognised | None:
        return Recognised() if {"repository_id", "run_id"} <= claims.keys() else None
