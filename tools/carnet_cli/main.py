"""The entry point. The agent's commands start without Typer, because they run at each workload's start."""

import io
import sys

from carnet_agent import commands
from carnet_agent.commands.failures import reporting_failures


def main() -> None:
    arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that lacks some script
    with reporting_failures():
        if arguments and arguments[0] in commands.SUMMARIES:
            commands.run(arguments[0], arguments[1:])
        else:
            from carnet_cli.app import run

            run(arguments)
