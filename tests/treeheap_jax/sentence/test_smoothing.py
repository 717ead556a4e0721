import jax
import numpy as np
import pytest

from treeheap_jax.sentence.loss import Candidates, Shared, above_the_mean, token_loss

SYMBOLS = 60
CANDIDATES = Candidates.for_counts(np.append([900, 500, 300, 90], np.zeros(SYMBOLS - 4, int)), 12)
TOKENS = jax.numpy.array([[0, 1, 3]])


@pytest.fixture
def layer(rng):
    shapes = {"embedding": (SYMBOLS, 4), "bias": (SYMBOLS,), "states": (1, 3, 4)}
    params = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    params = jax.device_put(params)
    return params, params.pop("states")


def test_the_sampled_distance_from_the_mean_logit_is_unbiased(layer):
    params, states = layer
    logits = np.float64(states[0]) @ np.float64(params["embedding"]).T + np.float64(params["bias"])
    keys = jax.random.split(jax.random.key(0), 20_000)
    found = jax.vmap(lambda key: above_the_mean(key, params, states, TOKENS, CANDIDATES))(keys)
    np.testing.assert_allclose(
        found.mean(0)[0], logits[range(3), TOKENS[0].tolist()] - logits.mean(1), atol=0.03
    )


def test_smoothing_raises_no_symbol_that_the_softmax_did_not_draw(layer):
    """Adam would raise such a symbol at its full rate in every step, until it took over the predictions."""
    (params, states), key = layer, jax.random.key(1)
    shared = Shared(CANDIDATES, np.array(0), np.array(0.1, np.float32))
    gradient = jax.grad(lambda p: token_loss(key, {"params": p}, states, TOKENS, TOKENS >= 0, shared).total)
    moved = np.flatnonzero(np.abs(gradient(params)["embedding"]).sum(1) + np.abs(gradient(params)["bias"]))
    assert set(moved) == {*CANDIDATES.draw(key)[0].tolist(), *TOKENS[0].tolist()} and len(moved) <= 15
