"""Recipes say how the weights are updated: the optimiser, its rates and their schedule."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

WARM_UP, HOLD = 0.03, 0.2  # The shares of Muon's steps after which its rate reaches its peak, and leaves it.
MUON_STEP = 0.2  # The root mean square of a matrix's step, over the rate. AdamW's is about as large.
# The odd quintics that Muon applies in turn. Each is the minimax fit to 1 on the range that the last one
# leaves, so together they bring all singular values above 0.02 of a matrix's norm within 0.11 of 1.
NEWTON_SCHULZ = (7.676, -21.799, 15.86), (3.208, -2.383, 0.49), (2.218, -1.583, 0.404)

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


@dataclass(frozen=True)
class MuonRecipe(Recipe):
    """Muon (Jordan and others, 2024) for the layers' matrices, and AdamW for all other weights.

    Muon's steps are scaled to the size of AdamW's, so both share the rates. The learning rate warms up,
    stays at its peak for the first fifth of the steps, and falls linearly to zero. `cosine` has no effect.
    """

    momentum: float = 0.9

    def optimizer_for_steps(self, steps: int) -> optax.GradientTransformation:
        def clipped_muon(learning_rate: Any, weight_decay: Any) -> optax.GradientTransformation:
            def rate(step: Any) -> Any:
                rise, fall = (step + 1) / (WARM_UP * steps), (steps - step) / ((1 - HOLD) * steps)
                return learning_rate * jnp.minimum(jnp.minimum(rise, fall), 1)

            muon = optax.contrib.muon(
                rate,
                ns_coeffs=NEWTON_SCHULZ,
                ns_steps=len(NEWTON_SCHULZ),
                beta=self.momentum,
                weight_decay=weight_decay,
                consistent_rms=MUON_STEP,
            )
            adamw = optax.adamw(rate, b2=self.beta2, weight_decay=weight_decay)
            both = optax.partition(
                {"muon": _shared_out(muon), "adamw": adamw}, partial(jax.tree.map_with_path, _optimizer_of)
            )
            return optax.chain(optax.clip_by_global_norm(self.clip), both)

        return optax.inject_hyperparams(clipped_muon)(**self.hyperparams())


def _shared_out(costly: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Lets each device along `replicas`, an axis of the mesh, compute only its share of the steps."""

    def update(gradient: Any, state: Any, params: Any = None, replicas: str | None = None, **_: Any) -> Any:
        whole = jax.jit(costly.update)  # The compiler drops whatever a call's results do not use.
        steps, new_state = whole(gradient, state, params)
        if replicas is None or (devices := jax.lax.axis_size(replicas)) == 1:
            return steps, new_state

        def share(device: int) -> Any:
            leaves, structure = jax.tree.flatten(whole(gradient, state, params)[0])
            dealt = np.argsort([leaf.size for leaf in leaves], kind="stable")[device::devices]
            kept = [x if number in dealt else jnp.zeros_like(x) for number, x in enumerate(leaves)]
            return jax.tree.unflatten(structure, kept)

        shares = [partial(share, device) for device in range(devices)]
        return jax.lax.psum(jax.lax.switch(jax.lax.axis_index(replicas), shares), replicas), new_state

    return optax.GradientTransformationExtraArgs(costly.init, update)


def _optimizer_of(path: Any, weights: Any) -> str:
    """Gives Muon the matrices of linear and recurrent layers, and not embeddings or tables of biases."""
    return "muon" if weights.ndim == 2 and path[-1].key in ("kernel", "recurrent") else "adamw"
