"""The first stages of a run: tokens, counts, the context tree and the events."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from treeheap_jax import trees
from treeheap_jax.corpus import HELDOUT, SEALED, UNSEALED, Corpus, Vocabulary, rank_tokens
from treeheap_jax.counts import count_pairs
from treeheap_jax.digests import file_sha256
from treeheap_jax.errors import InputError
from treeheap_jax.events import Events, collect_events
from treeheap_jax.progress import track
from treeheap_jax.text import Source, Tokenized, load_corpus
from treeheap_jax.trees import Tree
from treeheap_jax.trees.files import parse_tree

from . import hosts
from .flags import BUILT_TREES
from .run import Run

CONTROLS = 3

_NOTABLE_LOSS = 0.05
_log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    text: Tokenized
    vocabulary: Vocabulary
    counts: np.ndarray  # Of the lines that may be trained on.
    heldout: np.ndarray | None
    tree: Tree
    events: Events


def read_corpus(run: Run) -> Tokenized:
    """Every experiment starts here, since the corpus's hash decides whether it may use the workdir."""
    config = run.config
    if "tree" in config and config.tree not in BUILT_TREES:
        if not Path(config.tree).exists():
            raise InputError(f"{config.tree} does not exist. --tree is spectral, information, or a file.")
        parse_tree(Path(config.tree))
        run.data["tree_file_sha256"] = file_sha256(Path(config.tree))
    options = ("column", "encoding", "max_lines", "split_sentences", "dedupe", "skip_bad_rows")
    source = Source(tuple(config.corpus), **{name: getattr(config, name) for name in options})
    with run.stage("tokens"):
        text = load_corpus(source, run.cache_dir, config.tokenizer, config.pieces)
    run.data.update(text.facts)
    run.workdir.begin(run.results)
    (run.workdir.out / "tokenizer.model").write_bytes(text.tokenizer.model)
    _report(text.facts, source)
    return text


def _report(facts: dict, source: Source) -> None:
    _log.info(
        "%s lines, %s tokens; %.1f%% of the held-out lines also stand in training",
        *(f"{facts['lines']:,}", f"{facts['tokens']:,}", 100 * facts["heldout_in_training"]),
    )
    whole = facts["tokens"] + facts["cut_tokens"] + facts["unknown_tokens"]
    shorten = "Break up the longest lines" if source.split_sentences else "Try --split_sentences"
    for share, message in (
        (facts["cut_tokens"] / whole, f"of the tokens lie past a line's first 96. {shorten}."),
        (facts["unknown_tokens"] / whole, "of the tokens are unknown to the tokenizer. Check --tokenizer."),
        (facts["heldout_in_training"], "of the held-out lines repeat training lines. Try --dedupe."),
    ):
        if share > _NOTABLE_LOSS:
            _log.warning("%.0f%% %s", 100 * share, message)
    if facts["bad_rows"]:
        _log.warning("Skipped %d malformed row(s).", facts["bad_rows"])


def count(
    run: Run, corpus: Corpus, vocabulary: Vocabulary, splits: Sequence[Sequence[int]]
) -> list[np.ndarray]:
    """The pair counts of each split. A run calls it once: other hosts leave when it is done."""
    with run.stage("counts"):
        share = hosts.share(run.config)
        tables = [count_pairs(track(corpus.chunks(split, share), "counts"), vocabulary) for split in splits]
        inputs = [run.data["corpus_sha256"], run.data["tokenizer_sha256"], vocabulary[2:], splits]
        hosts.add_up(run.config, tables, inputs)
    if not tables[0].any():
        raise InputError(
            "No two known tokens stand in one line. The corpus needs sentences, not single words."
        )
    return tables


def prepare(run: Run, train_on_sealed: bool = True, count_heldout: bool = False) -> Prepared:
    """All that `posterior`, `pyramid`, `numerics` and `calibration` start from."""
    config, text = run.config, read_corpus(run)
    vocabulary = rank_tokens(text.corpus, config.target_vocab, config.context_vocab)
    splits = [UNSEALED] + [SEALED] * train_on_sealed + [HELDOUT] * count_heldout
    counts, *others = count(run, text.corpus, vocabulary, splits)
    with run.stage("events"):
        events, eligible = collect_events(text.corpus, vocabulary, config.events)
    with run.stage("tree"):
        tree = _tree(run, text, vocabulary, counts)
    trees.write_tree(run.workdir.out / "tree.tsv", tree, vocabulary, text.tokenizer)
    if train_on_sealed:
        counts += others[0]
    run.data.update(train_pairs=counts.sum(), eligible_events=eligible, events=len(events.gold))
    return Prepared(text, vocabulary, counts, others[-1] if count_heldout else None, tree, events)


def _tree(run: Run, text: Tokenized, vocabulary: Vocabulary, counts: np.ndarray) -> Tree:
    name, depth = run.config.tree, run.config.depth
    if name == "spectral":
        return trees.spectral_tree(counts, depth)
    if name == "information":
        return trees.information_tree(trees.neighbour_features(text.corpus, vocabulary), depth)
    tree, lacking = trees.read_tree(Path(name), depth, vocabulary, text.tokenizer, counts)
    run.data["contexts_not_in_tree_file"] = lacking
    if lacking:
        _log.warning("%s lacks %d of the contexts. Each joined the leaf that fits it best.", name, lacking)
    return tree


def with_controls(tree: Tree, seed: int, permutations: bool = False) -> list[tuple[str, int, Tree]]:
    """(arm, replicate, tree) for the learned tree, three random trees, and maybe three leaf permutations."""
    rng = np.random.default_rng(seed)
    arms = [("learned", 0, tree), *(("random", i, trees.random_tree(rng, tree)) for i in range(CONTROLS))]
    return arms + [
        ("permutation", i, trees.permute_leaves(rng, tree)) for i in range(CONTROLS * permutations)
    ]
