"""Where a trainer's batches come from."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

# (seed, step) -> that seed's batches from that step on, without end. A batch is a pytree of arrays that each
# have the recipe's `batch` rows. It must depend on the seed and its own step alone, or resuming changes it.
Batches = Callable[[int, int], Iterator[Any]]


def shuffled_rows(rows: int, batch: int) -> Batches:
    """Batches of row numbers. Each epoch visits all `rows` once, in an order of its own.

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
