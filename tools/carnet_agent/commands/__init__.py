"""The commands that run beside a workload.

They start with each workload and stay as long, so they use argparse: Typer and what it loads would double
their start-up, and add a fifth to their memory.
"""

from importlib import import_module

SUMMARIES = {
    "agent": "Keep credentials fresh in files, AWS profiles and a command's environment.",
    "exec": "Run a command with credentials that stay fresh, where its SDKs will find them.",
    "credential-process": "Print AWS credentials, for `credential_process` in an AWS config file.",
}


def run(command: str, arguments: list[str]) -> None:
    try:
        import_module(f"{__name__}.{command.replace('-', '_')}").run(arguments)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
