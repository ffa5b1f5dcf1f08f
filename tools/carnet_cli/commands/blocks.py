"""`carnet block`, `unblock` and `blocks`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from carnet.api import routes
from carnet.api.schemas.admin import BlockRequest, UnblockRequest
from carnet.authn.jws import UnverifiedToken
from carnet.authn.tokens import select_source
from carnet.common.errors import Refusal
from carnet.revocation.blocks import Block
from carnet_agent.commands.failures import CommandError, Misuse
from carnet_cli.impact import print_impact
from carnet_cli.operator import Operator
from carnet_cli.options import Json, Url, Yes, read_token
from carnet_cli.output import confirm, print_json, print_table, say, timestamp, warn

app = typer.Typer()

Workload = Annotated[str | None, typer.Option(metavar="NAME", help="A workload, with all its identities.")]
Identity = Annotated[str | None, typer.Option(metavar="NAME", help="One identity, as WORKLOAD/IDENTITY.")]
Source = Annotated[
    str | None, typer.Option(metavar="NAME", help="A source, or with --kid or --allocation, a part.")
]
Kid = Annotated[str | None, typer.Option(metavar="ID", help="One of the source's keys.")]
Allocation = Annotated[str | None, typer.Option(metavar="ID", help="One of the source's allocations.")]
TokenFile = Annotated[Path | None, typer.Option(metavar="FILE", help="One token. Only its hash is sent.")]
TokenHash = Annotated[
    str | None, typer.Option(metavar="HASH", help="One token, by the hash in the audit log.")
]


@app.command(epilog="Example: carnet block --identity payments/settle/writer --reason 'incident 42'")
def block(
    url: Url,
    workload: Workload = None,
    identity: Identity = None,
    source: Source = None,
    kid: Kid = None,
    allocation: Allocation = None,
    token_file: TokenFile = None,
    token_hash: TokenHash = None,
    reason: Annotated[str, typer.Option(help="Shown by `carnet blocks`.")] = "",
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Refuse a workload, identity, source, key, allocation or token, until it is unblocked."""
    operator = Operator(url)
    token = UnverifiedToken.parse(read_token(token_file)) if token_file else None
    covered = _chosen(
        operator, workload, identity, source, kid, allocation, token.hash if token else token_hash
    )
    confirm(f"Block {_describe(covered)}?", yes=yes)
    request = BlockRequest(covered, reason, _allocation_of(operator, token) if token else None)
    aftermath = operator.call(routes.BLOCK, request)
    if not aftermath.known:
        warn("Carnet knows nothing by that name. The block holds all the same; check the spelling.")
    if as_json:
        print_json(aftermath)
        return
    say(f"Blocked {_describe(covered)}. Its next request will be refused.")
    print_impact(aftermath)


@app.command(epilog="Example: carnet unblock --identity payments/settle/writer")
def unblock(
    url: Url,
    workload: Workload = None,
    identity: Identity = None,
    source: Source = None,
    kid: Kid = None,
    allocation: Allocation = None,
    token_file: TokenFile = None,
    token_hash: TokenHash = None,
) -> None:
    """Lift a block."""
    operator = Operator(url)
    token_hash = UnverifiedToken.parse(read_token(token_file)).hash if token_file else token_hash
    covered = _chosen(operator, workload, identity, source, kid, allocation, token_hash)
    if operator.call(routes.UNBLOCK, UnblockRequest(covered)).was_blocked:
        say(f"Unblocked {_describe(covered)}.")
    else:
        say(f"There was no block on {_describe(covered)}; `carnet blocks` lists those in force.")


@app.command(epilog="Example: carnet blocks --json")
def blocks(url: Url, as_json: Json = False) -> None:
    """List the blocks in force."""
    found = Operator(url).call(routes.LIST_BLOCKS).blocks
    if as_json:
        print_json(found)
        return
    rows = [(b.block.kind, b.block.name, b.block.member, timestamp(b.at), b.by, b.reason) for b in found]
    print_table(["kind", "name", "member", "since", "by", "reason"], rows, empty="No blocks.")


def _chosen(
    operator: Operator,
    workload: str | None,
    identity: str | None,
    source: str | None,
    kid: str | None,
    allocation: str | None,
    token_hash: str | None,
) -> Block:
    match workload, identity, source, kid, allocation, token_hash:
        case str(name), None, None, None, None, None:
            return Block("workload", name)
        case None, str(name), None, None, None, None:
            return Block("identity", _in_full(operator, name))
        case None, None, str(name), None, None, None:
            return Block("source", name)
        case None, None, str(name), str(member), None, None:
            return Block("key", name, member)
        case None, None, str(name), None, str(member), None:
            return Block("allocation", name, member)
        case None, None, None, None, None, str(name):
            return Block("token", name)
    raise Misuse(
        "give one of --workload, --identity, --source [--kid | --allocation], --token-file and --token-hash"
    )


def _in_full(operator: Operator, identity: str) -> str:
    if "/" in identity:
        return identity
    workloads = operator.policy_index().policy.workloads
    found = [f"{name}/{identity}" for name, workload in workloads.items() if identity in workload.identities]
    if len(found) != 1:
        choices = f"one of {', '.join(found[:10])}" if found else "WORKLOAD/IDENTITY"
        raise CommandError(
            f"{len(found)} workloads have the identity {identity!r}: name it in full, as {choices}"
        )
    return found[0]


def _allocation_of(operator: Operator, token: UnverifiedToken) -> Block | None:
    """Only narrows the advice, so the token need not be verified, nor even be a source's."""
    with suppress(Refusal):
        name, source = select_source(operator.policy_index().policy, token, None)
        return Block("allocation", name, source.allocation_of(source.attributes_of(token.claims)))
    return None


def _describe(covered: Block) -> str:
    if covered.member:
        return f"the {covered.kind} {covered.member} of {covered.name}"
    return f"the {covered.kind} {covered.name}"
