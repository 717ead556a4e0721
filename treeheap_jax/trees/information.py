"""Groups tokens so as to keep the most mutual information: in a tree, or in flat classes as a control.

A context is a row of sparse counts over features, such as (target, offset). With φ(x) = x·log x, the
information that bins k keep about features f is Σ φ(n_kf) − Σ φ(n_k), up to a constant and a scale.
Everything runs on the host in float64 with fixed seeds, so every device gets the same tree.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from ..data.corpus import UNSEALED, Corpus, Vocabulary
from ..data.counts import count_offsets
from ..progress import track
from ..threads import in_parallel
from .tree import Tree, require_counts

_STARTS = 6
_ASSIGNMENT_ROUNDS = 8
_EXCHANGE_ROUNDS = 12
_MOVE_ROUNDS = 30
_PSEUDO_COUNT = 0.1
_ENTRIES_AT_ONCE = 1 << 15  # They stay in the cache.
_MOST_PASSES = 20
_SPARE_DEPTH = 2  # Beyond the least that gives each token a leaf, so that splits need not be even.
_SETTLED = 0.002  # A pass that moves less than this share of the words is the last.


def neighbour_features(corpus: Corpus, vocabulary: Vocabulary) -> sparse.csr_array:
    """Counts, for each context, the targets that stand just after it and those that stand just before it."""
    shape = vocabulary.contexts, vocabulary.targets
    return sparse.hstack(
        count_offsets(corpus.chunks(UNSEALED), vocabulary.ranks, shape, (-1, 1)), format="csr"
    )


def information_tree(features: sparse.csr_array, depth: int, refine_at: Sequence[int] = (4,)) -> Tree:
    """Builds a tree over the rows of `features`. If `depth` has room for it, no two rows share a leaf.

    At the depths in `refine_at`, and at the last if it comes earlier, rows may move to any other node.
    With as many leaves as rows, every split is balanced.
    """
    root = Tree(np.zeros(features.shape[0], np.int32), 0)
    return deepen(features, root, depth, {min(at, depth) for at in refine_at})


def vocabulary_tree(corpus: Corpus, vocabulary: Vocabulary) -> Tree:
    """Builds the information tree over all tokens, in which each has a leaf of its own."""
    features = neighbour_features(corpus, vocabulary.whole)
    return information_tree(features, depth_to_single_rows(len(vocabulary.ids)), refine_at=(4, 6, 8))


def depth_to_single_rows(rows: int | np.integer) -> int:
    """Returns a depth that has ample room to give each of so many rows a leaf."""
    return int(rows - 1).bit_length() + _SPARE_DEPTH


def deepen(features: sparse.csr_array, tree: Tree, depth: int, refine_at: set[int] | None = None) -> Tree:
    """Splits the leaves of any tree further, down to `depth`. `refine_at` is as in `information_tree`."""
    require_counts(features)
    features = sparse.csr_array(features, dtype=np.float64)
    leaves = tree.leaves.astype(np.int32)
    to_single_rows = np.bincount(leaves).max() <= 1 << (depth - tree.depth)
    for level in track(range(tree.depth + 1, depth + 1), "information tree"):
        capacity = 1 << (depth - level) if to_single_rows else len(leaves)
        rng = np.random.default_rng(level)
        shared = np.bincount(leaves)[leaves] > 1
        right = np.zeros(len(leaves), bool)
        if shared.any():
            right[shared] = _Level(features[shared], leaves[shared], capacity).split(rng)
        leaves = 2 * leaves + right
        if level in (refine_at or ()):
            leaves = _move_rows(rng, features, leaves, capacity)
    return Tree(leaves, depth)


def _phi(x: np.ndarray) -> np.ndarray:
    return x * np.log(np.maximum(x, 1e-300))


def _transfer(source: np.ndarray, destination: np.ndarray, amount: np.ndarray) -> np.ndarray:
    """Returns the change in φ(source) + φ(destination) when `amount` passes from the first to the second."""
    return _phi(source - amount) - _phi(source) + _phi(destination + amount) - _phi(destination)


class _Level:
    """Splits all nodes of one level at once. A column is a feature within one node."""

    def __init__(self, features: sparse.csr_array, nodes: Int[np.ndarray, " rows"], capacity: int) -> None:
        _, self.node, self.sizes = np.unique(nodes, return_inverse=True, return_counts=True)
        self.row = np.repeat(np.arange(len(nodes)), np.diff(features.indptr))
        keys, column = np.unique(
            self.node[self.row] * features.shape[1] + features.indices, return_inverse=True
        )
        self.table = sparse.csr_array((features.data, column, features.indptr), (len(nodes), len(keys)))
        self.column_node = keys // features.shape[1]
        self.column_mass, self.row_mass = self.table.sum(0), self.table.sum(1)
        self.node_mass = self._by_node(self.node, self.row_mass)
        self.most = np.minimum(self.sizes - 1, capacity)  # Members on one side.

    def split(self, rng: np.random.Generator) -> Bool[np.ndarray, " rows"]:
        """Returns which rows go right. It alternates assignments from several starts, then exchanges rows."""
        rows = len(self.node)
        right, kept = np.zeros(rows, bool), np.full(len(self.sizes), -np.inf)
        assigned = in_parallel(self._assign, rng.normal(size=(_STARTS, rows)))
        for attempt in range(_STARTS + _EXCHANGE_ROUNDS):
            if attempt < _STARTS:
                trial = assigned[attempt]
            else:  # Only some rows are free to move, since each one's gain supposes that the others stay.
                free = rng.random(rows) < (0.7, 0.4, 0.15)[attempt % 3]
                trial = self._sides(
                    np.where(free, self._exchange_gain(right), np.where(right, np.inf, -np.inf))
                )
            value = self._information(trial)
            right, kept = np.where((value > kept)[self.node], trial, right), np.maximum(value, kept)
        # The heavier half goes left, so that a side means the same at every node.
        return right ^ (2 * self._right_masses(right)[1] > self.node_mass)[self.node]

    def _assign(self, start: Float[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
        right = self._sides(start)
        for _ in range(_ASSIGNMENT_ROUNDS):
            right = self._sides(self._log_odds(right))
        return right

    def _by_node(self, nodes: np.ndarray, values: np.ndarray) -> Float[np.ndarray, " nodes"]:
        return np.bincount(nodes, values, len(self.sizes)).astype(np.float64)

    def _right_masses(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.table.T @ right.astype(np.float64), self._by_node(self.node, self.row_mass * right)

    def _sides(self, preference: Float[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
        """Sends the rows of positive `preference` right, as far as no side becomes empty or too full."""
        lefts = self._by_node(self.node, preference <= 0).clip(self.sizes - self.most, self.most)
        place = np.empty(len(preference), np.int64)
        place[np.lexsort((preference, self.node))] = np.arange(len(preference))
        return place - (np.cumsum(self.sizes) - self.sizes)[self.node] >= lefts[self.node]

    def _information(self, right: np.ndarray) -> Float[np.ndarray, " nodes"]:
        columns, nodes = self._right_masses(right)
        joint = self._by_node(self.column_node, _phi(columns) + _phi(self.column_mass - columns))
        return joint - _phi(nodes) - _phi(self.node_mass - nodes)

    def _log_odds(self, right: np.ndarray) -> Float[np.ndarray, " rows"]:
        """Returns how much likelier each row's counts are under the right half than under the left."""
        columns, nodes = self._right_masses(right)
        share = (nodes + 1) / (self.node_mass + 2)
        prior = share[self.column_node]
        odds = np.log((columns + prior) / (self.column_mass - columns + 1 - prior))
        return self.table @ odds - self.row_mass * np.log(share / (1 - share))[self.node]

    def _exchange_gain(self, right: np.ndarray) -> Float[np.ndarray, " rows"]:
        """Returns how much more information there is with each row on the right than on the left."""
        columns, nodes = self._right_masses(right)
        node_total = self.node_mass[self.node]
        side_mass = np.where(right, nodes[self.node], node_total - nodes[self.node])

        def changes(start: int) -> np.ndarray:
            entries = slice(start, start + _ENTRIES_AT_ONCE)
            total, on_right = (masses[self.table.indices[entries]] for masses in (self.column_mass, columns))
            on_same_side = np.where(right[self.row[entries]], on_right, total - on_right)
            return _transfer(on_same_side, total - on_same_side, self.table.data[entries])

        parts = in_parallel(changes, range(0, self.table.nnz + 1, _ENTRIES_AT_ONCE))
        gain = np.bincount(self.row, np.concatenate(parts), len(right))
        gain = gain - _transfer(side_mass, node_total - side_mass, self.row_mass)
        return np.where(right, -gain, gain)


def _move_rows(
    rng: np.random.Generator, features: sparse.csr_array, leaves: Int[np.ndarray, " rows"], capacity: int
) -> Int[np.ndarray, " rows"]:
    """Moves rows to the other leaf that fits them best, in rounds. A round is kept if it adds information."""
    labels, bins = np.unique(leaves, return_inverse=True)
    rows, size = len(bins), len(labels)
    if size < 2 or size * capacity <= rows:
        return leaves
    row_mass, seen = features.sum(1), features.sum(0) > 0

    def pooled(bins: np.ndarray) -> tuple[sparse.csc_array, float]:
        joint = features.T @ sparse.csr_array((np.ones(rows), (np.arange(rows), bins)), (rows, size))
        return joint, _phi(joint.data).sum() - _phi(np.bincount(bins, row_mass)).sum()

    def smoothed(counts: sparse.csc_array) -> tuple[np.ndarray, np.ndarray]:
        """Returns the dense [features, bins] counts, and the smoothed log p(feature | bin)."""
        masses, joint = counts.sum(0), counts.toarray("C")
        table = joint + _PSEUDO_COUNT * size * ((masses + 1) / (masses.sum() + size))
        return joint, np.log(table / np.maximum(table[seen].sum(0), 1e-300))

    counts, value = pooled(bins)
    joint, log_p = smoothed(counts)
    for attempt in range(_MOVE_ROUNDS):
        some = np.flatnonzero(rng.random(rows) < (0.6, 0.3, 0.15)[attempt % 3])
        table, masses, here = features[some], np.bincount(bins, row_mass, size), bins[some]
        fit = table @ log_p
        fit[np.arange(len(some)), here] = -np.inf
        there, row = fit.argmax(1), np.repeat(np.arange(len(some)), np.diff(table.indptr))
        changes = _transfer(joint[table.indices, here[row]], joint[table.indices, there[row]], table.data)
        gain = np.bincount(row, changes, len(some)) - _transfer(masses[here], masses[there], row_mass[some])
        trial = bins.copy()
        trial[some[gain > 0]] = there[gain > 0]
        counts, trial_value = pooled(trial)
        if trial_value > value and np.bincount(trial).max() <= capacity:
            bins, value, (joint, log_p) = trial, trial_value, smoothed(counts)
    return labels[bins]


def exchange_classes(bigrams: sparse.csr_array, size: int) -> Int[np.ndarray, " words"]:
    """Returns a flat class for each word, by the exchange algorithm (Kneser and Ney, 1993).

    `bigrams` counts a row's word before a column's, with frequent words first. With n_ab the count of class a
    before class b, Brown's objective is Σ φ(n_ab) − Σ φ(n_a·) − Σ φ(n_·b). Each word in turn moves to the
    class that raises it most.
    """
    require_counts(bigrams)
    words = bigrams.shape[0]
    if size >= words:
        return np.arange(words, dtype=np.int32)
    state = _Classes(bigrams, np.arange(words, dtype=np.int32) % size, size)
    for _ in track(range(_MOST_PASSES), f"{size} flat classes"):
        if sum(map(state.move, range(words))) <= _SETTLED * words:
            break
    return state.of_word


def _rise(counts: np.ndarray, added: np.ndarray | float) -> np.ndarray:
    return _phi(counts + added) - _phi(counts)


class _Classes:
    """Keeps the class bigram counts up to date while words move between classes."""

    def __init__(self, bigrams: sparse.csr_array, of_word: Int[np.ndarray, " words"], size: int) -> None:
        pairs = sparse.coo_array(bigrams, dtype=np.float64)
        self.of_word, self.size = of_word, size
        self.repeats, self.first, self.second = pairs.diagonal(), pairs.sum(1), pairs.sum(0)
        others = sparse.csr_array((pairs.data * (pairs.row != pairs.col), pairs.coords), pairs.shape)
        self.following, self.preceding = others, sparse.csr_array(others.T)
        self.joint = np.zeros((size, size))
        np.add.at(self.joint, (of_word[pairs.row], of_word[pairs.col]), pairs.data)
        self.joint_transposed = self.joint.T.copy()  # Rows are much faster to gather than columns.
        self.class_first, self.class_second = self.joint.sum(1), self.joint.sum(0)

    def move(self, word: int) -> bool:
        """Puts a word in its best class, and returns whether its class changed."""
        after, before = self._neighbours(self.following, word), self._neighbours(self.preceding, word)
        old = self.of_word[word]
        self._add(word, old, after, before, -1)
        gain = self._gain(word, after, before)
        new = old if gain[old] >= gain.max() - 1e-9 else gain.argmax()
        self._add(word, new, after, before, 1)
        self.of_word[word] = new
        return bool(new != old)

    def _neighbours(self, table: sparse.csr_array, word: int) -> Float[np.ndarray, " classes"]:
        row = slice(*table.indptr[word : word + 2])
        return np.bincount(self.of_word[table.indices[row]], table.data[row], self.size).astype(np.float64)

    def _add(self, word: int, to: int | np.integer, after: np.ndarray, before: np.ndarray, sign: int) -> None:
        for table, in_row, in_column in ((self.joint, after, before), (self.joint_transposed, before, after)):
            table[to] += sign * in_row
            table[:, to] += sign * in_column
            table[to, to] += sign * self.repeats[word]
        self.class_first[to] += sign * self.first[word]
        self.class_second[to] += sign * self.second[word]

    def _gain(self, word: int, after: np.ndarray, before: np.ndarray) -> Float[np.ndarray, " classes"]:
        """Returns what a word, which has been taken out of its class, would add to the objective in each."""
        gain = -_rise(self.class_first, self.first[word]) - _rise(self.class_second, self.second[word])
        for table, counts in ((self.joint_transposed, after), (self.joint, before)):
            met = np.flatnonzero(counts)
            gain += _rise(table[met], counts[met, None]).sum(0)
        # A class's count before itself gets the word's neighbours on both sides, and its repeats.
        inner = self.joint.diagonal()
        gain += _rise(inner, after + before + self.repeats[word])
        return gain - _rise(inner, after) - _rise(inner, before)
