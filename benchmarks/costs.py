"""Measures the time and the peak memory of a command, in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple

TREEHEAP = ("-m", "treeheap_experiments")


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def cost_of(arguments: Sequence[str]) -> Cost:
    """Of Python with these arguments. Its output is shown only if it fails."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, "-P", *arguments], stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{output.read()}")
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)
