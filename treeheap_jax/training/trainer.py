"""The optimiser's recipe, batches, and the steps of training for a group of seeds on one host or several."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ..devices.choices import training_layout
from ..devices.hosts import Hosts
from ..devices.sharding import put
from ..errors import InputError, IntegrityError

_STEPS_PER_CALL = 8  # The most steps in one call of the compiled program. Training can stop between calls.
_STEP_KEYS = 2**31  # Folded into a seed's key first, so that no step shares a key with an epoch's order.

_BY_SEED, _EVERYWHERE = PartitionSpec("seeds"), PartitionSpec()
_BY_SEED_AND_ROW = PartitionSpec("seeds", None, "parts")


Rates = dict[str, float]  # `learning_rate` and `weight_decay`.


@dataclass(frozen=True)
class Recipe:
    """AdamW with a clipped gradient norm. The defaults are the codec's published recipe."""

    learning_rate: float = 0.002
    epochs: int = 200
    cosine: bool = False  # Warm up over the first 5% of the steps, then decay to zero.
    weight_decay: float = 1e-5
    beta2: float = 0.999
    clip: float = 5.0
    batch: int = 64  # The rows of a batch. For a sentence network, a row is a group of lines.

    def steps_per_epoch(self, targets: int) -> int:
        return -(-targets // self.batch)

    def optimizer_for_steps(self, steps: int) -> optax.GradientTransformation:
        """Builds the optimiser. Its state holds both rates, so other values need no new program."""

        def clipped_adamw(learning_rate: Any, weight_decay: Any) -> optax.GradientTransformation:
            rate = _warm_up_and_decay(learning_rate, steps) if self.cosine else learning_rate
            adamw = optax.adamw(rate, b2=self.beta2, weight_decay=weight_decay)
            return optax.chain(optax.clip_by_global_norm(self.clip), adamw)

        return optax.inject_hyperparams(clipped_adamw)(**self.hyperparams())

    def hyperparams(self) -> Rates:
        return {"learning_rate": float(self.learning_rate), "weight_decay": float(self.weight_decay)}


def _warm_up_and_decay(peak: Any, steps: int) -> optax.Schedule:
    """Rebuilds Optax's `warmup_cosine_decay_schedule`, which takes no traced peak."""
    warm_up = steps // 20
    rise = optax.linear_schedule(peak / 100, peak, warm_up)
    fall = optax.cosine_decay_schedule(peak, steps - warm_up)
    return optax.join_schedules([rise, fall], [warm_up])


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

# (batch, rows) -> the same examples in that many rows, with padding to which the loss gives no weight.
Regroup = Callable[[Any, int], Any]


class State(NamedTuple):
    """All that training needs in order to go on. Every array has a leading axis over the seeds."""

    variables: Any
    optimizer: Any
    seed: Int[Array | np.ndarray, " seeds"]
    step: Int[Array | np.ndarray, " seeds"]  # Steps finished. With the seed, it fixes the next batch and key.


class Trainer:
    """Trains `model` to lower `loss`. It keeps its compiled programs, so use one for all seeds.

    Over several hosts each device takes an equal part of a batch. `regroup` makes that possible when their
    number does not divide the batch's rows.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: LossFunction,
        recipe: Recipe,
        steps_per_epoch: int,
        regroup: Regroup | None = None,
    ) -> None:
        self.model, self.loss, self.recipe, self.steps_per_epoch = model, loss, recipe, steps_per_epoch
        self.steps = recipe.epochs * steps_per_epoch
        self._regroup = regroup
        self._optimizer = recipe.optimizer_for_steps(self.steps)
        self._init_one = jax.jit(self._fresh_state)
        self._program = cache(self._new_program)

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
            mesh, parts = Mesh(np.array([jax.devices()]), ("seeds", "parts")), jax.device_count()
        else:
            mesh, parts = training_layout(len(seeds), self.recipe.batch)
        program = self._program(mesh, parts)
        shared, state = put(shared, mesh, _EVERYWHERE), put(state, mesh, _BY_SEED)
        stream = map(_stack, zip(*(batches(seed, step) for seed in seeds), strict=False))
        for block in self._blocks(stream, step):
            if self.recipe.batch % parts:
                block = [self._regrouped(batch, len(seeds), parts) for batch in block]
            # Every call gets as many batches, so that one program serves any number of steps.
            padded = _stack(block + block[-1:] * (_STEPS_PER_CALL - len(block)), axis=1)
            on_devices = put(padded, mesh, _BY_SEED_AND_ROW)
            state, traces = program(state, on_devices, np.int32(len(block)), shared)
            losses, norms = np.asarray(traces)[:, : len(block)].transpose(2, 0, 1)
            self._require_finite(losses + norms, seeds, step)
            step += len(block)
            yield state, losses

    def _regrouped(self, batch: Any, seeds: int, rows: int) -> Any:
        if self._regroup is None:
            raise InputError(
                f"{rows} devices cannot share a batch of {self.recipe.batch} rows. "
                "Give the trainer `regroup`."
            )
        by_seed = (jax.tree.map(itemgetter(seed), batch) for seed in range(seeds))
        return _stack([self._regroup(seed_batch, rows) for seed_batch in by_seed])

    def _fresh_state(self, seed: Array, example: tuple[Any, ...]) -> State:
        variables = self.model.init(jax.random.key(seed), *example)
        return State(variables, self._optimizer.init(_trained(variables)), seed, jnp.zeros_like(seed))

    def _blocks(self, stream: Iterator[Any], step: int) -> Iterator[list[Any]]:
        """Yields the batches of each call: they have equal shapes and lie within one epoch."""
        while step < self.steps:
            wanted = min(_STEPS_PER_CALL, self.steps_per_epoch - step % self.steps_per_epoch)
            drawn = list(islice(stream, wanted))
            if len(drawn) < wanted:
                raise InputError(f"The batches ended after step {step + len(drawn)} of {self.steps}.")
            for shapes, block in groupby(drawn, lambda batch: [*map(np.shape, jax.tree.leaves(batch))]):
                if any(shape[1:2] != (self.recipe.batch,) for shape in shapes):
                    raise InputError(
                        f"Each array of a batch needs the recipe's {self.recipe.batch} rows, and these have "
                        f"the shapes {[shape[1:] for shape in shapes]}. Pad a short batch."
                    )
                yield list(block)
            step += wanted

    def _require_finite(self, values: Float[np.ndarray, "seeds steps"], seeds: list[int], done: int) -> None:
        bad = ~np.isfinite(values)
        if bad.any():
            later, seed = np.argwhere(bad.T)[0]
            raise IntegrityError(
                f"The loss or its gradient is not finite at step {done + later + 1} "
                f"(epoch {done // self.steps_per_epoch + 1}) of seed {seeds[seed]}."
            )

    def _new_program(self, mesh: Mesh, parts: int) -> Callable[..., Any]:
        steps = partial(self._steps_of_seeds, parts // mesh.shape["parts"])
        specs = (_BY_SEED, _BY_SEED_AND_ROW, _EVERYWHERE, _EVERYWHERE)
        return jax.jit(jax.shard_map(steps, mesh=mesh, in_specs=specs, out_specs=_BY_SEED, check_vma=False))

    def _steps_of_seeds(
        self, local_parts: int, states: State, batches: Any, steps: Array, shared: Any
    ) -> Any:
        """Takes the first `steps` steps of one device's seeds, on that device's rows of the batches."""

        def of_one_seed(state: State, batches: Any) -> tuple[State, Array]:
            def take_step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
                batch = jax.tree.map(lambda x: x[index], batches)
                state, loss_and_norm = self._step(local_parts, carry[0], batch, shared)
                return state, carry[1].at[index].set(loss_and_norm.astype(jnp.float32))

            traces = jnp.zeros((_STEPS_PER_CALL, 2), jnp.float32)
            return jax.lax.fori_loop(0, steps, take_step, (state, traces))

        if len(states.seed) > 1:
            return jax.vmap(of_one_seed)(states, batches)
        # Batched products of one are slower than plain ones.
        return jax.tree.map(lambda x: x[None], of_one_seed(*jax.tree.map(lambda x: x[0], (states, batches))))

    def _step(self, local_parts: int, state: State, batch: Any, shared: Any) -> tuple[State, Array]:
        """Takes one AdamW step on all parts' gradient. Returns the state, and the loss and gradient norm."""
        params = _trained(state.variables)

        def total_loss(params: Any, part: Any, number: Array) -> tuple[Array, Loss]:
            key = part_key(state.seed, state.step, number)
            loss = self.loss(self.model, {**state.variables, **params}, part, shared, key)
            return loss.total, loss

        parts = jax.tree.map(lambda x: x.reshape(local_parts, -1, *x.shape[1:]), batch)
        numbers = jax.lax.axis_index("parts") * local_parts + jnp.arange(local_parts)
        by_part = jax.lax.map(
            lambda part: jax.grad(total_loss, has_aux=True)(params, *part), (parts, numbers)
        )
        gradient, loss = jax.lax.psum(jax.tree.map(lambda x: x.sum(0), by_part), "parts")

        weight = jnp.maximum(loss.weight, 1e-30)
        gradient = jax.tree.map(lambda x: x / weight.astype(x.dtype), gradient)
        updates, moments = self._optimizer.update(gradient, state.optimizer, params)
        variables = {**state.variables, **optax.apply_updates(params, updates)}
        all_parts = local_parts * jax.lax.axis_size("parts")
        for name, sums in (loss.collections or {}).items():
            variables[name] = jax.tree.map(
                lambda x, old: (x / all_parts).astype(old.dtype), sums, variables[name]
            )
        traces = jnp.stack([loss.total / weight, optax.tree.norm(gradient)])
        return State(variables, moments, state.seed, state.step + 1), traces


def part_key(seed: ArrayLike, step: ArrayLike, part: ArrayLike) -> PRNGKeyArray:
    """Returns the key that the loss gets for this part of this step's batch."""
    of_steps = jax.random.fold_in(jax.random.key(seed), np.uint32(_STEP_KEYS))
    return jax.random.fold_in(jax.random.fold_in(of_steps, step), part)


def _trained(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the collection that the optimiser moves."""
    return {"params": variables["params"]}


def _stack(trees: Sequence[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)
