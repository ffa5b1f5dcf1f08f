"""Keeps the workloads `Ledger` and `ledger` from sharing a templated role, whose name ignores case."""

from carnet.common.conditions import alternatives
from carnet.common.errors import Code, Refusal, quoted
from carnet.common.templates import Values, placeholders
from carnet.identities.base import BaseIdentity
from carnet.policy.model import Policy


def refuse_capitals(
    policy: Policy, workload: str, identity: BaseIdentity, source: str, values: Values
) -> None:
    """Raises `Refusal` for a capital letter in a value that tells callers apart.

    A value that a rule spells out may have one: the load-time checks have compared those.
    """
    if identity.shared:
        return
    for target in identity.exclusive_names:
        for name in placeholders(target.template) if target.kind.ignores_case else ():
            value = values.get(name)
            if name == "source" or not isinstance(value, str) or value == value.lower():
                continue
            if name in policy.sources[source].run_attributes:
                fix = "use ids in lower case"
            elif name in placeholders(workload):
                rules = policy.workloads[workload].match
                if any(value in alternatives(rule.where.get(name, [])) for rule in rules):
                    continue
                fix = "use lower case, or list this value in the rule's `where`"
            else:
                continue
            what = target.kind.what
            message = f"a {what}'s name ignores case, so {name} {quoted(value)} would get the {what} of"
            raise Refusal(Code.INVALID_ATTRIBUTE, f"{message} {quoted(value.lower())}: {fix}")
