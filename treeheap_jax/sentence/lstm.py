"""A rival that reads one token at a time: a stack of LSTMs, and for `gap` a second one from the right."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .base import SentenceNetwork
from .layers import GLU, Linear, SourceNodes, dropout, einsum, shifted

Carry = Float[Array, "2 lines hidden"]  # A layer's output h and its cell state c.


class LstmLayer(nn.Module):
    hidden: int

    def setup(self) -> None:
        self.gates = Linear(4 * self.hidden, use_bias=True)
        shape = self.hidden, 4 * self.hidden
        self.recurrent = self.param("recurrent", nn.initializers.lecun_normal(), shape, jnp.float32)

    def __call__(
        self, carry: Carry, x: Float[Array, "lines length inputs"], present: Bool[Array, "lines length"]
    ) -> tuple[Carry, Float[Array, "lines length hidden"]]:
        """Returns the last carry and each position's output. Padding leaves the carry as it is."""
        recurrent = self.recurrent

        def advance(carry: Array, position: tuple[Array, Array]) -> tuple[Array, Array]:
            (h, c), (gates, is_present) = carry, position
            write, forget, new, output = jnp.split(gates + einsum("lh,hg->lg", h, recurrent), 4, -1)
            c = nn.sigmoid(forget + 1) * c + nn.sigmoid(write) * jnp.tanh(new)
            h = nn.sigmoid(output) * jnp.tanh(c)
            carry = jnp.where(is_present[None, :, None], jnp.stack([h, c]), carry)
            return carry, carry[0]

        carry, outputs = jax.lax.scan(advance, carry, (self.gates(x).swapaxes(0, 1), present.T))
        return carry, outputs.swapaxes(0, 1)


class LstmNetwork(SentenceNetwork):
    """Each of its `layers` has `hidden` units. A GLU turns the top layers' outputs into the state."""

    layers: int = 2

    def setup(self) -> None:
        super().setup()
        self.left = [LstmLayer(self.hidden) for _ in range(self.layers)]
        self.right = [LstmLayer(self.hidden) for _ in range(self.layers) if self.task == "gap"]
        self.project, self.glu = Linear(self.dim), GLU(self.dim, self.hidden)

    def states(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> Float[Array, "lines length dim"]:
        leaves, start = self.leaves(tokens), self._zeros(len(tokens))
        sides = [shifted(self._run(self.left, start, leaves, present)[1], -1)]
        if self.task == "gap":
            backwards = self._run(self.right, start, leaves[:, ::-1], present[:, ::-1])[1]
            sides.append(shifted(backwards[:, ::-1], 1))
        return self._join(jnp.concatenate(sides, -1))

    def empty_memory(self, lines: int, length: int) -> list[Array]:
        return self._zeros(lines)

    def step(
        self, memory: list[Array], tokens: Int[Array, " lines"], source: Sequence[SourceNodes] = ()
    ) -> tuple[list[Array], Float[Array, "lines dim"]]:
        leaves, present = self.leaves(tokens)[:, None], jnp.ones((len(tokens), 1), bool)
        memory, x = self._run(self.left, memory, leaves, present)
        return memory, self._join(x[:, 0])

    def _zeros(self, lines: int) -> list[Array]:
        return [jnp.zeros((2, lines, self.hidden), self.embedding.dtype) for _ in range(self.layers)]

    def _run(
        self, stack: Sequence[LstmLayer], carries: list[Array], x: Array, present: Array
    ) -> tuple[list[Array], Array]:
        after = []
        for layer, carry in zip(stack, carries, strict=True):
            carry, x = layer(carry, x, present)
            x = dropout(self, x, self.dropout)
            after.append(carry)
        return after, x

    def _join(self, outputs: Array) -> Array:
        return self.last_norm(self.project(outputs) + self.glu(outputs))
