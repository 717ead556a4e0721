"""Builds the tree over a run's vocabulary, from which the embedding and the output layer take their paths."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from ... import trees
from ...data.corpus import UNSEALED, Corpus, Vocabulary
from ...data.counts import count_offsets
from ...data.events import offsets
from ...progress import stage
from ...sentence import ancestors
from ...sentence.output_layers import Paths
from ...sharing import shared
from ...text import Tokenized
from ...trees import Tree
from ...trees.information import depth_to_single_rows, vocabulary_tree
from ...trees.tree import huffman_tree
from ..prepare import tree_from_file
from .config import NetworkConfig

_FILE_DEPTH = 16  # A file's paths are cut here.
_DEEPEST = 30  # A leaf's number has 32 bits.


@dataclass(frozen=True, eq=False)
class VocabularyTrees:
    """Builds each tree on first use, from the training lines alone."""

    config: NetworkConfig
    text: Tokenized
    corpus: Corpus  # The text as it is counted.
    vocabulary: Vocabulary

    @cached_property
    def information(self) -> Tree:
        with stage("vocabulary tree"):
            return self._once("information", lambda: vocabulary_tree(self.corpus, self.vocabulary))

    @cached_property
    def chosen(self) -> Tree:
        """Returns the tree that the setting `tree` names."""
        kind, vocabulary = self.config.tree, self.vocabulary.whole
        if kind == "information":
            return self.information
        if kind == "random":
            return trees.random_tree(np.random.default_rng(self.config.seed), self.information)
        if kind == "huffman":
            return huffman_tree(vocabulary.frequencies)
        with stage("vocabulary tree"):
            first, *others = self._counts(offsets(self.config.window), self.config.target_vocab)
            counts = sum(others, first).T
            if kind == "spectral":
                top = trees.spectral_tree(counts, self.lineages[1])
            else:
                top, _ = tree_from_file(Path(kind), _FILE_DEPTH, vocabulary, self.text.tokenizer, counts)
            depth = min(top.depth + depth_to_single_rows(np.bincount(top.leaves).max()), _DEEPEST)
            return trees.deepen(trees.neighbour_features(self.corpus, vocabulary), top, depth)

    @property
    def lineages(self) -> tuple[int, int]:
        """Returns the most lineages that the tokens can have, and their depth, without building a tree."""
        tokens = len(self.vocabulary.ids)
        depth = min(ancestors.DEPTH, (tokens - 1).bit_length())
        return tokens if self.config.tree == "flat" else min(2**depth, tokens), depth

    @cached_property
    def ancestors(self) -> dict[str, np.ndarray]:
        """Returns the collection from which training takes each token's ancestors."""
        most, deepest = self.lineages
        classes = [self._classes_at(depth) for depth in range(1, deepest + 1)]
        return ancestors.lineages(np.stack(classes), most)

    @cached_property
    def paths(self) -> Paths:
        """Returns the paths of the output layer.

        The first split parts the targets from the end mark and any rarer tokens, so that a posterior over
        the targets is a subtree's. Tokens that share a leaf are parted by rank.
        """
        ranks = np.arange(len(self.vocabulary.ids) + 1)
        in_tree = np.pad(self.chosen.bits, ((0, 1), (0, 0)))
        by_rank = Tree(ranks, len(ranks).bit_length()).bits
        return Paths.of(np.column_stack([ranks >= self.vocabulary.targets, in_tree, by_rank]))

    def _classes_at(self, depth: int) -> Int[np.ndarray, " tokens"]:
        if self.config.tree != "flat":
            return self.chosen.bins(depth)
        with stage(f"{2**depth} flat classes"):
            (bigrams,) = self._counts([-1], len(self.vocabulary.ids))
            return self._once(f"flat {depth}", lambda: trees.exchange_classes(bigrams, 2**depth))

    def _counts(self, places: Any, targets: int) -> Any:
        """Returns, for each offset, how often each token stands there beside each of the first `targets`."""
        tokens = len(self.vocabulary.ids)
        return count_offsets(
            self.corpus.chunks(UNSEALED), self.vocabulary.ranks, (tokens, min(targets, tokens)), places
        )

    def _once(self, name: str, make: Any) -> Any:
        """Returns `make()`, which the trials of a sweep share if they have the same tokens and ranks."""
        identity = self.config.text_identity, self.vocabulary.ids.tobytes()
        return shared(f"vocabulary tree: {name}", identity, make)
