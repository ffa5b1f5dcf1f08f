"""The load-time checks. The code that serves requests relies on a policy having no errors here.

Each check yields problems. It must not raise for any `Policy`, whatever else is wrong with it.
"""

from collections.abc import Iterator

from carnet.common.problems import MAX_ERRORS, Problem
from carnet.common.text_checks import check_trust_domain
from carnet.policy.checks.attestors import check_attestors
from carnet.policy.checks.policy_tests import check_tests, run_policy_tests
from carnet.policy.checks.scopes import check_scopes
from carnet.policy.checks.sources import check_sources
from carnet.policy.checks.workloads import check_workloads
from carnet.policy.model import Policy

__all__ = ["Problem", "check_policy"]


def check_policy(policy: Policy, own_issuer: str | None = None, *, run_tests: bool = True) -> list[Problem]:
    """Errors and warnings. `tests` run only once the policy has no other error."""
    problems = _up_to_max_errors(_static_problems(policy, own_issuer))
    if run_tests and not any(problem.is_error for problem in problems):
        outcomes = run_policy_tests(policy)
        problems += _up_to_max_errors(outcome.problem for outcome in outcomes if outcome.problem)
    return problems


def _static_problems(policy: Policy, own_issuer: str | None) -> Iterator[Problem]:
    yield from check_trust_domain(("trust_domain",), policy.trust_domain)
    yield from check_sources(policy, own_issuer)
    yield from check_workloads(policy)
    yield from check_attestors(policy)
    yield from check_scopes(policy)
    yield from check_tests(policy)


def _up_to_max_errors(problems: Iterator[Problem]) -> list[Problem]:
    found, errors = [], 0
    for problem in problems:
        found.append(problem)
        errors += problem.is_error
        if errors == MAX_ERRORS:
            break
    return found
