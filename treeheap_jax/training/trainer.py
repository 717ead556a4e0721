"""Batches, and the steps of training for a group of seeds on one host or several."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count, islice
from operator import itemgetter
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ..devices.choices import (
    options_for_one_core_each,
    parts_for_speed,
    training_mesh,
    tuning,
)
from ..devices.hosts import Hosts
from ..devices.sharding import put
from ..errors import InputError, IntegrityError
from .recipes import Rates, Recipe

MOST_PARTS = 4

_STEPS_AT_ONCE = 8  # The devices are given so many steps before the host waits for them and may stop.
_STEP_KEYS = 2**31  # Folded into a seed's key first, so that no step shares a key with an epoch's order.

_BY_SEED, _EVERYWHERE = PartitionSpec("seeds"), PartitionSpec()
_BY_SEED_AND_PART = PartitionSpec("seeds", "parts")


# (seed, step) -> that seed's batches from that step on, without end. A batch is a pytree of arrays that each
# have the recipe's `batch` rows. It must depend on the seed and its own step alone, or resuming changes it.
Batches = Callable[[int, int], Iterator[Any]]


def shuffled_rows(rows: int, batch: int) -> Batches:
    """Returns batches of row numbers. Each epoch visits all `rows` once, in a new order.

    A short last batch is filled up with the number `rows`, to which the loss should give no weight.
    """
    steps = -(-rows // batch)

    def from_step(seed: int, step: int) -> Iterator[np.ndarray]:
        first_epoch, done = divmod(step, steps)
        for epoch in count(first_epoch):
            order = np.pad(_order(seed, epoch, rows), (0, steps * batch - rows), constant_values=rows)
            yield from order.reshape(steps, batch)[done:]
            done = 0

    return from_step


@partial(jax.jit, static_argnames="rows")
def _order(seed: Int[Array, ""], epoch: Int[Array, ""], rows: int) -> Int[Array, " {rows}"]:
    return jax.random.permutation(jax.random.fold_in(jax.random.key(seed), epoch), rows)


class Loss(NamedTuple):
    """The loss of a part of a batch. The trainer minimises the sum of the totals over that of the weights."""

    total: Float[Array, ""]
    weight: Float[Array, ""] | float  # How many examples, tokens or pairs the total covers.
    collections: Mapping[str, Any] | None = None  # Such as new `batch_stats`. The parts' are averaged.


# (model, variables, part of a batch, shared arrays, random key) -> Loss. It is pure.
LossFunction = Callable[[Any, Any, Any, Any, PRNGKeyArray], Loss]


class State(NamedTuple):
    """All that training needs in order to go on. Every array has a leading axis over the seeds."""

    variables: Any
    optimizer: Any
    seed: Int[Array | np.ndarray, " seeds"]
    step: Int[Array | np.ndarray, " seeds"]  # Steps finished. With the seed, it fixes the next batch and key.


class Trainer:
    """Trains `model` to lower `loss`. It keeps its compiled programs, so use one for all seeds.

    A batch is cut into up to `MOST_PARTS` parts, each with its own random key. The batch's size alone decides
    that, so a seed trains the same model on any devices. A loss that treats each row by itself and draws
    nothing can waive this with `same_parts_everywhere=False`, and gets the parts that are quickest.
    `keys` makes a seed's key, from which all others derive.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: LossFunction,
        recipe: Recipe,
        steps_per_epoch: int,
        same_parts_everywhere: bool = True,
        keys: Callable[[ArrayLike], PRNGKeyArray] = jax.random.key,
    ) -> None:
        self.model, self.loss, self.recipe, self.steps_per_epoch = model, loss, recipe, steps_per_epoch
        self.steps = recipe.epochs * steps_per_epoch
        self.parts = math.gcd(recipe.batch, MOST_PARTS) if same_parts_everywhere else None
        self.keys = keys
        self._optimizer = optax.with_extra_args_support(recipe.optimizer_for_steps(self.steps))
        self._init_one = jax.jit(self._fresh_state)
        self._programs = cache(self._new_programs)

    def with_rates(self, learning_rate: float, weight_decay: float) -> "Trainer":
        """Returns a trainer with other rates, which shares the compiled programs of this one."""
        other = copy.copy(self)
        other.recipe = replace(self.recipe, learning_rate=learning_rate, weight_decay=weight_decay)
        return other

    def init(self, seeds: Sequence[int], *example: Any, rates: Sequence[Rates] = ()) -> State:
        """Returns fresh weights from `model.init(key, *example)`. They do not depend on the other seeds.

        `rates` gives the rates of each seed, in place of the recipe's.
        """
        state = _stack([self._init_one(np.int32(seed), example) for seed in seeds])
        by_seed = rates or [self.recipe.hyperparams()] * len(seeds)
        hyperparams = {
            name: np.array([seed_rates[name] for seed_rates in by_seed], held.dtype)
            for name, held in state.optimizer.hyperparams.items()
        }
        return state._replace(optimizer=state.optimizer._replace(hyperparams=hyperparams))

    def blank_variables(self, *example: Any) -> Any:
        """Returns one seed's variables, filled with zeros. Nothing is compiled."""
        shapes = jax.eval_shape(self._init_one, np.int32(0), example).variables
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def run(
        self, state: State, batches: Batches, shared: Any = None, hosts: Hosts | None = None
    ) -> Iterator[tuple[State, np.ndarray]]:
        """Takes the steps that remain. Every few steps it yields the state and their [seeds, steps] losses.

        One of these pauses comes at the end of each epoch. `shared` goes to the devices once, and to every
        call of the loss. A loss or a gradient that is not finite raises `IntegrityError`.
        Several `hosts` must have met, and all pass the same state, batches and shared arrays.
        """
        seeds, step = np.asarray(state.seed).tolist(), int(np.asarray(state.step)[0])
        if hosts and hosts.processes > 1:  # Several hosts split only the batch, and not the seeds.
            mesh = Mesh(np.array([jax.devices()]), ("seeds", "parts"))
        else:
            mesh = training_mesh(len(seeds), self.parts or self.recipe.batch)
        parts = self.parts or parts_for_speed(mesh, self.recipe.batch)
        gradient_of, update = self._programs(mesh, parts)
        shared, state = put(shared, mesh, _EVERYWHERE), put(state, mesh, _BY_SEED)
        stream = zip(*(batches(seed, step) for seed in seeds), strict=False)
        while step < self.steps:
            wanted = min(_STEPS_AT_ONCE, self.steps_per_epoch - step % self.steps_per_epoch)
            traces: list[Array] = []
            for of_seeds in islice(stream, wanted):
                batch = put(self._in_parts(_stack(of_seeds), parts, mesh), mesh, _BY_SEED_AND_PART)
                sums = gradient_of(state._replace(optimizer=None), batch, shared)
                state, loss_and_norm = update(state, sums)
                jax.block_until_ready(traces[-1:])  # Each step that waits for its turn holds memory.
                traces.append(loss_and_norm)
            if len(traces) < wanted:
                raise InputError(f"The batches ended after step {step + len(traces)} of {self.steps}.")
            losses, norms = np.array([*map(np.asarray, traces)]).T
            self._require_finite(losses + norms, seeds, step)
            step += wanted
            yield state, losses

    def _in_parts(self, batch: Any, parts: int, mesh: Mesh) -> Any:
        """Cuts each array into [seeds, parts, rows, …]. Copies that count for nothing fill spare devices."""
        shapes = [np.shape(field)[1:] for field in jax.tree.leaves(batch)]
        if any(shape[:1] != (self.recipe.batch,) for shape in shapes):
            raise InputError(
                f"Each array of a batch needs the recipe's {self.recipe.batch} rows, and these have "
                f"the shapes {shapes}. Pad a short batch."
            )
        order = np.arange(parts + -parts % mesh.shape["parts"]) % parts
        return jax.tree.map(lambda x: x.reshape(len(x), parts, -1, *x.shape[2:])[:, order], batch)

    def _fresh_state(self, seed: Array, example: tuple[Any, ...]) -> State:
        variables = self.model.init(self.keys(seed), *example)
        return State(variables, self._optimizer.init(_trained(variables)), seed, jnp.zeros_like(seed))

    def _require_finite(self, values: Float[np.ndarray, "seeds steps"], seeds: list[int], done: int) -> None:
        bad = ~np.isfinite(values)
        if bad.any():
            later, seed = np.argwhere(bad.T)[0]
            raise IntegrityError(
                f"The loss or its gradient is not finite at step {done + later + 1} "
                f"(epoch {done // self.steps_per_epoch + 1}) of seed {seeds[seed]}."
            )

    def _new_programs(self, mesh: Mesh, parts: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """Returns the two halves of a step. Only the first is compiled again for another shape of batch."""

        def program(function: partial, *specs: PartitionSpec) -> Callable[..., Any]:
            on_device = _for_each_seed(function, tuple(None if spec == _EVERYWHERE else 0 for spec in specs))
            sharded = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=_BY_SEED, check_vma=False)
            return jax.jit(sharded, compiler_options=options_for_one_core_each(mesh.size))

        return (
            program(partial(self._gradient, parts), _BY_SEED, _BY_SEED_AND_PART, _EVERYWHERE),
            program(partial(self._update, parts), _BY_SEED, _BY_SEED),
        )

    def _gradient(self, parts: int, state: State, batch: Any, shared: Any) -> tuple[Any, Loss]:
        """Returns the sums of the gradient and of the loss over all parts. `batch` has this device's."""
        params, here = _trained(state.variables), len(jax.tree.leaves(batch)[0])
        numbered = batch, jax.lax.axis_index("parts") * here + jnp.arange(here)

        def of_part(params: Any, part: Any, number: Array) -> tuple[Array, Loss]:
            key = part_key(self.keys(state.seed), state.step, number)
            loss = self.loss(self.model, {**state.variables, **params}, part, shared, key)
            loss = jax.tree.map(lambda x: jnp.where(number < parts, x, 0), loss)
            return loss.total, loss

        def of_all_at_once(params: Any) -> tuple[Array, Loss]:
            return jax.tree.map(lambda x: x.sum(0), jax.vmap(partial(of_part, params))(*numbered))

        if tuning().one_row_at_a_time:
            sums = _sum_in_turn(lambda part: jax.grad(of_part, has_aux=True)(params, *part), numbered)
        else:
            sums = jax.grad(of_all_at_once, has_aux=True)(params)
        return jax.lax.psum(sums, "parts")

    def _update(self, parts: int, state: State, sums: tuple[Any, Loss]) -> tuple[State, Array]:
        """Takes one step of the optimiser. Returns the state, and the loss and the gradient's norm."""
        (gradient, loss), params = sums, _trained(state.variables)
        weight = jnp.maximum(loss.weight, 1e-30)
        gradient = jax.tree.map(lambda x: x / weight.astype(x.dtype), gradient)
        with jax.default_matmul_precision("highest"):  # Muon multiplies matrices, which a GPU would round.
            updates, moments = self._optimizer.update(gradient, state.optimizer, params, replicas="parts")
        variables = {**state.variables, **optax.apply_updates(params, updates)}
        for name, totals in (loss.collections or {}).items():
            variables[name] = jax.tree.map(
                lambda x, old: (x / parts).astype(old.dtype), totals, variables[name]
            )
        traces = jnp.stack([loss.total / weight, optax.tree.norm(gradient)]).astype(jnp.float32)
        return State(variables, moments, state.seed, state.step + 1), traces


def _for_each_seed(function: partial, axes: tuple[int | None, ...]) -> Callable[..., Any]:
    """Does what `jax.vmap` does. A single seed is not batched, since batched products of one are slower."""

    def of_seeds(*arguments: Any) -> Any:
        if len(arguments[0].seed) > 1:
            return jax.vmap(function, axes)(*arguments)
        pairs = zip(arguments, axes, strict=True)
        alone = (x if axis is None else jax.tree.map(itemgetter(0), x) for x, axis in pairs)
        return jax.tree.map(lambda x: x[None], function(*alone))

    of_seeds.__name__ = function.func.__name__  # It names the program in profiles and in the cache.
    return of_seeds


def _sum_in_turn(function: Callable[[Any], Any], items: Any) -> Any:
    """Adds up the function's results over the leading axis of `items`, one item at a time."""
    function = jax.jit(function)  # It is then traced once.
    shapes = jax.eval_shape(function, jax.tree.map(itemgetter(0), items))
    zeros = jax.tree.map(jnp.zeros_like, shapes)
    sums, _ = jax.lax.scan(lambda sums, x: (jax.tree.map(jnp.add, sums, function(x)), None), zeros, items)
    return sums


def part_key(of_seed: PRNGKeyArray, step: ArrayLike, part: ArrayLike) -> PRNGKeyArray:
    """Returns the key that the loss gets for this part of this step's batch."""
    of_steps = jax.random.fold_in(of_seed, np.uint32(_STEP_KEYS))
    return jax.random.fold_in(jax.random.fold_in(of_steps, step), part)


def _trained(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the collection that the optimiser moves."""
    return {"params": variables["params"]}


def _stack(trees: Sequence[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)
