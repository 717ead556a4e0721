"""What a researcher waits for: `python benchmarks/commands.py calibration demo predict`.

All but `predict` run on the default corpus, from an empty cache. `predict` takes turns with
`import jax`, on a finished run with `chain`.
"""

import argparse
import statistics
import tempfile

from costs import TREEHEAP, cost_of

from treeheap_experiments.output import terminal
from treeheap_jax.storage.results import Row

TEXT = "the President of the ____ States of America"
RUNS = {
    "small_sentence": "sentence --task=next --models=tree --pieces=1000 --max_lines=3000 "
    "--dim=16 --layers=1 --epochs=1",
    "small_posterior": "posterior --target_vocab=1024 --context_vocab=512 --max_lines=3000",
    "calibration": "calibration",
    "demo": "demo",
}


def from_an_empty_cache(name: str) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        cost = cost_of(
            [*TREEHEAP, *RUNS[name].split(), f"--workdir={folder}/run", f"--cache_dir={folder}/cache"]
        )
    return {"seconds": cost.seconds, "peak GB": cost.peak_gb}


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
    parser.add_argument("commands", nargs="+", choices=[*RUNS, "predict"])
    parser.add_argument("--rounds", type=int, help="By default 2, and 15 for predict.")
    parser.add_argument("--workdir", default="runs/demo", help="For predict.")
    options = parser.parse_args()
    for command in options.commands:
        if command == "predict":
            rows = against_importing_jax(options.workdir, options.rounds or 15)
            terminal.print_table("predict: seconds, and its time over that of `import jax`", rows)
        else:
            rows = [from_an_empty_cache(command) for _ in range(options.rounds or 2)]
            terminal.print_table(f"{command}: each round", rows)


if __name__ == "__main__":
    main()
