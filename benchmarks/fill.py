"""One `fill` on a loaded `chain`, against one query of release 5b2336a: `python benchmarks/fill.py`.

It needs this repository's history, and a workdir with `chain` under the default flags, such as the demo's.
The two sides take turns on sentences that neither has seen in this process.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from versions import TREEHEAP, cost_of, unpack_release

import treeheap_jax
from treeheap_experiments.output import terminal
from treeheap_jax.text import Source, read_texts

TOP = 10

# The least that the release needs for an answer. It stays loaded, and none of `predict`'s tables is made.
RELEASED_QUERY = """
import json, sys, time
from pathlib import Path
import numpy as np
from treeheap_jax import checkpoints, readers
from treeheap_jax.corpus import Vocabulary
from treeheap_jax.readers.gaps import gap_event
from treeheap_jax.text.tokenizer import Tokenizer

run = Path(sys.argv[1])
sizes = json.loads((run / "results.json").read_text())["flags"]
ids = checkpoints.load(run / "checkpoints/chain").arrays["token_ids"]
vocabulary = Vocabulary(ids, np.zeros_like(ids), sizes["target_vocab"], sizes["context_vocab"])
reader = readers.load_reader(run / "checkpoints/chain")
tokenizer = Tokenizer((run / "tokenizer.model").read_bytes())
for line in sys.stdin:
    start = time.perf_counter()
    (log_q,) = reader.log_posteriors(gap_event(json.loads(line), tokenizer, vocabulary))
    print(json.dumps([time.perf_counter() - start, np.exp(np.sort(log_q)[::-1][:10]).tolist()]), flush=True)
"""


def sentences_with_gaps(count: int) -> list[str]:
    """Dev lines of the default corpus, each without its middle word."""
    lines = (line.split() for line in list(read_texts(Source()))[::10])
    plain = [words for words in lines if len(words) > 8 and words[len(words) // 2].isalpha()]
    chosen = (plain[at] for at in np.linspace(0, len(plain) - 1, count, dtype=int))
    return [" ".join([*words[: len(words) // 2], "____", *words[len(words) // 2 + 1 :]]) for words in chosen]


def start_release(folder: str, workdir: Path) -> subprocess.Popen[str]:
    environment = unpack_release(folder)
    if not workdir.exists():  # It fits its own `chain` once, which takes minutes.
        flags = "--readers=chain", f"--workdir={workdir}", "--cache_dir="
        cost_of([*TREEHEAP, "calibration", *flags], environment)
    return subprocess.Popen(
        [sys.executable, "-P", "-c", RELEASED_QUERY, workdir],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", default="runs/demo")
    parser.add_argument("--release_workdir", type=Path, default="runs/released_chain")
    parser.add_argument("--rounds", type=int, default=41)
    options = parser.parse_args()
    model, times = treeheap_jax.load(options.workdir, "chain"), []
    with tempfile.TemporaryDirectory() as folder, start_release(folder, options.release_workdir) as release:
        for text in sentences_with_gaps(1 + options.rounds):
            print(json.dumps(text), file=release.stdin, flush=True)
            theirs, expected = json.loads(release.stdout.readline())
            start = time.perf_counter()
            (gap,) = model.fill(text, TOP)["gaps"]
            times.append((time.perf_counter() - start, theirs))
            np.testing.assert_allclose([one["probability"] for one in gap], expected, rtol=2e-3, err_msg=text)
    first, *later = times
    rows = [
        {"query": "the first", "ours": first[0], "release": first[1], "ratio": first[1] / first[0]},
        *(
            {
                "query": f"{name} of the others",
                "ours": pick(ours for ours, _ in later),
                "release": pick(theirs for _, theirs in later),
                "ratio": pick(theirs / ours for ours, theirs in later),
            }
            for name, pick in (("median", statistics.median), ("least", min), ("greatest", max))
        ),
    ]
    terminal.print_table("seconds for one gap, and the release's time over ours", rows)


if __name__ == "__main__":
    main()
