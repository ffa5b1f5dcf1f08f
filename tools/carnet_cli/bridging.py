"""What the `bridge` commands share."""

import os
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from carnet.common.errors import Code, Refusal
from carnet_agent.attested import AttestedAgent, Store
from carnet_agent.bridge.cluster import Cluster
from carnet_agent.bridge.reporter import Chore, Reporter
from carnet_agent.client import Broker
from carnet_agent.logs import start_logging
from carnet_cli.options import read_token

JOIN_TOKEN = "CARNET_JOIN_TOKEN"

Source = Annotated[str, typer.Option(help="The cluster's name under `sources` in the policy.")]
Attestor = Annotated[str, typer.Option(help="That source's `reported_by`.")]
EvidenceFile = Annotated[
    Path | None,
    typer.Option(help=f"Holds a join token or a JWT, read only to attest. Default: ${JOIN_TOKEN}."),
]


def run_bridge(
    cluster: Cluster,
    store: Store,
    *,
    url: str,
    source: str,
    attestor: str,
    evidence_file: Path | None,
    chores: Iterable[Chore] = (),
) -> None:
    """Until SIGTERM or SIGINT. Whatever was still unsent, the next start finds again."""

    def evidence() -> str:
        if found := read_token(evidence_file) if evidence_file else os.environ.get(JOIN_TOKEN, "").strip():
            return found
        place = evidence_file or f"{JOIN_TOKEN}, or a file named by --evidence-file"
        message = f"the bridge must attest: put the output of `carnet agents token {attestor}` in {place}"
        raise Refusal(Code.TOKEN_MISSING, message)

    def leave(*_signal: object) -> None:
        raise SystemExit(0)  # not an `Exception`, which the interrupted code might catch

    start_logging()
    reporter = Reporter(cluster, AttestedAgent(Broker(url), attestor, evidence, store), source)
    before = {ending: signal.signal(ending, leave) for ending in (signal.SIGTERM, signal.SIGINT)}
    try:
        reporter.run(chores)
    finally:
        for ending, handler in before.items():
            signal.signal(ending, handler)
