"""`carnet bridge kubernetes`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from carnet.common.names import DNS_LABEL, DNS_NAME
from carnet_agent.attested import FileStore
from carnet_agent.bridge.kubernetes.accounts import AccountKeeper
from carnet_agent.bridge.kubernetes.accounts_config import load_accounts_config
from carnet_agent.bridge.kubernetes.api import connect
from carnet_agent.bridge.kubernetes.pods import KubernetesCluster
from carnet_agent.bridge.kubernetes.secret import SecretStore
from carnet_agent.commands.failures import Misuse
from carnet_cli.bridging import Attestor, EvidenceFile, Source, run_bridge
from carnet_cli.options import Url

app = typer.Typer()


@app.command()
def kubernetes(
    url: Url,
    source: Source,
    attestor: Attestor,
    evidence_file: EvidenceFile = None,
    secret: Annotated[
        str, typer.Option(metavar="NAMESPACE/NAME", help="The Secret that keeps the bridge's key.")
    ] = "carnet/carnet-bridge-key",
    state_file: Annotated[Path | None, typer.Option(help="Keep the key in this file instead.")] = None,
    kubeconfig: Annotated[
        str | None,
        typer.Option(envvar="KUBECONFIG", help="Default: the pod's own account, or else ~/.kube/config."),
    ] = None,
    context: Annotated[str | None, typer.Option(help="The kubeconfig's context.")] = None,
    accounts: Annotated[
        Path | None,
        typer.Option(
            envvar="CARNET_ACCOUNTS", help="Keep a service account for each app, as this file says."
        ),
    ] = None,
) -> None:
    """Bridge a Kubernetes or OpenShift cluster: all its namespaces.

    It needs an extra. In a checkout of Carnet: pip install '.[kubernetes]'

    Example: carnet bridge kubernetes --source shop --attestor shop-bridge
    """
    namespace, _, name = secret.partition("/")
    if not DNS_LABEL.allows(namespace) or not DNS_NAME.allows(name):
        raise Misuse(f"--secret takes NAMESPACE/NAME: {secret!r}")
    config = load_accounts_config(accounts) if accounts else None
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not context
    api = connect(kubeconfig or (None if in_pod else "~/.kube/config"), context)
    run_bridge(
        KubernetesCluster(api),
        FileStore(state_file) if state_file else SecretStore(api, namespace, name),
        url=url,
        source=source,
        attestor=attestor,
        evidence_file=evidence_file,
        chores=[AccountKeeper(api, config).chore] if config else [],
    )
