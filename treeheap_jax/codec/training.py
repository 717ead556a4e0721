"""Trains a group of seeds at once. An epoch is one compiled scan, spread over the devices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from ..errors import IntegrityError
from .base import Codec
from .data import Frame

MODEL_SEED = 20261001


@dataclass(frozen=True)
class Recipe:
    """AdamW with a clipped gradient norm. The defaults are the published recipe."""

    learning_rate: float = 0.002
    epochs: int = 200
    cosine: bool = False  # Warm up over the first 5% of the steps, then decay to zero.
    weight_decay: float = 1e-5
    beta2: float = 0.999
    clip: float = 5.0
    batch: int = 64

    def steps_per_epoch(self, targets: int) -> int:
        return -(-targets // self.batch)

    def optimizer(self, targets: int) -> optax.GradientTransformation:
        steps = self.epochs * self.steps_per_epoch(targets)
        rate: Any = self.learning_rate
        if self.cosine:
            rate = optax.warmup_cosine_decay_schedule(rate / 100, rate, steps // 20, steps)
        adamw = optax.adamw(rate, b2=self.beta2, weight_decay=self.weight_decay)
        return optax.chain(optax.clip_by_global_norm(self.clip), adamw)


class TrainState(NamedTuple):
    """All that a run needs in order to go on. Every array has a leading axis over the seeds."""

    params: Any
    optimizer: Any
    seed: Int[Array | np.ndarray, " seeds"]
    epoch: Int[Array | np.ndarray, " seeds"]  # Epochs finished. With the seed, it fixes the next batch order.


@partial(jax.jit, static_argnums=(0, 1))
def _init_one(codec: Codec, recipe: Recipe, seed: Array, inputs: Array, frame: Frame) -> TrainState:
    params = codec.init(jax.random.key(seed), inputs[:1], frame)
    return TrainState(params, recipe.optimizer(len(inputs)).init(params), seed, jnp.zeros_like(seed))


def init_state(
    codec: Codec,
    recipe: Recipe,
    seeds: Sequence[int],
    inputs: Float[Array | np.ndarray, "targets inputs"],
    frame: Frame,
) -> TrainState:
    """Fresh weights for each seed. They do not depend on the other seeds in the group."""
    states = [_init_one(codec, recipe, np.int32(seed), inputs, frame) for seed in seeds]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *states)


def train(
    codec: Codec,
    recipe: Recipe,
    state: TrainState,
    inputs: Float[Array | np.ndarray, "targets inputs"],
    frame: Frame,
    counts: Float[Array | np.ndarray, "targets contexts"],
) -> Iterator[tuple[TrainState, np.ndarray]]:
    """Yields the state and each seed's mean loss after every epoch that remains.

    `inputs` are what is folded, usually `smooth(counts)`. A non-finite value raises `IntegrityError`.
    """
    mesh, parts = _layout(len(state.seed), recipe.batch)
    run_epoch = _epoch_function(codec, recipe, mesh, parts)
    shared = jax.device_put((inputs, frame, counts), NamedSharding(mesh, PartitionSpec()))
    state = jax.device_put(state, NamedSharding(mesh, PartitionSpec("seeds")))
    for epoch in range(int(np.asarray(state.epoch)[0]), recipe.epochs):
        state, traces = run_epoch(state, *shared)
        losses, norms = map(np.asarray, traces)
        for step, seed in np.argwhere(~np.isfinite(losses + norms).T)[:1]:
            raise IntegrityError(
                f"The loss or its gradient is not finite at step {epoch * losses.shape[1] + step + 1} "
                f"(epoch {epoch + 1}) of seed {np.asarray(state.seed)[seed]}."
            )
        yield state, losses.mean(1)


def _layout(seeds: int, batch: int) -> tuple[Mesh, int]:
    """Devices go to seeds first, and then to parts of a batch. A CPU halves the batch to stay in cache."""
    devices = jax.local_devices()
    for_seeds = max(n for n in range(1, len(devices) + 1) if seeds % n == 0)
    for_parts = max(n for n in (1, 2, 4, 8) if n * for_seeds <= len(devices) and batch % n == 0)
    halved = jax.default_backend() == "cpu" and batch % 2 == 0
    grid = np.array(devices[: for_seeds * for_parts]).reshape(for_seeds, for_parts)
    return Mesh(grid, ("seeds", "parts")), max(for_parts, 2 if halved else 1)


@cache
def _epoch_function(codec: Codec, recipe: Recipe, mesh: Mesh, parts: int) -> Callable[..., Any]:
    def one_seed(state: TrainState, inputs: Array, frame: Frame, counts: Array) -> tuple[TrainState, Any]:
        targets = len(inputs)
        optimizer, steps = recipe.optimizer(targets), recipe.steps_per_epoch(targets)
        order = jax.random.permutation(jax.random.fold_in(jax.random.key(state.seed), state.epoch), targets)
        order = jnp.pad(order, (0, steps * recipe.batch - targets), constant_values=targets)

        def weighted_loss(params: Any, rows: Array) -> Any:
            # A short last batch is filled up with rows that have no counts.
            seen = counts.at[rows].get(mode="fill", fill_value=0)
            return seen.sum() * codec.apply(params, inputs[rows % targets], frame, seen, method="objective")

        def step(carry: Any, rows: Array) -> tuple[Any, Any]:
            params, moments = carry
            mine = rows.reshape(mesh.shape["parts"], -1, recipe.batch // parts)[jax.lax.axis_index("parts")]
            sums = jax.lax.map(partial(jax.value_and_grad(weighted_loss), params), mine)
            sums = jax.lax.psum(jax.tree.map(lambda part: part.sum(0), sums), "parts")
            pairs = jnp.maximum(counts.sum(1).at[rows].get(mode="fill", fill_value=0).sum(), 1e-30)
            loss, gradient = jax.tree.map(lambda total: total / pairs, sums)
            updates, moments = optimizer.update(gradient, moments, params)
            return (optax.apply_updates(params, updates), moments), (loss, optax.tree.norm(gradient))

        carry, traces = jax.lax.scan(step, (state.params, state.optimizer), order.reshape(steps, -1))
        return TrainState(carry[0], carry[1], state.seed, state.epoch + 1), traces

    def on_device(state: TrainState, *shared: Any) -> Any:
        if len(state.seed) > 1:
            return jax.vmap(lambda state: one_seed(state, *shared))(state)
        # Batched products of one are slower than plain ones.
        return jax.tree.map(lambda x: x[None], one_seed(jax.tree.map(lambda x: x[0], state), *shared))

    split, whole = PartitionSpec("seeds"), PartitionSpec()
    specs = (split, whole, whole, whole)
    return jax.jit(jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False))
