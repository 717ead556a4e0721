"""The first stages of a run: tokens, counts, the context tree and the events."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from .. import trees
from ..data.corpus import HELDOUT, SEALED, UNSEALED, Corpus, Vocabulary, rank_tokens
from ..data.counts import count_pairs
from ..data.events import Events, collect_events
from ..devices.hosts import Hosts
from ..errors import InputError
from ..progress import stage, track
from ..text import Tokenized, load_corpus
from ..text.cache import MAX_TOKENS_PER_LINE
from ..trees import Tree
from .config import Config, Execution, PosteriorConfig
from .results import Basis

CONTROLS = 3  # Of each kind.

_NOTABLE_LOSS = 0.05
_log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    basis: Basis
    corpus: Corpus
    counts: Int[np.ndarray, "targets contexts"]  # Of the lines that may be trained on.
    heldout: Int[np.ndarray, "targets contexts"] | None
    events: Events


class LabelledTree(NamedTuple):
    arm: str  # `learned`, `random` or `permutation`.
    replicate: int
    tree: Tree


def read_text(config: Config, execution: Execution) -> Tokenized:
    """The corpus as tokens. The hashes among its facts tell this run from any other with equal settings."""
    referred_to = config.referred_to()
    with stage("tokens"), execution.folder() as cache:
        text = load_corpus(config.source, cache, config.tokenizer, config.pieces)
    _report_losses(text.facts, config)
    return text._replace(facts=referred_to | text.facts)


def _report_losses(facts: dict, config: Config) -> None:
    _log.info(
        "%s lines, %s tokens; %.1f%% of the held-out lines also stand in training",
        *(f"{facts['lines']:,}", f"{facts['tokens']:,}", 100 * facts["heldout_in_training"]),
    )
    whole = facts["tokens"] + facts["cut_tokens"] + facts["unknown_tokens"]
    shorten = "Break up the longest lines" if config.split_sentences else "Try `split_sentences`"
    for share, message in (
        (
            facts["cut_tokens"] / whole,
            f"of the tokens lie past a line's first {MAX_TOKENS_PER_LINE}. {shorten}.",
        ),
        (facts["unknown_tokens"] / whole, "of the tokens are unknown to the tokenizer. Check `tokenizer`."),
        (facts["heldout_in_training"], "of the held-out lines repeat training lines. Try `dedupe`."),
    ):
        if share > _NOTABLE_LOSS:
            _log.warning("%.0f%% %s", 100 * share, message)
    if facts["bad_rows"]:
        _log.warning("Skipped %d malformed row(s).", facts["bad_rows"])


def count_splits(
    text: Tokenized, vocabulary: Vocabulary, hosts: Hosts, splits: Sequence[tuple[int, ...]]
) -> dict[tuple[int, ...], np.ndarray]:
    """The pair counts of `UNSEALED` and of `splits`. Call it once: other hosts leave afterwards."""
    with stage("counts"):
        share = hosts.process_id, hosts.processes
        tables = {
            split: count_pairs(track(text.corpus.chunks(split, share), "counts"), vocabulary)
            for split in (UNSEALED, *splits)
        }
        hashes = text.facts["corpus_sha256"], text.facts["tokenizer_sha256"]
        hosts.add_up(list(tables.values()), [hashes, vocabulary.targets, vocabulary.contexts, splits])
    if not tables[UNSEALED].any():
        raise InputError(
            "No two known tokens stand in one line. The corpus needs sentences, not single words."
        )
    return tables


def prepare(
    config: PosteriorConfig,
    execution: Execution | None,
    text: Tokenized | None,
    splits: Sequence[tuple[int, ...]],
) -> Prepared:
    """All that `posterior`, `pyramid`, `numerics` and `calibration` start from.

    With `SEALED` among the `splits`, those lines are trained on, though the tree is built without them.
    """
    execution = execution or Execution()
    text = text or read_text(config, execution)
    vocabulary = rank_tokens(text.corpus, config.target_vocab, config.context_vocab)
    tables = count_splits(text, vocabulary, execution.hosts, splits)
    with stage("events"):
        events, eligible = collect_events(text.corpus, vocabulary, config.events)
    counts = tables[UNSEALED]
    with stage("tree"):
        tree, tree_facts = _tree(config, text, vocabulary, counts)
    counts += tables.get(SEALED, 0)
    sizes = {"train_pairs": int(counts.sum()), "eligible_events": eligible, "events": len(events.gold)}
    basis = Basis(config, text.tokenizer, vocabulary, tree, text.facts | tree_facts | sizes)
    return Prepared(basis, text.corpus, counts, tables.get(HELDOUT), events)


def _tree(
    config: PosteriorConfig, text: Tokenized, vocabulary: Vocabulary, counts: np.ndarray
) -> tuple[Tree, dict[str, int]]:
    if config.tree == "spectral":
        return trees.spectral_tree(counts, config.depth), {}
    if config.tree == "information":
        return trees.information_tree(trees.neighbour_features(text.corpus, vocabulary), config.depth), {}
    tree, lacking = trees.read_tree(Path(config.tree), config.depth, vocabulary, text.tokenizer, counts)
    if lacking:
        _log.warning(
            "%s lacks %d of the contexts. Each joined the leaf that fits it best.", config.tree, lacking
        )
    return tree, {"contexts_not_in_tree_file": lacking}


def with_controls(tree: Tree, seed: int, permutations: bool = False) -> list[LabelledTree]:
    """The learned tree, three random trees and, if asked for, three permutations of its leaves."""
    rng = np.random.default_rng(seed)
    found = [LabelledTree("learned", 0, tree)]
    found += [LabelledTree("random", i, trees.random_tree(rng, tree)) for i in range(CONTROLS)]
    if permutations:
        found += [LabelledTree("permutation", i, trees.permute_leaves(rng, tree)) for i in range(CONTROLS)]
    return found
