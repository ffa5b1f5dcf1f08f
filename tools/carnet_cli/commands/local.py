"""`carnet demo` and `carnet dev`: the local stack."""

import errno
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from carnet.api import routes
from carnet.api.schemas.admin import ApplyRequest
from carnet.policy.compiled import pack
from carnet.policy.model import CompiledPolicy
from carnet_agent import files
from carnet_agent.commands.failures import CommandError, Misuse
from carnet_authoring.policy_file import load_policy
from carnet_cli.operator import Operator
from carnet_cli.output import progress, say, warn
from carnet_local.sample import SampleCluster

if TYPE_CHECKING:
    from carnet_local.stack import LocalStack

app = typer.Typer()

_LOCAL_EXTRA = ("aws_lambda_powertools", "flask", "flask_cors", "google", "moto", "requests")


@app.command(epilog="Example: carnet demo --save sample")
def demo(
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="Keep the demo's policy, keys and tokens there, for `carnet dev`."
        ),
    ] = None,
) -> None:
    """Show the main job on a local stack, with real SDKs. It needs no cloud account and no network."""
    _require_extra()
    cluster = SampleCluster()
    (allocation, settle), (_, report) = cluster.start("settle"), cluster.start("report")
    samples = {
        "policy.yaml": cluster.policy,
        "jwks.json": cluster.jwks,
        "settle.jwt": settle,
        "report.jwt": report,
    }
    if save and (taken := [name for name in samples if (save / name).exists()]):
        raise Misuse(f"{save / taken[0]} exists already: give --save a new folder")
    _prepare_process()
    from carnet_cli.demo import Demo

    with tempfile.TemporaryDirectory(prefix="carnet-demo-") as scratch:
        folder = Path(scratch)
        for place in [folder, save] if save else [folder]:
            for name, text in samples.items():
                files.replace(place / name, text.encode())
        with _running(load_policy(folder / "policy.yaml").compiled, port=0) as (stack, operator):
            say(f"Carnet is up at {stack.url}: its real functions, with stand-ins for the clouds.")
            say("The Nomad job payments/settle holds nothing but the token that Nomad gave it.")
            steps = Demo(stack, operator, folder)
            steps.write_to_s3(folder / "settle.jwt")
            steps.upload_to_google(folder / "settle.jwt")
            steps.second_identity(folder / "settle.jwt")
            steps.another_job(folder / "report.jwt")
            steps.stop(folder / "settle.jwt", allocation)
    say()
    if save:
        say(f"Next: carnet dev --policy {shlex.quote(str(save / 'policy.yaml'))} --env-file carnet.env")
    else:
        say("Next: `carnet demo --save sample` keeps this policy and these tokens, to try with `carnet dev`.")


@app.command(epilog="Example: carnet dev --policy policy.yaml --env-file carnet.env")
def dev(
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A policy to apply at the start.")
    ] = None,
    env_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to write the settings when ready. Default: print them."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The broker's port. Default: a free one.")] = 0,
) -> None:
    """Run the whole stack on this machine until interrupted. Its state is gone when it stops."""
    loaded = load_policy(policy) if policy else None
    for warning in loaded.warnings if loaded else []:
        warn(str(warning))
    _require_extra()
    with suppress(KeyboardInterrupt), ExitStack() as running:
        if env_file:
            running.enter_context(_reserved(env_file))
        _prepare_process()
        stack, _ = running.enter_context(_running(loaded.compiled if loaded else None, port))
        settings = [
            f"{name}={value and shlex.quote(value)}" for name, value in stack.user_environment.items()
        ]
        if env_file:
            files.replace(env_file, "".join(f"{line}\n" for line in settings).encode())
        say(f"Carnet is up at {stack.url}. Ctrl-C stops it.")
        if env_file:
            say(f"In another shell: set -a; . {shlex.quote(str(env_file.absolute()))}; set +a")
        else:
            say("In another shell:")
            for line in settings:
                say(f"export {line}")
        while True:
            signal.pause()


@contextmanager
def _running(policy: CompiledPolicy | None, port: int) -> Iterator[tuple["LocalStack", Operator]]:
    with ExitStack() as running:
        with progress("Starting the local stack"):
            from carnet_local.cloudformation import DeployError
            from carnet_local.stack import LocalStack

            try:
                stack = running.enter_context(LocalStack(port=port))
            except DeployError as error:
                raise CommandError(str(error)) from None
            except OSError as error:
                if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                    raise
                raise CommandError(f"cannot listen on port {port}: {error.strerror}") from None
            operator = _operator_of(stack)
            if policy:
                operator.call(routes.APPLY_POLICY, ApplyRequest(policy=pack(policy)[1]))
        yield stack, operator


def _operator_of(stack: "LocalStack") -> Operator:
    """The operator's keys don't stay in the environment, where the demo's SDKs would find them."""
    os.environ.update(stack.user_environment)
    operator = Operator(stack.url)
    operator.session.get_credentials()
    for name in stack.operator.environment:
        del os.environ[name]
    return operator


@contextmanager
def _reserved(env_file: Path) -> Iterator[None]:
    """The file exists only while its stack is up, so a script can wait for it."""
    if env_file.exists() and (not env_file.is_file() or not _is_ours(env_file)):
        raise Misuse(f"{env_file} exists, and `carnet dev` did not write it: give --env-file another name")
    env_file.unlink(missing_ok=True)
    try:
        yield
    finally:
        env_file.unlink(missing_ok=True)


def _is_ours(env_file: Path) -> bool:
    content = env_file.read_bytes()
    return not content or content.startswith(b"CARNET_URL=http://127.0.0.1:")


def _require_extra() -> None:
    if sys.platform == "win32":
        raise CommandError("the local stack runs on Linux and macOS; on Windows, use WSL")
    if not all(map(find_spec, _LOCAL_EXTRA)):
        raise CommandError('the local stack needs the `local` extra: in a checkout, pip install ".[local]"')


def _prepare_process() -> None:
    """From here on, nothing in this process can find the user's own cloud settings, or a proxy."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "BOTO_", "GOOGLE_", "MOTO_")) or name.upper().endswith("_PROXY"):
            del os.environ[name]
    nowhere = dict.fromkeys(
        ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "NETRC"), os.devnull
    )
    os.environ.update(nowhere, AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", NO_PROXY="*")
    # A shell starts a background job with SIGINT ignored, so that one is set too.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
