"""`carnet snippet`: the workload's side of an identity."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from carnet.common.errors import Refusal
from carnet.common.urls import plain_url
from carnet.policy.model import Policy
from carnet_agent.commands.failures import Misuse
from carnet_authoring.policy_file import load_policy
from carnet_authoring.snippets.context import Task, find_context
from carnet_authoring.snippets.host import DEFAULT_TOKEN_FILE, agent_config, host_script
from carnet_authoring.snippets.kubernetes import kubernetes_pod
from carnet_authoring.snippets.nomad import nomad_job
from carnet_authoring.snippets.pipelines import github_workflow, gitlab_job
from carnet_cli.options import Json, Url, broker_url
from carnet_cli.output import print_json

app = typer.Typer()


class Platform(StrEnum):
    NOMAD = "nomad"
    KUBERNETES = "kubernetes"
    GITHUB = "github"
    GITLAB = "gitlab"
    HOST = "host"


WRITERS = {
    Platform.NOMAD: nomad_job,
    Platform.KUBERNETES: kubernetes_pod,
    Platform.GITHUB: github_workflow,
    Platform.GITLAB: gitlab_job,
    Platform.HOST: host_script,
}


@app.command()
def snippet(
    platform: Annotated[Platform, typer.Argument(help="Where the workload runs.", show_default=False)],
    policy: Annotated[Path, typer.Option(help="The policy file.", show_default=False)],
    identity: Annotated[str, typer.Option(help="NAME, or WORKLOAD/NAME as written.", show_default=False)],
    url: Url,
    command: Annotated[list[str] | None, typer.Argument(help="What to run, after --.")] = None,
    source: Annotated[str | None, typer.Option(help="Which one, if several fit.")] = None,
    image: Annotated[str | None, typer.Option(help="For nomad, kubernetes and gitlab.")] = None,
    driver: Annotated[
        str | None, typer.Option(help="For nomad. Default: docker with --image, else exec.")
    ] = None,
    token_file: Annotated[
        str, typer.Option(help="For host: its platform's token, or its evidence for --attestor.")
    ] = DEFAULT_TOKEN_FILE,
    attestor: Annotated[str | None, typer.Option(help="For a host of a scheduler source.")] = None,
    as_json: Json = False,
) -> None:
    """Print a job, pod, workflow or script that runs a command with an identity. Needs no broker.

    Example: carnet snippet nomad --policy policy.yaml --identity writer
    --url https://id.fern.example -- aws s3 ls
    """
    url = broker_url("--url", url)
    loaded = load_policy(policy).policy
    try:
        context = find_context(loaded, identity, None if platform is Platform.HOST else platform, source)
        write = WRITERS[platform]
        if context.source.places_on_agents:
            write, attestor = agent_config, _attestor(loaded, attestor)
            if command:
                raise Misuse(
                    f"the agent serves whatever is placed on a host of {context.source_name}: give no command"
                )
        text = write(context, Task(plain_url(url), command or ["./app"], image, driver, token_file, attestor))
    except Refusal as refusal:
        raise Misuse(refusal.message) from None
    if as_json:
        print_json(
            {"platform": platform, "identity": context.name, "source": context.source_name, "text": text}
        )
    else:
        sys.stdout.write(text)


def _attestor(policy: Policy, asked: str | None) -> str:
    """A reporter holds no allocations, so its attestor is no choice."""
    reporters = {source.reported_by for source in policy.sources.values()}
    choices = [name for name in policy.attestors if name not in reporters]
    fitting = [name for name in choices if asked in (None, name)]
    if len(fitting) != 1:
        fix = f"choose --attestor from {', '.join(choices)}" if choices else "add one under `attestors`"
        raise Misuse(f"a scheduler's host runs an agent, which needs an attestor: {fix}")
    return fitting[0]
