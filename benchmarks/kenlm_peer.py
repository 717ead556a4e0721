"""Kneser-Ney gap posteriors against KenLM's C++ queries: `python benchmarks/kenlm_peer.py --kenlm=FOLDER`.

FOLDER is KenLM's source, built into its `build/`. Both sides count 5-grams on the same tokens, and score the
same dev events over all targets. They take turns, and CPU time is compared, since ours uses every core.

    apt-get install cmake zlib1g-dev libbz2-dev liblzma-dev
    apt-get install libboost-{program-options,system,thread,test}-dev
    pip download --no-deps --no-binary kenlm kenlm && tar xf kenlm-*.tar.gz
    cmake -S kenlm-0.3.0 -B kenlm-0.3.0/build && make -C kenlm-0.3.0/build lmplz
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from treeheap_experiments.output import terminal
from treeheap_jax import readers
from treeheap_jax.data.corpus import UNSEALED, Corpus, Vocabulary, rank_tokens
from treeheap_jax.data.events import Events, collect_events
from treeheap_jax.devices import configure_devices
from treeheap_jax.text import Source, load_corpus

ORDER = 5
MODES = {"all": "five queries for each candidate", "pruned": "no query once the state forgets the candidate"}
# In nats. KenLM has two marks for a line's ends and a share for <unk>, so the models are not quite the same.
MEAN_DIFFERENCE = 0.01


def start_peer(
    kenlm: Path, folder: Path, corpus: Corpus, vocabulary: Vocabulary, events: Events
) -> subprocess.Popen[str]:
    text, arpa, asked, program = (folder / name for name in ("text", "model.arpa", "events", "peer"))
    with text.open("w") as stream:
        for chunk in corpus.chunks(UNSEALED):
            lines = np.split(vocabulary.ranks[chunk.tokens], np.flatnonzero(np.diff(chunk.lines)) + 1)
            stream.writelines(" ".join(map(str, line)) + "\n" for line in lines)
    count = [kenlm / "build/bin/lmplz", f"--order={ORDER}", "--memory=1G", f"--text={text}", f"--arpa={arpa}"]
    subprocess.run(count, check=True, capture_output=True)
    np.savetxt(asked, np.column_stack([events.gold, np.delete(events.window, events.reach, 1)]), "%d")
    options = ["-O3", "-march=native", "-ffast-math", "-DNDEBUG", "-DKENLM_MAX_ORDER=6", f"-I{kenlm}"]
    libraries = [f"-L{kenlm / 'build/lib'}", "-lkenlm", "-lkenlm_util", "-lz", "-lbz2", "-llzma", "-pthread"]
    source = Path(__file__).with_name("kenlm_gaps.cc")
    subprocess.run(["c++", *options, source, "-o", program, *libraries], check=True)
    return subprocess.Popen(
        [program, arpa, str(vocabulary.targets), asked],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kenlm", type=Path, required=True)
    parser.add_argument("--events", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    configure_devices()
    with tempfile.TemporaryDirectory() as folder:
        corpus = load_corpus(Source(), folder).corpus
        vocabulary = rank_tokens(corpus, 8192, 4096)
        events, _ = collect_events(corpus, vocabulary, options.events)
        words = readers.ngrams.count_ngrams(corpus.chunks(UNSEALED), vocabulary.ranks, ORDER)
        reader = readers.kneser_ney.kneser_ney(words, np.zeros(vocabulary.targets, np.float32))
        reader.score(events)  # It compiles.
        rounds: dict[str, list[tuple[float, float, float]]] = {mode: [] for mode in MODES}
        with start_peer(options.kenlm, Path(folder), corpus, vocabulary, events) as peer:
            for mode in [*MODES] * options.rounds:
                print(mode, file=peer.stdin, flush=True)
                theirs, *expected = map(float, peer.stdout.readline().split())
                start = time.process_time()
                nll = reader.score(events).nll  # With the search for the events' n-grams.
                rounds[mode].append(
                    (time.process_time() - start, theirs, float(np.abs(nll - expected).mean()))
                )
                if not rounds[mode][-1][2] < MEAN_DIFFERENCE:
                    sys.exit(f"The two sides' NLLs differ by {rounds[mode][-1][2]:.4f} on average.")
    rows = []
    for mode, found in rounds.items():
        ours, theirs, difference = map(statistics.median, zip(*found, strict=True))
        ratios = [peer / own for own, peer, _ in found]
        per_gap = {"ours, µs": 1e6 * ours / len(nll), "KenLM, µs": 1e6 * theirs / len(nll)}
        spread = {"ratio": statistics.median(ratios), "least": min(ratios), "greatest": max(ratios)}
        rows.append({"KenLM makes": MODES[mode], **per_gap, **spread, "NLL difference": difference})
    terminal.print_table("CPU time for one gap, and KenLM's time over ours", rows)


if __name__ == "__main__":
    main()
