"""The time of a sweep over eight values of α, against one `posterior`: `python benchmarks/sweep.py`.

Both run on the default corpus from an empty cache, and take turns. Their shared trial must agree.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from treeheap_experiments.output import terminal
from treeheap_jax.storage.results import read_results

COMMANDS = {
    "posterior": ["posterior"],
    "sweep": ["sweep", "posterior", "--over=alpha=0.01,0.02,0.05,0.1,0.3,1,3,10"],
}


def seconds(name: str, folder: Path) -> float:
    flags = [f"--workdir={folder / name}", f"--cache_dir={folder / f'{name} cache'}"]
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "treeheap_experiments", *COMMANDS[name], *flags],
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - start


def one_round(order: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        times = {name: seconds(name, folder) for name in order}
        (trial,) = folder.glob("sweep/trials/alpha=0.05-*")
        if read_results(trial)["tables"]["scores"] != read_results(folder / "posterior")["tables"]["scores"]:
            sys.exit("The trial's scores are not those of the run alone.")
    return {name: times[name] for name in COMMANDS} | {"ratio": times["sweep"] / times["posterior"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rows = [one_round(list(COMMANDS)[:: (-1) ** turn]) for turn in range(parser.parse_args().rounds)]
    terminal.print_table("seconds, and the sweep's time over that of one run", rows)


if __name__ == "__main__":
    main()
