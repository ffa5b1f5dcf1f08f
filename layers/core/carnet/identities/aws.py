"""An `aws` identity, against what STS accepts."""

import json
import re
from typing import Any, Literal

from carnet.common import names
from carnet.common.errors import Code, Refusal, quoted
from carnet.common.problems import DataPath, Problem
from carnet.common.schema import Strict, decode_json
from carnet.common.templates import placeholders
from carnet.common.text_checks import NOT_FILLED, Problems, check_exact, check_syntax, check_url, syntax
from carnet.identities.template_checks import TemplateChecker
from carnet.policy.model import AwsIdentity

AWS_AUDIENCE = "sts.amazonaws.com"
MAX_TAGS = 50
MAX_SESSION_POLICY = 2048

_ROLE_PREFIX = syntax(
    "arn:aws(-[a-z]+)*:iam::[0-9]{12}:role(/[!-~]{1,510})?", "arn:aws:iam::ACCOUNT:role/NAME, with 12 digits"
)
_FOREIGN_ROLE = syntax("arn:[!-~]{1,2044}", "the role's ARN, from arn:, with no space")
_REGION = syntax("[a-z]{2,4}(-[a-z]+){1,3}-[0-9]{1,2}", "a region's code, such as eu-west-1")
_FOREIGN_REGION = syntax("[a-zA-Z0-9_-]{1,64}", "letters, digits, _ and -")
_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov"}
_POLICY_TEXT = re.compile("[\t\n\r -\xff]*")
_IAM_VARIABLE = re.compile(r".*:.*|[*?$]")

_Texts = str | list[str] | None


class _Statement(Strict, rename="pascal"):
    effect: Literal["Allow", "Deny"]
    sid: str | None = None
    action: _Texts = None
    not_action: _Texts = None
    resource: _Texts = None
    not_resource: _Texts = None
    condition: dict[str, dict[str, Any]] = {}


class _SessionPolicy(Strict, rename="pascal"):
    statement: _Statement | list[_Statement]
    version: Literal["2012-10-17", "2008-10-17"] | None = None
    id: str | None = None


def check_aws(path: DataPath, identity: AwsIdentity, callers: TemplateChecker) -> Problems:
    yield from _endpoint(path, identity)
    yield from _role((*path, "role_arn"), identity, callers)
    yield from _region((*path, "region"), identity)
    yield from _tags((*path, "session_tags"), identity.session_tags, callers)
    if (template := identity.source_identity) is not None:
        here = (*path, "source_identity")
        yield from callers.check(here, template, names.ROLE_NAME, names.SOURCE_IDENTITY, "a source identity")
    if identity.session_policy is not None and (problem := _session_policy_problem(identity)):
        yield Problem((*path, "session_policy"), problem)


def _endpoint(path: DataPath, identity: AwsIdentity) -> Problems:
    if identity.sts_endpoint is None:
        if identity.audience != AWS_AUDIENCE:
            message = f"for AWS itself the audience is {AWS_AUDIENCE}: remove this, or add `sts_endpoint`"
            yield Problem((*path, "audience"), message)
        return
    yield from check_url((*path, "sts_endpoint"), identity.sts_endpoint)
    yield from check_exact((*path, "audience"), identity.audience)
    if identity.audience == AWS_AUDIENCE:
        message = "this endpoint would get tokens that are good at AWS: give it an `audience` of its own"
        yield Problem((*path, "sts_endpoint"), message)


def _role(path: DataPath, identity: AwsIdentity, callers: TemplateChecker) -> Problems:
    arn, foreign = identity.role_arn, identity.sts_endpoint is not None
    prefix, _, name = arn.rpartition("/")
    if "${" in (prefix or arn):
        yield Problem(path, f"a caller may choose only the role's name, so before the last / {NOT_FILLED}")
    elif foreign and "${" not in name:
        yield from check_syntax(path, arn, _FOREIGN_ROLE, "a role")
    elif not (legal := _FOREIGN_ROLE if foreign else _ROLE_PREFIX).allows(prefix):
        yield Problem(path, f"{quoted(arn)} is not a role: use {legal.hint}")
    else:
        yield from callers.check(path, name, names.ROLE_NAME, names.ROLE_NAME, "a role's name")
        yield from callers.check_unambiguous(path, name, names.ROLE_NAME)


def _region(path: DataPath, identity: AwsIdentity) -> Problems:
    if (region := identity.region) is None:
        return
    if identity.sts_endpoint is not None:
        yield from check_syntax(path, region, _FOREIGN_REGION, "a region")
        return
    yield from check_syntax(path, region, _REGION, "a region")
    for start, partition in _PARTITIONS.items():
        if region.startswith(start) != identity.role_arn.startswith(f"arn:{partition}:"):
            yield Problem(
                path, f"roles of {partition} go with regions {start}*: change the region or the role"
            )


def _tags(path: DataPath, tags: dict[str, str], callers: TemplateChecker) -> Problems:
    if len(tags) > MAX_TAGS:
        yield Problem(path, f"there are {len(tags)} tags, and STS takes {MAX_TAGS}: remove some")
    folded: dict[str, str] = {}
    for key, template in tags.items():
        here = (*path, key)
        if key.lower().startswith("aws:"):
            yield Problem(here, "AWS reserves the prefix aws: for itself: choose another key")
        else:
            yield from check_syntax(here, key, names.TAG_KEY, "a tag's key")
        if (first := folded.setdefault(key.lower(), key)) != key:
            yield Problem(here, f"STS ignores case in a tag's key, so this repeats {quoted(first)}: keep one")
        yield from callers.check(here, template, names.TAG_VALUE, names.TAG_VALUE, "a tag's value")


def _session_policy_problem(identity: AwsIdentity) -> str | None:
    policy = identity.session_policy
    text = policy if isinstance(policy, str) else json.dumps(policy, separators=(",", ":"))
    if len(text) > MAX_SESSION_POLICY:
        return f"this takes {len(text)} characters, and STS allows {MAX_SESSION_POLICY}: shorten it"
    if not _POLICY_TEXT.fullmatch(text):
        return "STS takes only Latin-1 characters in a policy: remove the others"
    if not all(map(_IAM_VARIABLE.fullmatch, placeholders(text))):
        return "Carnet fills no ${...} in here: set a session tag, and write ${aws:PrincipalTag/KEY}"
    try:
        found = decode_json(
            text.encode(), _SessionPolicy, Code.INVALID_POLICY, "the session policy"
        ).statement
    except Refusal as refusal:
        return f"{refusal.message}: give an IAM policy, with Version and Statement"
    statements = found if isinstance(found, list) else [found]
    if not statements or any(bool(one.action) == bool(one.not_action) for one in statements):
        return "STS needs statements that each name their actions: give Action or NotAction"
    if identity.sts_endpoint is None and any(
        bool(one.resource) == bool(one.not_resource) for one in statements
    ):
        return "STS needs statements that each name their resources: give Resource or NotResource"
    return None
