"""`carnet explain`: from "access denied" to its cause."""

import time
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from carnet.authn.key_fetch import fetch_keys
from carnet.authn.key_sets import KeySet
from carnet.common.errors import Unavailable
from carnet.common.redaction import holds_token
from carnet.identities.facts import OutputFormat
from carnet.policy.checks.policy_tests import show_value
from carnet.policy.index import PolicyIndex
from carnet.sources.base import TokenSource
from carnet.sources.key_settings import InlineKeys, PushedKeys
from carnet_agent.commands.failures import CommandError, Misuse
from carnet_authoring.explain.explanation import NO_RULE, Explanation
from carnet_authoring.explain.from_record import explain_record
from carnet_authoring.explain.from_token import explain_token
from carnet_authoring.policy_file import load_policy
from carnet_cli.auditlog import AuditLog, moment
from carnet_cli.keyfile import read_key_set
from carnet_cli.operator import BrokerError, Operator
from carnet_cli.options import Json, OptionalUrl, read_token
from carnet_cli.output import print_json, progress, say, timestamp

app = typer.Typer()

FETCH_TIMEOUT = 10
_VERDICTS = {
    "allowed": ("Allowed", "green"),
    "refused": ("Refused", "red"),
    "unavailable": ("Unavailable", "yellow"),
    "unverified": ("Not verified: the rules allow it, if the signature is good", "yellow"),
}


class Format(StrEnum):
    JWT = "jwt"
    CREDENTIAL = "credential"


@app.command(context_settings={"ignore_unknown_options": True})  # a request id can start with -
def explain(
    request_id: Annotated[str | None, typer.Argument(help="The request_id of a reply or an error.")] = None,
    policy: Annotated[Path | None, typer.Option(help="A policy file. Default: the policy in force.")] = None,
    token_file: Annotated[Path | None, typer.Option(help="A file that holds a platform token.")] = None,
    identity: Annotated[str | None, typer.Option(help="The identity to ask for.")] = None,
    form: Annotated[Format | None, typer.Option("--format", help="The form to ask for it in.")] = None,
    jwks: Annotated[Path | None, typer.Option(help="The source's keys, if they cannot be fetched.")] = None,
    skip_signature: Annotated[bool, typer.Option("--skip-signature", help="Ask of all but that.")] = False,
    since: Annotated[str, typer.Option(help="How far back to look for REQUEST_ID.")] = "24h",
    url: OptionalUrl = None,
    as_json: Json = False,
) -> None:
    """Say why a request is allowed or refused, and what would mend it. Exits 0 only if it is allowed.

    Give a token and an identity, or the id of a request that the broker has answered.

    Example: carnet explain --policy policy.yaml --token-file token.jwt --identity writer
    """
    if request_id and holds_token(request_id):  # it would go to CloudWatch, and so into CloudTrail
        raise Misuse("that is a token, and no request id: put it in a file, and use --token-file")
    if request_id and not (policy or token_file or identity or form or jwks or skip_signature):
        found = _of_request(_operator(url, "REQUEST_ID needs the broker"), request_id.strip(), since)
    elif token_file and identity and not request_id and not (jwks and skip_signature):
        given_keys = read_key_set(jwks) if jwks else None

        def keys_of(source: TokenSource) -> KeySet | None:
            return None if skip_signature else given_keys or _keys(source)

        if policy:
            index = load_policy(policy, run_tests=False).policy_index
        else:
            index = _operator(url, "give --policy FILE, or use the policy in force").policy_index()
        asked, issuer = OutputFormat[form.name] if form else OutputFormat.ANY, url and url.strip().rstrip("/")
        found = [explain_token(index, read_token(token_file), identity, asked, keys_of, issuer, time.time())]
    else:
        raise Misuse(
            "give REQUEST_ID alone, or --token-file and --identity (and --jwks or --skip-signature, not both)"
        )

    if as_json:
        shown = [{"allowed": one.outcome == "allowed", **msgspec.to_builtins(one)} for one in found]
        print_json(shown if request_id else shown[0])
    else:
        for at, explanation in enumerate(found):
            if at:
                say()
            _print(explanation, policy)
    if any(one.outcome != "allowed" for one in found):
        raise typer.Exit(1)


def _operator(url: str | None, need: str) -> Operator:
    if url is None:
        raise Misuse(f"{need}: name it with --url or CARNET_URL")
    return Operator(url)


def _keys(source: TokenSource) -> KeySet:
    if isinstance(source.keys, InlineKeys):
        return KeySet.parse(source.keys.jwks)
    if isinstance(source.keys, PushedKeys):
        raise Unavailable("the source's keys are pushed, so only the broker has them")
    with progress("Fetching the source's keys"):
        return fetch_keys(source, FETCH_TIMEOUT)


def _of_request(operator: Operator, request_id: str, since: str) -> list[Explanation]:
    """One for each item of a batch."""

    @cache
    def policy_index(version: str) -> PolicyIndex | None:
        try:
            return operator.policy_index(version)
        except BrokerError:
            return None  # the record has the nearest of the rules that the request had time for

    start = moment("--since", since)
    with progress("Reading the audit log"):
        events = AuditLog(operator).read([request_id], start)
        records = [event.record for event in events if event.record.request_id == request_id]
    if not records:
        raise CommandError(
            f"there is no record of the request {request_id!r} since {timestamp(start)}: a new one can take "
            "some seconds to arrive, and --since looks further back"
        )
    return [
        explain_record(
            one, policy_index(one.policy_version) if one.policy_version and one.code in NO_RULE else None
        )
        for one in sorted(records, key=lambda one: one.index or 0)
    ]


def _print(found: Explanation, policy: Path | None) -> None:
    verdict, colour = _VERDICTS[found.outcome]
    say(
        f"{verdict}: {found.message}" if found.message and found.outcome != "unverified" else verdict,
        colour=colour,
    )
    lines = [
        ("stage", found.stage),
        ("code", found.code),
        ("identity", found.identity),
        ("subject", found.subject),
        ("source", found.source),
        ("allocation", found.allocation),
    ]
    if found.code and found.attributes:
        lines.append(
            ("caller", " ".join(f"{key}={show_value(value)}" for key, value in found.attributes.items()))
        )
    if rule := found.rule:
        place = f"{policy}:{rule.line}" if policy else f"line {rule.line} of policy {found.policy_version}"
        lines.append(
            (
                "nearest" if found.mismatches else "rule",
                f"{rule.workload}, match[{rule.position}], at {place}",
            )
        )
    for miss in found.mismatches:
        expected = (
            miss.expected[0] if isinstance(miss.expected, list) and len(miss.expected) == 1 else miss.expected
        )
        lines.append(
            ("expected", f"{miss.attribute} {'not ' if miss.excepted else ''}{show_value(expected)}")
        )
        lines.append(("actual", f"{miss.attribute} {show_value(miss.actual)}"))
    lines += [("fix", fix) for fix in found.fixes] + [("note", note) for note in found.notes]
    for label, text in lines:
        if text:
            say(f"  {label:<12}{text}")
