"""`carnet block`, `unblock` and `blocks`."""

from pathlib import Path
from typing import Annotated

import typer

from carnet.api import routes
from carnet.api.schemas.admin import BlockRequest, UnblockRequest
from carnet.authn.jws import UnverifiedToken
from carnet.revocation.blocks import Block
from carnet_cli.block_targets import allocation_of_token, choose_block
from carnet_cli.impact import print_impact
from carnet_cli.operator import Operator
from carnet_cli.options import Json, Url, Yes, read_token
from carnet_cli.output import confirm, print_json, print_table, say, timestamp, warn

app = typer.Typer()

WorkloadOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A workload, with all its identities.")
]
IdentityOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="One identity, as WORKLOAD/IDENTITY.")
]
SourceOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A whole source, or the source of --kid or --allocation.")
]
KidOption = Annotated[str | None, typer.Option(metavar="ID", help="One signing key of --source.")]
AllocationOption = Annotated[str | None, typer.Option(metavar="ID", help="One allocation of --source.")]
TokenFileOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The token in this file. Only its hash is sent.")
]
TokenHashOption = Annotated[
    str | None, typer.Option(metavar="HASH", help="One token, by the hash in the audit log.")
]


@app.command(epilog="Example: carnet block --identity payments/settle/writer --reason 'incident 42'")
def block(
    url: Url,
    workload: WorkloadOption = None,
    identity: IdentityOption = None,
    source: SourceOption = None,
    kid: KidOption = None,
    allocation: AllocationOption = None,
    token_file: TokenFileOption = None,
    token_hash: TokenHashOption = None,
    reason: Annotated[str, typer.Option(help="Why it is blocked. `carnet blocks` shows this.")] = "",
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Take access away until `carnet unblock`.

    The target is a workload, identity, source, key, allocation or token.
    """
    operator = Operator(url)
    token = UnverifiedToken.parse(read_token(token_file)) if token_file else None
    target = choose_block(
        operator, workload, identity, source, kid, allocation, token.hash if token else token_hash
    )
    confirm(f"Block {_describe(target)}?", yes=yes)
    request = BlockRequest(target, reason, allocation_of_token(operator, token) if token else None)
    impact = operator.call(routes.BLOCK, request)
    if not impact.known:
        warn("Carnet knows nothing by that name. The block holds all the same; check the spelling.")
    if as_json:
        print_json(impact)
        return
    say(f"Blocked {_describe(target)}. Its next request will be refused.")
    print_impact(impact)


@app.command(epilog="Example: carnet unblock --identity payments/settle/writer")
def unblock(
    url: Url,
    workload: WorkloadOption = None,
    identity: IdentityOption = None,
    source: SourceOption = None,
    kid: KidOption = None,
    allocation: AllocationOption = None,
    token_file: TokenFileOption = None,
    token_hash: TokenHashOption = None,
) -> None:
    """Remove a block. Give the same options as for `carnet block`."""
    operator = Operator(url)
    token_hash = UnverifiedToken.parse(read_token(token_file)).hash if token_file else token_hash
    target = choose_block(operator, workload, identity, source, kid, allocation, token_hash)
    if operator.call(routes.UNBLOCK, UnblockRequest(target)).was_blocked:
        say(f"Unblocked {_describe(target)}.")
    else:
        say(f"There was no block on {_describe(target)}; `carnet blocks` lists those in force.")


@app.command(epilog="Example: carnet blocks --json")
def blocks(url: Url, as_json: Json = False) -> None:
    """List the blocks in force."""
    found = Operator(url).call(routes.LIST_BLOCKS).blocks
    if as_json:
        print_json(found)
        return
    rows = [(b.block.kind, b.block.name, b.block.member, timestamp(b.at), b.by, b.reason) for b in found]
    print_table(["kind", "name", "member", "since", "by", "reason"], rows, empty="No blocks.")


def _describe(target: Block) -> str:
    if target.member:
        return f"the {target.kind} {target.member} of {target.name}"
    return f"the {target.kind} {target.name}"
