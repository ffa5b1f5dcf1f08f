"""`carnet bridge nomad` as its users run it, for the source `west`."""

import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.paths import ROOT
from tests.support.peers import untimed_bridge
from tests.support.peers.programs import Program, eventually

CARNET = Path(sys.executable).with_name("carnet")
DEPLOY = ROOT / "deploy/nomad"


def join_token(stack):
    return stack.cli("agents", "token", "west-bridge").ok().out.strip()


def west(stack):
    return next(source for source in stack.cli("sources", "list", "--json").json if source["name"] == "west")


def deploy_bridge(nomad, stack):
    """The steps of docs/guides/nomad.md, with the shipped files. Gives one of the bridge's allocations."""
    nomad.cli("namespace", "apply", "carnet")
    attach = ["-namespace", "carnet", "-job", "carnet-bridge", "carnet-bridge", DEPLOY / "bridge.policy.hcl"]
    nomad.cli("acl", "policy", "apply", *attach)
    # An earlier test may have left its bridge's key, which this broker does not know.
    nomad.cli("var", "purge", "-namespace", "carnet", "carnet/bridge")
    nomad.cli(
        "var",
        "put",
        "-force",
        "-namespace",
        "carnet",
        "nomad/jobs/carnet-bridge",
        "join_token=-",
        input=f"{join_token(stack)}\n",
    )
    return run_bridge_job(nomad, stack)


def run_bridge_job(nomad, stack):
    variables = {"source": "west", "attestor": "west-bridge", "driver": "raw_exec", "command": CARNET}
    allocation = nomad.run_file(DEPLOY / "bridge.nomad.hcl", url=stack.url, **variables)
    try:
        eventually(lambda: "pushed keys" in nomad.logs(allocation), "the bridge's keys")
    except AssertionError as error:
        error.add_note(f"{nomad.logs(allocation)}\n{nomad.read(allocation)['TaskStates']}")
        raise
    return allocation


@contextmanager
def bridge_process(
    nomad, stack, folder, finds_stops_by=untimed_bridge.BOTH, until="pushed keys", **environment
):
    """Outside the cluster, with its key in a file. Yields it once it has logged `until`."""
    reader = nomad.token_with((DEPLOY / "bridge.policy.hcl").read_text())
    env = nomad.environment | {"NOMAD_TOKEN": reader} | environment
    if not (folder / "state.json").exists():
        env["CARNET_JOIN_TOKEN"] = join_token(stack)
    options = ["--source", "west", "--attestor", "west-bridge", "--state-file", "state.json"]
    command = untimed_bridge.command(finds_stops_by)
    bridge = Program(*command, "bridge", "nomad", *options, folder=folder, env=env)
    bridge.log.unlink(missing_ok=True)
    with bridge:
        bridge.wait_for_output(until)
        yield bridge
