"""`carnet doctor`: a check of each hop between a workload and its cloud."""

import time
from collections import Counter
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, TypeVar, get_args

import typer

from carnet.api import routes
from carnet.api.route import NoBody, Route
from carnet.authn.jws import UnverifiedToken
from carnet.common.errors import Code
from carnet.identities.aws import AwsIdentity
from carnet.policy.compiled import unpack
from carnet.policy.model import Policy
from carnet_agent.commands.failures import CommandError, Misuse
from carnet_authoring.policy_file import load_policy
from carnet_cli.commands.trust import Values, chosen
from carnet_cli.doctor.exchange import check_exchange, unreadable_trust
from carnet_cli.doctor.findings import PATIENCE, Check, Finding, Status
from carnet_cli.doctor.keys import check_keys
from carnet_cli.doctor.public import PublicSide, check_clock
from carnet_cli.doctor.roles import Accounts, check_aws
from carnet_cli.doctor.sources import check_source
from carnet_cli.operator import BrokerError, Operator
from carnet_cli.options import Json, Url, read_token
from carnet_cli.output import print_json, progress, say

T = TypeVar("T")

app = typer.Typer()

_COLOURS = {"ok": "green", "warning": "yellow", "unchecked": "cyan", "failed": "red"}


@app.command()
def doctor(
    url: Url,
    policy: Annotated[
        Path | None, typer.Option(help="Check the clouds against this file, and not the policy in force.")
    ] = None,
    profile: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An AWS profile for another account. Repeatable.")
    ] = None,
    via_role: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A role to assume in other accounts, to read their IAM."),
    ] = None,
    values: Values = None,
    token_file: Annotated[Path | None, typer.Option(help="A workload's token, for a real exchange.")] = None,
    identity: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An identity to ask for with it. Repeatable.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail on warnings and unchecked hops too.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check each hop, and say how to mend it: discovery, keys, sources, bridges, AWS roles and the clock.

    What your credentials may not read is reported as unchecked. Exits 1 if a check fails.

    Example: carnet doctor --via-role OrganizationAccountAccessRole
    """
    if bool(token_file) != bool(identity):
        raise Misuse("--token-file and --identity go together")
    token = read_token(token_file) if token_file else ""
    if token_file:
        UnverifiedToken.parse(token)  # a file of something else must not be sent anywhere
    visit = _Visit(Operator(url), load_policy(policy).policy if policy else None)
    with progress("Checking each hop"):
        findings = list(visit.broker())
        if visit.policy:
            roles = chosen(visit.policy, AwsIdentity, values)
            accounts = Accounts(visit.operator.session, profile or [], via_role)
            findings += [*check_aws(roles, visit.issuer, accounts), *unreadable_trust(visit.policy)]
        else:
            fix = "apply a policy, or give --policy FILE"
            findings.append(Check("clouds", "trust").unchecked("there is no policy to check it against", fix))
        findings += [check_exchange(url, token, name) for name in identity or []]

    counts = Counter(finding.status for finding in findings)
    if as_json:
        print_json({"checks": findings, **{status: counts[status] for status in get_args(Status)}})
    else:
        _print(findings)
        say(", ".join(f"{counts[status]} {status}" for status in get_args(Status)))
    if counts["failed"] or (strict and counts["ok"] < len(findings)):
        raise typer.Exit(1)


class _Visit:
    """Checks the broker itself, and learns on the way what the clouds must be checked against."""

    def __init__(self, operator: Operator, policy: Policy | None) -> None:
        self.operator, self.policy, self.issuer = operator, policy, operator.url

    def broker(self) -> Iterator[Finding]:
        stack = yield from self._ask(Check("operator", self.operator.url), routes.DESCRIBE_STACK)
        ahead = time.time() - stack.now if stack else None
        self.issuer = stack.issuer if stack else self.issuer
        public = PublicSide(self.issuer)
        yield from public.check_discovery()
        yield check_clock(ahead if stack else public.clock_ahead)
        if not stack:
            for name in ("keys", "sources"):
                yield Check(name, "all").unchecked("only an operator may read them", "see `operator` above")
            return
        if ring := (yield from self._ask(Check("keys", "all"), routes.LIST_KEYS)):
            kms = self.operator.session.client("kms", region_name=stack.region, config=PATIENCE)
            yield from check_keys(ring, stack, public, kms)
        yield from self._sources(stack.now)

    def _sources(self, now: int) -> Iterator[Finding]:
        stored = yield from self._ask(Check("policy", "in force"), routes.GET_POLICY)
        if not stored:
            yield Check("sources", "all").unchecked("the policy could not be read", "see `policy` above")
            return
        in_force = unpack(stored.policy).policy
        self.policy = self.policy or in_force
        listing = yield from self._ask(Check("sources", "all"), routes.LIST_SOURCES)
        views = [view for view in listing.sources if view.name in in_force.sources] if listing else []
        applied_at = max((applied.at for applied in stored.history), default=now)
        with ThreadPoolExecutor(16) as pool:
            for found in pool.map(
                lambda view: check_source(in_force.sources[view.name], view, applied_at, now), views
            ):
                yield from found

    def _ask(self, check: Check, route: Route[NoBody, T]) -> Generator[Finding, None, T | None]:
        try:
            return self.operator.call(route)
        except CommandError as error:
            code = error.code if isinstance(error, BrokerError) else None
            if code == Code.NO_POLICY:
                yield check.failed("there is none, so every request is refused", "carnet policy apply FILE")
            elif code in (None, Code.NOT_OPERATOR):
                yield check.unchecked(
                    str(error), "use the AWS credentials of one of the stack's AdminPrincipals"
                )
            else:
                yield check.failed(str(error), "try again, then read the admin function's log")
            return None


def _print(findings: list[Finding]) -> None:
    for finding in findings:
        say(
            f"{finding.status:<10} {finding.check}, {finding.subject}: {finding.message}",
            colour=_COLOURS[finding.status],
        )
        if finding.fix:
            say(f"{'':<10} fix: {finding.fix}")
    say()
