from itertools import product

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, mutual_info_score

from treeheap_jax import trees
from treeheap_jax.data.corpus import UNSEALED
from treeheap_jax.data.counts import count_pairs, pool_counts
from treeheap_jax.errors import InputError


def information(features, leaves):
    return mutual_info_score(None, None, contingency=pool_counts(features.T, leaves, int(leaves.max()) + 1))


@pytest.fixture(scope="module")
def counts(text, vocabulary):
    return count_pairs(text.corpus.chunks(UNSEALED), vocabulary)


def test_spectral_tree_matches_a_dense_eigendecomposition(counts):
    vectors = np.sqrt((counts + 0.05) / (counts + 0.05).sum(0)).T

    def split(members, depth):
        if not depth:
            return [sorted(members)]
        axis = np.linalg.eigh(np.cov(vectors[members].T, aweights=counts.sum(0)[members]))[1][:, -1]
        ordered = members[np.argsort(vectors[members] @ axis * np.sign(axis[abs(axis).argmax()]))]
        return [leaf for half in np.split(ordered, 2) for leaf in split(half, depth - 1)]

    found = trees.spectral_tree(counts, 4).leaves
    assert [np.flatnonzero(found == leaf).tolist() for leaf in range(16)] == split(np.arange(64), 4)


def test_spectral_ties_go_by_rank():
    assert trees.spectral_tree(np.ones((3, 8), int), 2).leaves.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("seed", range(4))
def test_information_split_is_near_the_best_of_all_splits(seed):
    features = np.random.default_rng(seed).negative_binomial(0.7, 0.1, (8, 10))
    best = max(information(features, np.array((0, *sides))) for sides in product((0, 1), repeat=7))
    assert information(features, trees.information_tree(sparse.csr_array(features), 1).leaves) >= 0.95 * best


def test_information_tree_finds_planted_groups_of_unequal_size(rng):
    groups = rng.permutation(np.repeat(np.arange(4), [5, 10, 15, 30]))
    profiles = np.kron(np.kron([[9, 1], [1, 9]], [[4, 1], [1, 4]]), np.ones(5))
    found = trees.information_tree(sparse.csr_array(rng.poisson(profiles[groups])), 2)
    assert adjusted_rand_score(groups, found.leaves) == 1


def test_on_real_text_it_keeps_more_than_the_spectral_tree(text, vocabulary, counts):
    features = trees.neighbour_features(text.corpus, vocabulary)
    learned, spectral = trees.information_tree(features, 3), trees.spectral_tree(counts, 3)
    assert information(features.toarray(), learned.leaves) > information(features.toarray(), spectral.leaves)


@pytest.mark.parametrize("depth", [6, 9])
def test_it_goes_down_to_single_rows_even_without_counts(rng, depth):
    features = sparse.csr_array(rng.poisson(0.3, (64, 5)))
    leaves = trees.information_tree(features, depth).leaves
    assert len(set(leaves)) == 64 and leaves.max() < 2**depth


def test_deepening_keeps_the_tree_above(rng):
    tree = trees.Tree(rng.integers(4, size=30), 2)
    deeper = trees.deepen(sparse.csr_array(rng.poisson(2, (30, 6))), tree, 7)
    np.testing.assert_array_equal(deeper.bins(2), tree.leaves)


def test_a_random_tree_keeps_the_leaf_sizes(rng):
    tree = trees.Tree(rng.integers(8, size=50), 3)
    control = trees.random_tree(rng, tree).leaves
    assert sorted(control) == sorted(tree.leaves) and (control != tree.leaves).any()


BUILDERS = {
    "spectral": lambda counts: trees.spectral_tree(counts, 2),
    "information": lambda counts: trees.information_tree(sparse.csr_array(counts), 2),
    "deepen": lambda counts: trees.deepen(sparse.csr_array(counts), trees.Tree(np.arange(20) % 2, 1), 2),
    "exchange": lambda counts: trees.exchange_classes(sparse.csr_array(counts), 4),
}


@pytest.mark.parametrize("value", [np.nan, np.inf, -1.0])
@pytest.mark.parametrize("builder", BUILDERS)
def test_counts_that_are_no_counts_are_refused(rng, unchecked, builder, value):
    counts = rng.poisson(3, (20, 20)).astype(float)
    counts[3, 7] = value
    with pytest.raises(InputError, match=f"finite and not negative, and these hold {value}"):
        BUILDERS[builder](counts)


@pytest.mark.parametrize("alpha", [np.nan, -1.0])
def test_a_spectral_tree_refuses_an_alpha_that_is_no_count(rng, alpha):
    with pytest.raises(InputError, match="must be a positive number"):
        trees.spectral_tree(rng.poisson(3, (20, 20)), 2, alpha)
