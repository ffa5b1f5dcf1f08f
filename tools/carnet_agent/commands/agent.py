"""`carnet agent`."""

import os
from pathlib import Path

from carnet_agent.commands.failures import Misuse
from carnet_agent.commands.options import DEFAULT_WAIT, add_command, command_of, parser_for, seconds
from carnet_agent.config_file import VARIABLE, read_config
from carnet_agent.logs import start_logging
from carnet_agent.running import Run
from carnet_agent.supervisor import become, exit_with


def run(arguments: list[str]) -> None:
    parser = parser_for("agent", "--config agent.yaml -- python app.py")
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help=f"The config. Default: the text of ${VARIABLE}."
    )
    parser.add_argument("--once", action="store_true", help="Put every output in place, and renew nothing.")
    parser.add_argument(
        "--wait",
        type=seconds,
        metavar="DURATION",
        help=f"Give up if not ready by then. Default: never, or {DEFAULT_WAIT} with --once.",
    )
    parser.add_argument("--quiet", action="store_true", help="Log only warnings and errors.")
    add_command(parser)
    options = parser.parse_args(arguments)
    if options.config is None and VARIABLE not in os.environ:
        raise Misuse(f"give --config FILE, or put the config's text in ${VARIABLE}")

    command = command_of(options)
    start_logging(quiet=options.quiet)
    config = read_config(options.config, url=options.url, has_command=bool(command), once=options.once)
    if command and not config.outputs:
        become(command)
    wait = options.wait or (seconds(DEFAULT_WAIT) if options.once else None)
    exit_with(Run(config, command, once=options.once, wait=wait).until_it_ends())
