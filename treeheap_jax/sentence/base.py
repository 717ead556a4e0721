"""The base class of all sentence networks: the embedding, the output layer and a plain decoder."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..devices.lookups import take
from ..errors import InputError
from ..storage.architecture import stored_if_set
from .ancestors import ANCESTORS
from .copying import gates_shape
from .layers import Norm, SourceNodes, dropout, einsum
from .output_layers import PATHS, PathOutput, Paths
from .topic import SPANS, topic_of

TASKS = ("gap", "next")


class SentenceNetwork(nn.Module):
    """Gives each position of a line a state that has not seen its token, and the logits of that token.

    A line stands between two end marks, and is then padded. Symbols are tokens by falling frequency, and
    the last is the end mark. For `gap` a position sees both sides, and for `next` its left.
    """

    symbols: int
    task: str = "gap"
    dim: int = 128
    hidden: int = 320  # The width that is adjusted to give a rival the tree's number of parameters.
    layers: int = 4
    heads: int = 4
    dropout: float = 0.1
    # These two are for documents.
    copying: bool = stored_if_set(False)  # Counts from earlier in the window refine its posterior.
    topic: int = stored_if_set(0)  # The longest span whose mean embedding is added to a state.
    # These two are for the vocabulary's tree.
    path_steps: int = stored_if_set(0)  # The longest path of the output layer, or 0 if that is flat.
    ancestors: tuple[int, int] | None = stored_if_set(None)  # In training: the lineages, and their depth.

    def __init_subclass__(cls, **options: Any) -> None:
        """Gives the plain decoder to a class that changes `states`, for which its parent's would be wrong."""
        super().__init_subclass__(**options)
        if "states" in vars(cls) and "step" not in vars(cls):
            cls.empty_memory, cls.step = SentenceNetwork.empty_memory, SentenceNetwork.step  # type: ignore[method-assign]

    def setup(self) -> None:
        small = nn.initializers.normal(0.5 * self.dim**-0.5)
        self.embedding = self.param("embedding", small, (self.symbols, self.dim), "float32")
        if self.path_steps:
            self.path_output = self._new_path_output()
        else:
            self.bias = self.param("bias", _zipf, self.symbols)
        if self.ancestors:  # `ancestors.summed` reads these.
            self.param(ANCESTORS, nn.initializers.zeros, ((2 << self.ancestors[1]) - 2, self.dim), "float32")
            self.variable(ANCESTORS, "rows", jnp.zeros, self.ancestors, "int32")
            self.variable(ANCESTORS, "lineage", jnp.zeros, self.symbols - 1, "int32")
        self.last_norm = Norm()
        if self.topic:
            self.topic_gains = self.param(
                "topic_gains", nn.initializers.zeros, (len(SPANS), self.dim), "float32"
            )
        if self.copying:
            self.copy_gates = self.param(
                "copy_gates", nn.initializers.zeros, gates_shape(self.dim), "float32"
            )

    @nn.nowrap
    def _new_path_output(self) -> PathOutput:
        """Declares the path output's variables. Training starts them from the vocabulary's tree."""
        splits, shape = self.symbols - 1, (self.symbols, self.path_steps)
        return PathOutput(
            self.param("split_weights", nn.initializers.zeros, (splits, self.dim), "float32"),
            self.param("split_bias", nn.initializers.zeros, splits, "float32"),
            Paths(*(self.variable(PATHS, name, jnp.zeros, shape, "int32").value for name in Paths._fields)),
        )

    def __call__(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> Float[Array, "lines length symbols"]:
        return self.logits(self.states(tokens, present))

    @staticmethod
    def example() -> tuple[np.ndarray, ...]:
        """Returns arguments for `init`."""
        return np.zeros((1, 4), np.int32), np.ones((1, 4), bool)

    def leaves(self, tokens: Int[Array, "*positions"]) -> Float[Array, "*positions dim"]:
        """Returns the tokens' embeddings, with dropout in training."""
        return dropout(self, take(self.embedding, tokens) * self.dim**0.5, self.dropout)

    def logits(self, states: Float[Array, "*positions dim"]) -> Float[Array, "*positions symbols"]:
        if self.path_steps:
            by_position = jax.vmap(self.path_output.logits)(states.reshape(-1, states.shape[-1]))
            return by_position.reshape(*states.shape[:-1], -1)
        logits = einsum("...d,sd->...s", states, self.embedding)
        return logits + jnp.broadcast_to(self.bias, logits.shape)

    def states(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> Float[Array, "lines length dim"]:
        """Returns each position's state, which must not depend on the token at that position."""
        raise InputError(f"{type(self).__name__} must define the method states(self, tokens, present).")

    def window_states(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> Float[Array, "lines length dim"]:
        """Returns the states in a document's window, which also have the topic of the text before them."""
        states = self.states(tokens, present)
        return states + topic_of(self.leaves(tokens), self.topic_gains, self.topic) if self.topic else states

    def root(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> Float[Array, "lines dim"]:
        """Returns one vector for each whole line. This one is the state of its last end mark."""
        is_last = jnp.arange(tokens.shape[1])[None] == present.sum(1, keepdims=True) - 1
        return jnp.where(is_last[..., None], self.states(tokens, present), 0).sum(1)

    def empty_memory(self, lines: int, length: int) -> Any:
        """Returns what `step` carries, as it is before the first of at most `length` symbols."""
        return jnp.zeros((), jnp.int32), jnp.zeros((lines, length + 1), jnp.int32)

    def step(
        self, memory: Any, tokens: Int[Array, " lines"], source: Sequence[SourceNodes] = ()
    ) -> tuple[Any, Float[Array, "lines dim"]]:
        """Takes in one symbol of each line, and returns the new memory and the next position's state.

        This one keeps the symbols and reads them all again. A network may replace it with a faster one.
        """
        taken, symbols = memory[0] + 1, memory[1].at[:, memory[0]].set(tokens)
        present = jnp.broadcast_to(jnp.arange(symbols.shape[1]) <= taken, symbols.shape)
        return (taken, symbols), self.states(symbols, present)[:, taken]


def _zipf(key: Array, symbols: int) -> Array:
    """Returns the log frequencies that Zipf's law expects, with the end mark among the commonest."""
    return -jnp.log1p(jnp.arange(symbols, dtype=jnp.float32).at[-1].set(2))
