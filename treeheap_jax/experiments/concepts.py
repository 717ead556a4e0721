"""`concepts`: asks of each node whether its tokens gather again on other text, and whether it predicts."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy import sparse

from ..data.corpus import HELDOUT, UNSEALED, Corpus
from ..data.counts import list_pairs
from ..errors import InputError
from ..evaluation.agreement import agreement
from ..evaluation.bootstrap import FEWEST_UNITS, Bounds, simultaneous_bootstrap
from ..progress import stage, track
from ..settings import setting, with_default
from ..storage.digests import file_sha256
from ..text import Tokenized
from ..trees import Tree, neighbour_features
from ..trees.labels import labels_by_rank, read_labels
from ..trees.nodes import Node, best_overlaps, nodes_of, split_evidence
from .config import Execution
from .posterior import headline_scores
from .prepare import Prepared, learn_tree, prepare, read_text
from .results import Results
from .tree_config import TreeConfig

_LISTED_TOKENS = 12
_DEEPER = 2  # A group of tokens may sit lower in a tree that is built again, so that has more levels.
_MOST_UNITS = 4_096  # Beyond so many dev lines, the bootstrap resamples runs of them.


@dataclass(frozen=True, kw_only=True)
class ConceptsConfig(TreeConfig):
    tree: str | Path = with_default(TreeConfig, "tree", "information")
    depth: int = with_default(TreeConfig, "depth", 6, high=10)
    context_vocab: int = with_default(
        TreeConfig, "context_vocab", 1_024, help="How many tokens the tree holds."
    )
    replicates: int = setting(
        int, 2, "How often the tree is built again, each time on other training lines.", low=1, high=100
    )
    labels: str | Path | None = setting(
        str, None, "A table with a token and its label in each row, to compare the nodes with.", path=True
    )
    controls: int = dataclasses.field(default=0, init=False)

    def referred_to(self) -> dict[str, Any]:
        if not self.labels:
            return super().referred_to()
        read_labels(Path(self.labels), self.encoding)  # A bad file is refused before the corpus is read.
        return super().referred_to() | {"labels_file_sha256": file_sha256(Path(self.labels))}


@dataclass(frozen=True)
class NodeResult:
    path: str
    depth: int
    size: int
    tokens: str  # The commonest, with spaces between them.
    stability: float
    null_stability: float
    gain: float  # Of the split that parts it from its sibling, which has the same.
    low: float
    high: float
    gathers: bool
    gains: bool
    concept: bool
    label: str | None  # The commonest among its tokens.
    purity: float | None  # The share of its labelled tokens that have it.


@dataclass(frozen=True)
class DepthAgreement:
    depth: int
    groups: int  # Those with a labelled token.
    labelled: int
    purity: float
    v_measure: float
    adjusted_mutual_information: float
    adjusted_rand: float


@dataclass(frozen=True, kw_only=True, eq=False)
class ConceptsResults(Results):
    nodes: list[NodeResult]
    agreement: list[DepthAgreement]  # It is empty without labels.


def run_concepts(
    config: ConceptsConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> ConceptsResults:
    """Builds a tree on one part of the training text, and tests its nodes on the other parts and on dev."""
    text = text or read_text(config, execution or Execution())
    data = prepare(config, execution, text, [], tree_text=_part(config, text.corpus, 0))
    tree, vocabulary, pieces = data.basis.tree, data.basis.vocabulary, text.tokenizer.pieces
    labels = read_labels(Path(config.labels), config.encoding) if config.labels else {}
    label_of = labels_by_rank(labels, vocabulary, text.tokenizer) if config.labels else {}
    if not (nodes := list(nodes_of(tree))):
        raise InputError("The tree has all contexts in one leaf. Raise `depth`, or check `tree`.")
    with stage("replicates"):
        stabilities, features = _replicate(config, data)
    with stage("gains"):
        gains = _gains(config, data, features, list(dict.fromkeys(node.parent for node in nodes)))
    rows = []
    for node, (stability, null) in zip(nodes, stabilities.T.tolist(), strict=True):
        members, (gain, low, high) = node.members(tree).tolist(), gains[node.parent]
        tokens = " ".join(pieces[i] for i in vocabulary.ids[members[:_LISTED_TOKENS]])
        gathers = len(members) > 1 and stability > (1 + null) / 2
        figures = stability, null, gain, low, high, gathers, low > 0, gathers and low > 0
        rows.append(
            NodeResult(node.path, node.depth, len(members), tokens, *figures, *_purity(members, label_of))
        )
    return ConceptsResults(
        basis=data.basis,
        event_scores=headline_scores(config, data),
        notes=_notes(rows, label_of, vocabulary.contexts),
        nodes=rows,
        agreement=[_agreement_at(depth, tree, label_of) for depth in range(1, tree.depth + 1) if label_of],
    )


def _part(config: ConceptsConfig, corpus: Corpus, number: int) -> Corpus:
    """Returns one of 1 + `replicates` disjoint parts of the training lines, which are dealt in tens."""
    tokens, lengths = [], []
    for chunk in corpus.chunks(UNSEALED):
        kept = chunk.take(chunk.lines // (10 * config.block_lines) % (1 + config.replicates) == number)
        tokens.append(kept.tokens)
        lengths.append(np.unique(kept.lines, return_counts=True)[1])
    every = np.concatenate(lengths)
    if every.max(initial=0) < 2:
        raise InputError(
            f"Too little text for {1 + config.replicates} disjoint parts. Add text, or lower `replicates` or "
            "`block_lines`."
        )
    return Corpus(np.concatenate(tokens), every, corpus.pieces, np.full(len(every), UNSEALED[0]))


def _replicate(
    config: ConceptsConfig, data: Prepared
) -> tuple[Float[np.ndarray, "2 nodes"], sparse.csr_array]:
    """Returns each node's stability and null stability, and the neighbours' counts in these parts."""
    tree, vocabulary, rng = data.basis.tree, data.basis.vocabulary, np.random.default_rng(config.seed)
    # With a leaf for every token, the information tree would have to split evenly.
    depth = max(min(tree.depth + _DEEPER, (vocabulary.contexts - 1).bit_length() - 1), tree.depth)
    overlaps, features = [], []
    for number in track(range(1, 1 + config.replicates), "replicates"):
        part = _part(config, data.corpus, number)
        texts = part, dataclasses.replace(part, tokens=rng.permutation(part.tokens))
        overlaps.append([best_overlaps(tree, learn_tree(config, depth, text, vocabulary)) for text in texts])
        features.append(neighbour_features(part, vocabulary))
    return np.mean(overlaps, 0), sum(features[1:], features[0])


def _gains(
    config: ConceptsConfig, data: Prepared, features: sparse.csr_array, splits: Sequence[Node]
) -> dict[Node, Bounds]:
    """Returns how much a neighbour on dev raises the log probability of the side that a token takes."""
    tree, vocabulary, lines = data.basis.tree, data.basis.vocabulary, data.corpus.lines_of(HELDOUT)
    units, found = min(len(lines), _MOST_UNITS), []
    for chunk in data.corpus.chunks(HELDOUT):
        # The features have the offset −1 first, and the pairs +1.
        for side, (target, context, line) in zip((1, 0), list_pairs(chunk, vocabulary, 1), strict=True):
            unit = np.searchsorted(lines, line) * units // len(lines)
            found.append((tree.leaves[context], side * vocabulary.targets + target, unit))
    leaf, feature, unit = map(np.concatenate, zip(*found, strict=True))
    sums, sizes = np.zeros((2, units, len(splits)), np.float32)
    for column, split in enumerate(splits):
        child = leaf >> (tree.depth - split.depth - 1)
        here = np.flatnonzero(child // 2 == split.number)
        evidence = split_evidence(tree, split, features)[child[here] % 2, feature[here]]
        sums[:, column], sizes[:, column] = (np.bincount(unit[here], x, units) for x in (evidence, None))
    interval = simultaneous_bootstrap(jax.random.key(config.seed), sums, sizes, config.resamples)
    return dict(zip(splits, interval.bounds(), strict=True))


def _purity(members: Sequence[int], label_of: dict[int, str]) -> tuple[str | None, float | None]:
    times = Counter(label_of[rank] for rank in members if rank in label_of)
    return next(((label, most / times.total()) for label, most in times.most_common(1)), (None, None))


def _agreement_at(depth: int, tree: Tree, label_of: dict[int, str]) -> DepthAgreement:
    groups, labels = tree.bins(depth)[list(label_of)], np.array(list(label_of.values()))
    return DepthAgreement(depth, len(np.unique(groups)), len(labels), *agreement(groups, labels))


def _notes(rows: Sequence[NodeResult], label_of: dict[int, str], contexts: int) -> list[str]:
    notes = []
    if untested := sum(np.isnan(row.low) for row in rows):
        notes.append(
            f"{untested} node(s) have no interval and cannot pass: their parent's tokens stand in fewer than "
            f"{FEWEST_UNITS} dev lines. Add text, or lower `depth`."
        )
    if 0 < len(label_of) < contexts:
        notes.append(
            f"{len(label_of):,} of the {contexts:,} tokens have a label. The others count in no purity."
        )
    return notes
