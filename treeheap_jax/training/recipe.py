"""The settings of the optimiser."""

from dataclasses import dataclass
from typing import Any

import optax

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
    batch: int = 64

    def steps_per_epoch(self, targets: int) -> int:
        return -(-targets // self.batch)

    def optimizer_for_steps(self, steps: int) -> optax.GradientTransformation:
        """Its state holds the learning rate and the weight decay, so other values need no new program."""

        def clipped_adamw(learning_rate: Any, weight_decay: Any) -> optax.GradientTransformation:
            rate = _warm_up_and_decay(learning_rate, steps) if self.cosine else learning_rate
            adamw = optax.adamw(rate, b2=self.beta2, weight_decay=weight_decay)
            return optax.chain(optax.clip_by_global_norm(self.clip), adamw)

        return optax.inject_hyperparams(clipped_adamw)(**self.hyperparams())

    def hyperparams(self) -> Rates:
        return {"learning_rate": float(self.learning_rate), "weight_decay": float(self.weight_decay)}


def _warm_up_and_decay(peak: Any, steps: int) -> optax.Schedule:
    """Optax's `warmup_cosine_decay_schedule`, which takes no traced peak."""
    warm_up = steps // 20
    rise = optax.linear_schedule(peak / 100, peak, warm_up)
    fall = optax.cosine_decay_schedule(peak, steps - warm_up)
    return optax.join_schedules([rise, fall], [warm_up])
