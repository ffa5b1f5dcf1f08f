"""The part of `carnet policy check` that prepares an upgrade from release 0.1."""

from pathlib import Path

from carnet.api import routes
from carnet.policy.model import Policy
from carnet_agent.commands.failures import CommandError
from carnet_authoring import yaml_file
from carnet_authoring.upgrade import changes_since_0_1
from carnet_authoring.yaml_file import FileProblem, InvalidFile
from carnet_cli.operator import Operator
from carnet_cli.output import warn


def runs_release_0_1(url: str) -> bool:
    """The file can be checked without a broker, so one that cannot be asked does not fail the check."""
    try:
        return Operator(url).call(routes.DESCRIBE_STACK).is_release_0_1
    except CommandError as error:
        warn(f"the broker's release is not known ({error}); if it is 0.1, add --upgrade")
        return False


def changes_in_file(file: Path) -> list[FileProblem]:
    """Empty if the file is not shaped like a policy, which the check itself reports."""
    try:
        document = yaml_file.loads(yaml_file.read(file), Policy, str(file))
    except InvalidFile:
        return []
    return [document.place(change) for change in changes_since_0_1(document.value)]
