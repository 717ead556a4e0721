"""Time and peak memory of whole commands as the corpus grows: `python benchmarks/scale.py posterior readers`.

The text comes from growing_text.py, and does not repeat. Every run starts with an empty cache, so it trains
its tokenizer and compiles.
"""

import argparse
import tempfile
from pathlib import Path

from costs import TREEHEAP, cost_of
from growing_text import write_text

from treeheap_experiments.output import terminal
from treeheap_jax.storage.results import Row, read_results

COMMANDS = {
    "posterior": ["posterior"],
    "codec": ["codec", "--arms=evidence_fold", "--dims=16"],
    "readers": ["calibration", "--readers=kneser_ney,chain"],
}


def measure(name: str, corpus: Path) -> Row:
    with tempfile.TemporaryDirectory() as workdir:
        cost = cost_of(
            [*TREEHEAP, *COMMANDS[name], f"--corpus={corpus}", f"--workdir={workdir}", "--cache_dir="]
        )
        sizes = {path.stat().st_ino: path.stat().st_size for path in Path(workdir, "checkpoints").rglob("*")}
        tokens = read_results(Path(workdir))["data"]["tokens"]
    stored = sum(sizes.values()) / 1e9
    return {
        "command": name,
        "tokens": tokens,
        "seconds": cost.seconds,
        "peak GB": cost.peak_gb,
        "stored GB": stored,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="+", choices=COMMANDS)
    parser.add_argument("--tokens", type=int, nargs="+", default=[3_000_000, 30_000_000])
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.txt")
        for tokens in options.tokens:
            write_text(corpus, tokens)
            rows += [measure(name, corpus) for name in options.commands]
    terminal.print_table("whole commands", rows)


if __name__ == "__main__":
    main()
