"""What a researcher waits for: `python benchmarks/commands.py calibration demo predict`.

`calibration` and `demo` take turns with those of release 5b2336a, on the default corpus and from an empty
cache, and their NLLs must agree. `predict` takes turns with `import jax`, on a finished run with `chain`.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from versions import TREEHEAP, cost_of, unpack_release

from treeheap_experiments.output import terminal
from treeheap_jax.storage.results import Row, read_results

TEXT = "the President of the ____ States of America"
# By command: the run's folder, its table, the column, and the most by which the two versions may differ.
COMPARED = {
    "calibration": [(".", "readers", "nll", 1e-4)],
    "demo": [("posterior", "scores", "nll", 1e-4), ("codec", "runs", "dev_nll", 1e-3)],
}


def against_the_release(command: str, turn: int) -> Row:
    with tempfile.TemporaryDirectory() as temporary:
        folder, costs = Path(temporary), {}
        sides = {"ours": None, "release": unpack_release(folder / "source")}
        for side in list(sides)[:: (-1) ** turn]:
            flags = f"--workdir={folder / side}", f"--cache_dir={folder / f'{side} cache'}"
            costs[side] = cost_of([*TREEHEAP, command, *flags], sides[side])
        difference = max(differences(command, folder))
    ours, theirs = costs["ours"], costs["release"]
    times = {"ours": ours.seconds, "release": theirs.seconds, "ratio": theirs.seconds / ours.seconds}
    return {**times, "peak GB": ours.peak_gb, "release's": theirs.peak_gb, "NLL difference": difference}


def differences(command: str, folder: Path) -> Iterator[float]:
    for run, table, column, tolerance in COMPARED[command]:
        ours, theirs = (read_results(folder / side / run)["tables"][table] for side in ("ours", "release"))
        largest = max(abs(own[column] - other[column]) for own, other in zip(ours, theirs, strict=True))
        if not largest <= tolerance:
            sys.exit(
                f"The {column} in the table {table} of {command} differs from the release's by {largest}."
            )
        yield largest


def against_importing_jax(workdir: str, rounds: int) -> list[Row]:
    predict = [*TREEHEAP, "predict", f"--workdir={workdir}", "--model=chain", f"--text={TEXT}"]
    cost_of(predict)  # It fills the caches.
    pairs = [(cost_of(predict), cost_of(["-c", "import jax"])) for _ in range(rounds)]
    return [
        {
            "round": name,
            "predict": pick(ours.seconds for ours, _ in pairs),
            "import jax": pick(bare.seconds for _, bare in pairs),
            "ratio": pick(ours.seconds / bare.seconds for ours, bare in pairs),
            "peak GB": pick(ours.peak_gb for ours, _ in pairs),
        }
        for name, pick in (("median", statistics.median), ("least", min), ("greatest", max))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="+", choices=[*COMPARED, "predict"])
    parser.add_argument("--rounds", type=int, help="By default 2, and 15 for predict.")
    parser.add_argument("--workdir", default="runs/demo", help="For predict.")
    options = parser.parse_args()
    for command in options.commands:
        if command == "predict":
            rows = against_importing_jax(options.workdir, options.rounds or 15)
            terminal.print_table("predict: seconds, and its time over that of `import jax`", rows)
        else:
            rows = [against_the_release(command, turn) for turn in range(options.rounds or 2)]
            terminal.print_table(f"{command}: seconds in each round, and the release's time over ours", rows)


if __name__ == "__main__":
    main()
