import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LinearRegression

from treeheap_jax import readers
from treeheap_jax.data.events import Events
from treeheap_jax.readers.remedies import REMEDIES, remedy
from treeheap_jax.reference import posterior as slow
from treeheap_jax.trees import Tree

COUNTS = np.random.default_rng(0).negative_binomial(0.8, 0.05, (12, 8))
TREE = Tree(np.arange(8), 3)
PRIOR, TABLES = slow.log_prior(COUNTS), [slow.log_conditionals(COUNTS, 2**d) for d in range(4)]


def events(contexts, gold=None):
    zeros = np.zeros(len(contexts), int)
    return Events(
        zeros if gold is None else gold, contexts, 0 * contexts, np.zeros((len(zeros), 9), int), zeros
    )


@pytest.mark.parametrize("name", REMEDIES)
def test_neutral_parameters_give_the_naive_posterior(rng, name):
    contexts = rng.integers(8, size=(20, 4))
    found = remedy(name, COUNTS, TREE).log_posteriors(events(contexts))
    np.testing.assert_allclose(found, slow.log_posterior(PRIOR, TABLES[3], contexts), atol=1e-5)


@pytest.mark.parametrize("name", ["temperature", "repeat", "novelty", "layered", "layered_novelty"])
def test_weights_follow_the_formulas(rng, name):
    layered, contexts = "layered" in name, rng.integers(8, size=(20, 4))
    values = {"lambda": [0.9, 0.7, 0.5], "gamma": [0.3, 0.6, 0.8], "rho": [0.8, 0.4, 0.9]}
    own = {key: values[key][: 3 if layered else 1] for key in REMEDIES[name].fitted}
    expected = np.tile(PRIOR, (20, 1))
    for total, leaves in zip(expected, contexts, strict=True):
        for layer, depth in enumerate([1, 2, 3] if layered else [3]):
            nodes = leaves >> 3 - depth
            rows = TABLES[depth][nodes] - layered * TABLES[depth - 1][nodes // 2]
            for r in range(4):
                weight = own["lambda"][layer]
                if "gamma" in own:
                    weight *= own["gamma"][layer] ** (nodes[:r] == nodes[r]).sum()
                if "rho" in own and r:
                    data = rows[:r].T, rows[r], np.exp(PRIOR)
                    weight *= 1 - own["rho"][layer] * LinearRegression().fit(*data).score(*data)
                total += weight * rows[r]
    found = remedy(name, COUNTS, TREE).with_params(**own).log_posteriors(events(contexts))
    np.testing.assert_allclose(found, special.log_softmax(expected, 1), atol=2e-4)


@pytest.mark.parametrize("name", ["repeat", "novelty"])
def test_one_context_said_four_times_is_counted_once(rng, name):
    joint = np.exp(PRIOR + TABLES[3])
    bins, gold = np.unravel_index(rng.choice(joint.size, 20_000, p=joint.ravel()), joint.shape)
    naive, probe = remedy(name, COUNTS, TREE), events(np.tile(np.arange(8)[:, None], 4))
    fitted = readers.fit(naive, events(np.tile(bins[:, None], 4), gold))
    single = joint / joint.sum(1, keepdims=True)
    assert np.abs(np.exp(fitted.log_posteriors(probe)) - single).max() < 0.015
    assert np.abs(np.exp(naive.log_posteriors(probe)) - single).max() > 0.3
