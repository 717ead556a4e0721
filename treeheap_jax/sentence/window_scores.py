"""Scores the windows of documents with a trained network of the next token, a few at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..data.events import HIDDEN
from ..devices.sharding import map_rows, on_every_device
from ..errors import InputError
from ..evaluation.measures import Scores, score
from ..evaluation.stretches import Stretches, StretchSums
from .base import SentenceNetwork
from .copying import Mixture, copied_posterior, mixture, ngrams
from .output_layers import output_of
from .trained import TrainedNetwork
from .windows import Window, cut

_WINDOWS_AT_ONCE = 64
_POSITIONS_AT_ONCE = 64  # Each gets a number for every symbol.
_LENGTHS = 64, 256, 1_024, 4_096  # A window is padded to one of these, or to the context.


class ScoredWindow(NamedTuple):
    """Has a value for each symbol that a window scores. That of an unknown token means nothing."""

    window: Window
    scores: Scores
    highest_nll: Float[np.ndarray, " scored"]  # Of the least likely symbol in its place.

    @property
    def known(self) -> Bool[np.ndarray, " scored"]:
        return self.window.scored != HIDDEN

    def add_to(self, sums: StretchSums) -> None:
        sums.add(self.window.document, self.window.known_positions, np.asarray(self.scores.nll)[self.known])


@dataclass(frozen=True, eq=False)
class WindowScorer:
    network: TrainedNetwork
    context: int
    stride: int

    @classmethod
    def of(cls, network: TrainedNetwork, context: int, stride: int | None = None) -> "WindowScorer":
        return cls(network, context, checked_stride(context, stride))

    def cut(self, document: int, passages: Iterable[np.ndarray]) -> Iterator[Window]:
        return cut(document, passages, self.network.module.symbols - 1, self.context, self.stride)

    def scored(self, windows: Iterable[Window]) -> Iterator[ScoredWindow]:
        """Yields the windows' scores, in order. Each window is computed by itself."""
        module, variables, waiting = (
            self.network.module,
            on_every_device(self.network.variables),
            iter(windows),
        )
        while batch := list(islice(waiting, _WINDOWS_AT_ONCE)):
            lengths, found = [self._padded_length(len(window.symbols)) for window in batch], dict[int, Any]()
            for length in set(lengths):
                numbers = [number for number, its in enumerate(lengths) if its == length]
                rows = [self._row(batch[number].symbols, batch[number].first, length) for number in numbers]
                stacked = tuple(map(np.array, zip(*rows, strict=True)))
                fields = jax.tree.leaves(map_rows(_scoring(module), variables, stacked, chunk=1, loops=1))
                found |= dict(zip(numbers, zip(*fields, strict=True), strict=True))
            for number, window in enumerate(batch):
                *scores, highest = (field[window.first : len(window.symbols)] for field in found[number])
                yield ScoredWindow(window, Scores(*scores), highest)

    def stretches(self, windows: Iterable[Window]) -> Stretches:
        sums = StretchSums()
        for scored in self.scored(windows):
            scored.add_to(sums)
        return sums.stretches()

    def next_log_posterior(self, symbols: Sequence[int]) -> Float[np.ndarray, " symbols"]:
        """Returns the log posterior of what follows these symbols, of which it sees the last."""
        seen = np.array([*symbols[-(self.context - 1) :], 0], np.int32)
        tokens, position, _ = self._row(seen, len(seen) - 1, self._padded_length(len(seen)))
        return np.asarray(_last_posterior(self.network.module, self.network.variables, tokens, position))

    def _padded_length(self, symbols: int) -> int:
        return min([self.context, *(length for length in _LENGTHS if symbols <= length <= self.context // 2)])

    def _row(self, symbols: np.ndarray, first: int, length: int) -> tuple[np.ndarray, np.int32, np.int32]:
        tokens = np.pad(
            np.where(symbols == HIDDEN, self.network.unknown, symbols), (0, length - len(symbols))
        )
        return tokens.astype(np.int32), np.int32(first), np.int32(len(symbols))


def checked_stride(context: int, stride: int | None) -> int:
    if stride and stride >= context:
        raise InputError(
            f"`stride={stride}` must be below `context={context}`, since a token needs one before it."
        )
    return stride or context // 2


def _posteriors(
    module: SentenceNetwork, variables: Any, tokens: Int[Array, " length"], end: Int[Array, ""]
) -> Callable[[Array], Array]:
    """Reads a window. Returns the function from a position to its log posterior, up to a constant."""
    params, present = variables["params"], jnp.arange(len(tokens)) < end
    states: Any = module.apply(variables, tokens[None], present[None], method="window_states")

    def logits(position: Array) -> Array:
        return output_of(variables).logits(states[0, position])

    if not module.copying:
        return logits
    weights = mixture(params["copy_gates"], states[0], found := ngrams(tokens))

    def with_copying(position: Array) -> Array:
        here = Mixture(*(field[position] for field in weights))
        return copied_posterior(jax.nn.log_softmax(logits(position)), here, found, tokens, position)

    return with_copying


@cache
def _scoring(module: SentenceNetwork) -> Callable[..., Any]:
    """Returns the function that scores one window. A new function would be compiled anew."""

    def scores(variables: Any, row: tuple[Array, Array, Array]) -> Any:
        tokens, first, end = row
        posterior, size = _posteriors(module, variables, tokens, end), min(_POSITIONS_AT_ONCE, len(tokens))

        def of_position(position: Array) -> tuple[Scores, Array]:
            logits = posterior(position)
            found = score(logits, tokens[position])
            return found, found.nll + logits[tokens[position]] - logits.min()

        def add_block(block: Array, found: Any) -> Any:
            start = jnp.minimum(block * size, len(tokens) - size)
            new = jax.vmap(of_position)(start + jnp.arange(size))
            return jax.tree.map(lambda x, part: jax.lax.dynamic_update_slice(x, part, [start]), found, new)

        shapes = jax.eval_shape(jax.vmap(of_position), jnp.arange(len(tokens)))
        return jax.lax.fori_loop(
            first // size, -(-end // size), add_block, jax.tree.map(jnp.zeros_like, shapes)
        )

    return scores


@partial(jax.jit, static_argnames="module")
def _last_posterior(module: SentenceNetwork, variables: Any, tokens: Array, position: Array) -> Array:
    return jax.nn.log_softmax(_posteriors(module, variables, tokens, position + 1)(position))
