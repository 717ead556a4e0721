"""The first stages of a run: tokens, counts, the context tree and the events."""

import dataclasses
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from .. import trees
from ..allocator import drop_programs_if_many
from ..data.corpus import HELDOUT, OWN_SEALED, SEALED, UNSEALED, Corpus, Vocabulary, rank_tokens
from ..data.counts import count_pairs
from ..data.events import Events, collect_events
from ..devices.hosts import Hosts
from ..errors import InputError
from ..progress import stage, track
from ..sharing import is_sharing, shared
from ..storage.digests import json_sha256
from ..text import Tokenized, load_corpus
from ..text.tokenizer import AnyTokenizer
from ..trees import Tree
from .config import Config, Execution
from .origins import check_origins, with_inherited_repeats
from .results import RunContext
from .text_warnings import report_text
from .tree_config import BUILT_TREES, TreeConfig

_KEPT_TREES = 32
_log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    basis: RunContext
    corpus: Corpus
    counts: Int[np.ndarray, "targets contexts"]  # Of the lines that may be trained on.
    heldout: Int[np.ndarray, "targets contexts"] | None
    events: Events
    sealed: Int[np.ndarray, "targets contexts"] | None  # The counts of the user's own sealed files.


class LabelledTree(NamedTuple):
    arm: str  # `learned`, `random` or `permutation`.
    replicate: int
    tree: Tree


def read_text(config: Config, execution: Execution) -> Tokenized:
    """Returns the corpus as tokens. The hashes among its facts tell runs with equal settings apart."""

    def tokenise() -> Tokenized:
        with stage("tokens"), execution.folder() as cache:
            text = load_corpus(
                config.source,
                cache,
                config.chosen_tokenizer,
                config.pieces,
                config.max_tokens,
                config.splits,
                config.KEEPS_UNKNOWN,
                score_repeats=config.score_repeats,
                trains_on_sealed=config.TRAINS_ON_SEALED,
                lossy_tokenizer=config.lossy_tokenizer,
            )
        if origin:
            text = with_inherited_repeats(config, text)  # type: ignore[arg-type]
        report_text(text, config)
        return text

    drop_programs_if_many()  # Experiments start here, in a sweep and in a caller's own loop.
    origin = getattr(config, "init_from", None)
    referred_to, text = config.referred_to(), shared("tokens", (config.text_identity, origin), tokenise)
    _require_new_lines(config, text.facts)
    identity = config.text_identity, getattr(config, "tree", None), config.scores_sealed
    # The tokenizer of `init_from` has seen no line that is not marked as repeated.
    origins = {} if origin else shared("origins", identity, lambda: check_origins(config, text.facts))
    return text._replace(facts=referred_to | text.facts | origins)


def _require_new_lines(config: Config, facts: dict[str, Any]) -> None:
    for split in ("dev", "sealed")[: 1 + config.scores_sealed]:
        if 0 < facts[f"{split}_lines"] == facts[f"{split}_lines_left_out"]:
            raise InputError(
                f"Every {split} line also occurs in the training text, so none is left to score. "
                "Add text, or pass `score_repeats` to score them all the same."
            )


def data_identity_in_0_2_0(text: Tokenized, config: Config, settings: Sequence[str]) -> str:
    """Returns the hash of the text and of these settings under which release 0.2.0 saved training."""
    suffixes = "corpus_sha256", "tokenizer_sha256"
    hashes = {name: value for name, value in text.facts.items() if name.endswith(suffixes)}
    if config.keep_sealed_tenth:  # That release then began the run without sealed files.
        hashes.pop("sealed_corpus_sha256", None)
    identity = [hashes, [getattr(config, name) for name in settings]]
    left_out = text.facts["dev_lines_left_out"]  # The best epoch is chosen on the other dev lines.
    return json_sha256([*identity, left_out] if left_out else identity)


def count_splits(
    config: Config, text: Tokenized, vocabulary: Vocabulary, hosts: Hosts, splits: Sequence[tuple[int, ...]]
) -> dict[tuple[int, ...], np.ndarray]:
    """Counts the pairs of `UNSEALED` and of `splits`. Call it once: other hosts leave afterwards."""

    def count() -> dict[tuple[int, ...], np.ndarray]:
        with stage("counts"):
            share = hosts.process_id, hosts.processes
            tables = {
                split: count_pairs(
                    track(text.corpus.chunks(split, share), "counts"), vocabulary, config.window
                )
                for split in (UNSEALED, *splits)
            }
            hashes = text.facts["tokens_sha256"], text.facts.get("sealed_corpus_sha256")
            rules = config.window, config.max_tokens, config.block_lines, config.score_repeats, splits
            hosts.add_up(list(tables.values()), [hashes, vocabulary.targets, vocabulary.contexts, rules])
        return tables

    tables = shared("counts", (config.counts_identity, splits), count)
    if not tables[UNSEALED].any():
        raise InputError(
            "No two known tokens stand in one line. The corpus needs sentences, not single words."
        )
    return tables


def prepare(
    config: TreeConfig,
    execution: Execution | None,
    text: Tokenized | None,
    splits: Sequence[tuple[int, ...]],
    tree_text: Corpus | None = None,
) -> Prepared:
    """All that `posterior`, `pyramid`, `numerics` and `calibration` start from.

    With `SEALED` among the `splits`, those lines are trained on, though the tree is built without them.
    The user's own sealed files are never among them. With `tree_text`, the tree is built on that alone.
    """
    execution = execution or Execution()
    text = text or read_text(config, execution)
    splits = [split for split in splits if not (split == SEALED and text.corpus.has_own_splits)]
    vocabulary = rank_tokens(text.corpus, config.target_vocab, config.context_vocab)
    tables = count_splits(config, text, vocabulary, execution.hosts, splits)
    with stage("events"):
        events, eligible = _events(config, text.corpus, vocabulary, HELDOUT)
    counts = tables[UNSEALED]
    with stage("tree"):
        identity = config.counts_identity, config.tree, config.depth, config.tree_alpha
        if config.tree not in BUILT_TREES:
            tree, tree_facts = tree_from_file(
                Path(config.tree), config.depth, vocabulary, text.tokenizer, counts
            )
        elif tree_text:
            tree, tree_facts = learn_tree(config, config.depth, tree_text, vocabulary), {}
        else:
            learn = partial(learn_tree, config, config.depth, text.corpus, vocabulary, counts)
            tree, tree_facts = shared("tree", identity, learn, _KEPT_TREES), {}
    if SEALED in tables:  # In place saves a large table, but another trial may need this one as it is.
        counts = np.add(counts, tables[SEALED], out=None if is_sharing() else counts)
    sizes = {"train_pairs": int(counts.sum()), "eligible_events": eligible, "events": len(events.gold)}
    basis = RunContext(config, text.tokenizer, vocabulary, tree, text.facts | tree_facts | sizes)
    return Prepared(basis, text.corpus, counts, tables.get(HELDOUT), events, tables.get(OWN_SEALED))


def held_out_events(config: TreeConfig, data: Prepared) -> dict[str, Events]:
    """Returns the events by split: `dev`, and `sealed` if the run opens it."""
    events = {"dev": data.events}
    if config.scores_sealed:
        events["sealed"] = _events(config, data.corpus, data.basis.vocabulary, data.corpus.sealed)[0]
    return events


def _events(
    config: TreeConfig, corpus: Corpus, vocabulary: Vocabulary, split: Sequence[int]
) -> tuple[Events, int]:
    """Returns a split's events, and how many were eligible.

    All experiments draw the same events, so that they can be compared. One that trains on the sealed tenth
    then leaves out those whose lines occur there.
    """
    common = dataclasses.replace(corpus, trains_on_sealed=False)
    events, eligible = collect_events(
        common, vocabulary, config.events, split, config.window, max(config.contexts), **config.event_rule
    )
    if not (is_scored := np.isin(events.line, corpus.lines_of(split))).any():
        raise InputError("Every event's line also occurs in the training text. Raise `events`, or add text.")
    return events.take(is_scored), eligible


def leaves_of_contexts(tree: Tree, events: Events) -> Int[np.ndarray, "events seen"]:
    """Each context's leaf, or −1 for a missing one."""
    return np.where(events.contexts < 0, -1, tree.leaves[events.contexts])


def learn_tree(
    config: TreeConfig, depth: int, corpus: Corpus, vocabulary: Vocabulary, counts: np.ndarray | None = None
) -> Tree:
    """Builds the spectral tree of the training lines if the config names it, or else the information tree.

    `counts` are the pair counts of those lines, if the caller has them.
    """
    if config.tree != "spectral":
        return trees.information_tree(trees.neighbour_features(corpus, vocabulary), depth)
    if counts is None:
        counts = count_pairs(corpus.chunks(UNSEALED), vocabulary, config.window)
    return trees.spectral_tree(counts, depth, config.tree_alpha)


def tree_from_file(
    path: Path, depth: int, vocabulary: Vocabulary, tokenizer: AnyTokenizer, counts: Any
) -> tuple[Tree, dict[str, int]]:
    """Reads a tree, and warns of the contexts that it lacks. Also returns the facts that a run records."""
    tree, lacking = trees.read_tree(path, depth, vocabulary, tokenizer, counts)
    if lacking:
        _log.warning("%s lacks %d of the contexts. Each joined the leaf that fits it best.", path, lacking)
    return tree, {"contexts_not_in_tree_file": lacking}


def with_controls(tree: Tree, config: TreeConfig, permutations: bool = False) -> list[LabelledTree]:
    """The learned tree, random trees and, if asked for, permutations of its leaves."""
    rng = np.random.default_rng(config.seed)
    found = [LabelledTree("learned", 0, tree)]
    found += [LabelledTree("random", i, trees.random_tree(rng, tree)) for i in range(config.controls)]
    if permutations:
        found += [
            LabelledTree("permutation", i, trees.permute_leaves(rng, tree)) for i in range(config.controls)
        ]
    return found
