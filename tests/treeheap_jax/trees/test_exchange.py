import numpy as np
import pytest
from scipy import sparse, special

from treeheap_jax.trees import exchange_classes


def information(bigrams, classes, size):
    members = np.eye(size)[classes]
    joint = members.T @ bigrams @ members / bigrams.sum()
    return special.rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum()


@pytest.mark.parametrize("seed", range(4))
def test_no_single_move_adds_information(seed):
    rng = np.random.default_rng(seed)
    bigrams = rng.poisson(rng.gamma(0.3, 6, (24, 24))) + np.diag(rng.poisson(5, 24))
    bigrams[-1] = bigrams[:, -1] = 0  # A token that the text lacks.
    classes = exchange_classes(sparse.csr_array(bigrams), 5)
    reached = information(bigrams, classes, 5)
    assert reached > information(bigrams, np.arange(24) % 5, 5)
    for word, other in np.ndindex(24, 5):
        assert information(bigrams, np.where(np.arange(24) == word, other, classes), 5) <= reached + 1e-9
