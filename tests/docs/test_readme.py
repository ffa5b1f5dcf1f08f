"""The README, tried as a new user would."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from carnet_authoring.policy_file import parse_policy
from tests.support.paths import ROOT

README = (ROOT / "README.md").read_text()


def block(language):
    [text] = re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)
    return text


def test_the_policy_loads_without_a_warning():
    assert not parse_policy(block("yaml").encode(), "README.md").warnings


def test_the_walk_prints_what_the_readme_shows(tmp_path):
    lines = block("console").splitlines()
    commands = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    shown = [line for line in lines if not line.startswith("$ ") and line != "..."]
    assert len(commands) <= 10
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    with subprocess.Popen(
        ["bash", "-c", "\n".join(commands)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            printed, _ = shell.communicate(timeout=240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

    remaining = iter(printed.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert any(re.fullmatch(pattern, actual) for actual in remaining), f"{line}\nis not in:\n{printed}"
