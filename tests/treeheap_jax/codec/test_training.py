import jax
import numpy as np
import optax
import pytest

from treeheap_jax import codec as codecs
from treeheap_jax.errors import IntegrityError

COUNTS = np.random.default_rng(0).negative_binomial(0.5, 0.02, (10, 8)).astype(np.float32)
MODULE, RECIPE = codecs.make_codec("addressed", 4, 8), codecs.Recipe(0.02, epochs=6, batch=4)


def train(seeds, recipe=RECIPE, counts=COUNTS, module=MODULE):
    p, frame = codecs.smooth(COUNTS), codecs.make_frame(COUNTS)
    state = codecs.init_state(module, recipe, seeds, p, frame)
    return state, list(codecs.train(module, recipe, state, p, frame, counts))


@pytest.mark.slow
def test_steps_are_plain_adamw_on_the_pair_weighted_loss():
    recipe = codecs.Recipe(epochs=3, batch=16)  # One short batch, cut over the devices.
    module = codecs.make_codec("evidence_fold", 4, 8)
    start, epochs = train([7], recipe, module=module)
    p, frame = codecs.smooth(COUNTS), codecs.make_frame(COUNTS)
    weights = jax.tree.map(lambda x: x[0], start.params)
    plain = module.clone(schedule="level")
    optimizer = optax.chain(optax.clip_by_global_norm(5), optax.adamw(0.002, weight_decay=1e-5))

    @jax.jit
    def step(weights, moments):
        loss, gradient = jax.value_and_grad(lambda w: codecs.pair_nll(plain.apply(w, p, frame), COUNTS))(
            weights
        )
        updates, moments = optimizer.update(gradient, moments, weights)
        return optax.apply_updates(weights, updates), moments, loss

    moments, losses = optimizer.init(weights), []
    for _ in range(3):
        weights, moments, loss = step(weights, moments)
        losses.append(float(loss))
    np.testing.assert_allclose([loss[0] for _, loss in epochs], losses, atol=1e-6)
    background = np.log(np.tile(frame.background, (10, 1)))
    assert losses[0] == pytest.approx(float(codecs.pair_nll(background, COUNTS)), abs=1e-6)
    assert losses[2] < losses[0] - 1e-5


@pytest.mark.slow
def test_a_vmapped_seed_agrees_with_the_same_seed_alone():
    together, alone = (np.array([loss for _, loss in train(seeds)[1]]) for seeds in ([1, 2, 3, 4], [3]))
    np.testing.assert_allclose(together[:, 2], alone[:, 0], atol=1e-4)
    assert np.abs(together[:, 0] - together[:, 2]).max() > 1e-2


@pytest.mark.slow
def test_a_loss_that_is_not_finite_stops_the_run_and_names_its_step():
    with pytest.raises(IntegrityError, match=r"step 1 \(epoch 1\) of seed 3"):
        train([3], counts=np.full_like(COUNTS, np.nan))


@pytest.mark.slow
def test_a_state_goes_on_at_the_rates_of_the_recipe_that_it_is_given():
    p, frame = codecs.smooth(COUNTS), codecs.make_frame(COUNTS)
    state = codecs.init_state(MODULE, codecs.Recipe(0.0, epochs=6, batch=4), [3], p, frame)
    *_, (last, losses) = codecs.train(MODULE, RECIPE, state, p, frame, COUNTS)
    assert losses == train([3])[1][-1][1] and last.epoch.tolist() == [6]
