"""How `carnet policy check` grows with the policy."""

import subprocess
import time
from collections import defaultdict
from pathlib import Path

from bench.agent import CARNET
from bench.scene import policy_text

SIZES = {"check_1_s": 1, "check_1k_s": 1_000, "check_10k_s": 10_000}


def measure(folder: Path) -> dict[str, float]:
    samples = defaultdict(list)
    for name, workloads in [*SIZES.items()] * 7:
        path = folder / "policy.yaml"
        path.write_text(policy_text(workloads, "https://nomad.fern.example"))
        began = time.perf_counter()
        subprocess.run([CARNET, "policy", "check", path], check=True, stdout=subprocess.DEVNULL)
        samples[name].append(time.perf_counter() - began)
    # The ratio divides by a small difference, so it takes the runs that other processes disturbed least.
    return {name: min(values) for name, values in samples.items()}
