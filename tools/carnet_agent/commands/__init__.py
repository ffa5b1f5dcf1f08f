"""The commands that run beside a workload.

They start with each workload and run as long as it does, so they use argparse.
Typer would double their start-up time, and add a fifth to their memory.
"""

from importlib import import_module

SUMMARIES = {
    "agent": "Write and renew credentials in files, AWS profiles and a command's environment.",
    "exec": "Run a command with credentials that its SDKs will find, and keep renewing them.",
    "credential-process": "Print AWS credentials, for `credential_process` in an AWS config file.",
}


def run(command: str, arguments: list[str]) -> None:
    try:
        import_module(f"{__name__}.{command.replace('-', '_')}").run(arguments)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
