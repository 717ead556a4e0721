"""Runs commands of this checkout and of the first release, each in a process of its own."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

RELEASE = "5b2336a"
TREEHEAP = ("-m", "treeheap_experiments")


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def unpack_release(folder: str | Path) -> dict[str, str]:
    """It needs this repository's history. Returns the environment in which Python imports the release."""
    archive = subprocess.check_output(
        ["git", "archive", RELEASE, "treeheap_jax", "experiments"], cwd=Path(__file__).parents[1]
    )
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    Path(folder, "experiments").rename(Path(folder, "treeheap_experiments"))
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return os.environ | {"PYTHONPATH": str(folder)}


def cost_of(arguments: Sequence[str], environment: Mapping[str, str] | None = None) -> Cost:
    """Of Python with these arguments. Its output is shown only if it fails."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-P", *arguments], env=environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{output.read()}")
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)
