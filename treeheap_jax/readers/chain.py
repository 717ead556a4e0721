"""`chain`: Kneser-Ney over words, which backs off to the same n-grams over a tree's bins."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..counts import WINDOW
from ..events import OFFSETS, Events
from ..trees import Tree
from .base import Arrays, Reader, nest, under
from .kneser_ney import cover, interpolate, kneser_ney, log_factors, multiply, steps, with_line_ends
from .ngrams import Trie
from .positional import add_weighted, path_evidence

DEPTHS = (6, 8, 10)
CUTS = (6,)


class Chain(Reader):
    """Three things join the word model. Each has weights that are fitted on dev.

    `mix`: a step backs off to a mixture of the shorter word history and, at each of the tree's scales,
    p(bin | the history's bins)·p(word | bin). A rare history backs off more, and so leans more on the bins.
    `bins`: each scale's own factors. `far`: the evidence of `backoff`, from all eight offsets.
    """

    reads_window = True

    def prepare(self, events: Events) -> tuple[Any, Any]:
        arrays, targets = self.arrays, len(self.arrays["log_prior"])
        words, tree = (
            Trie.from_arrays(under("words", arrays)),
            Tree(arrays["leaves"], int(arrays["cuts"][-1])),
        )
        window = with_line_ends(events.window, words.symbols - 1)
        times = np.full(words.symbols, 0.5)
        times[words.levels[1].last] += words.levels[1].times
        tables, by_scale = [], []
        for depth in map(int, arrays["depths"]):
            bins = np.append(tree.bins(depth), 2**depth)
            within = (times / np.bincount(bins, times)[bins]).astype(np.float32)  # p(word | bin)
            trie = Trie.from_arrays(under(f"bins{depth}", arrays))
            gap = cover(trie, np.where(window < 0, window, bins[window]), 2**depth)
            tables.append((bins[:targets].astype(np.int32), within[:targets]))
            by_scale.append((gap, within[window[:, WINDOW:]]))
        near = events.window[:, WINDOW + np.array(OFFSETS)]
        far = path_evidence(
            arrays, arrays["cuts"], np.broadcast_to(np.arange(len(OFFSETS)), near.shape), near
        )
        return (arrays["log_prior"], tables), (cover(words, window, targets), by_scale, far)

    @staticmethod
    def logits(params: Any, tables: Any, inputs: Any) -> Float[Array, " targets"]:
        (log_prior, scales), (words, by_scale, far) = tables, inputs
        total = add_weighted(jnp.zeros_like(log_prior), params["far"], far)
        estimates = []
        for (bins, within), (gap, observed), weights, power in zip(
            scales, by_scale, params["bins"], params["within"], strict=True
        ):
            probabilities = interpolate(gap)
            total += add_weighted(0.0, weights, log_factors(gap, probabilities))[bins] + power * jnp.log(
                within
            )
            by_step = zip(steps(len(gap.start)), probabilities, strict=True)
            estimates.append([p[bins] * (observed[j] if j else within) for (j, _), p in by_step])
        mix, mixed = jax.nn.softmax(jnp.pad(params["mix"], ((0, 0), (1, 0)))), _mixed(len(words.start))

        def lower(step: int, shorter: Array) -> Array:
            if step not in mixed:
                return shorter
            shares = mix[mixed.index(step)]
            return add_weighted(shares[0] * shorter, shares[1:], [scale[step] for scale in estimates])

        return total + multiply(params, log_prior, words, interpolate(words, jnp.exp(params["gain"]), lower))

    def scales(self, events: Events) -> dict[str, np.ndarray]:
        prepared, alone = self.prepare(events), self.with_params(temperature=0, prior=0, far=0)
        return {
            f"{2**depth} bins": alone.with_params(bins=only[:, None], within=only).log_posteriors(
                events, prepared
            )
            for depth, only in zip(self.arrays["depths"], np.eye(len(self.arrays["depths"])), strict=True)
        }


def _mixed(order: int) -> list[int]:
    """The steps that back off to the bins too: the bigrams. Longer n-grams give them almost no weight."""
    return [step for step, (j, a) in enumerate(steps(order)) if j + a == 1]


def chain(words: Trie, counts: Arrays, tree: Tree) -> Chain:
    """The reader for a tree over all tokens. `counts` are `offset_counts` with every token as a context."""
    base, order = kneser_ney(words, counts["log_prior"]), len(words.levels) - 1
    depths = sorted({min(depth, tree.depth) for depth in DEPTHS})
    cuts = [cut for cut in CUTS if cut < tree.depth] + [tree.depth]
    arrays = (
        base.arrays | counts | {"leaves": tree.leaves, "depths": np.array(depths), "cuts": np.array(cuts)}
    )
    for depth in depths:
        arrays |= nest(f"bins{depth}", words.relabel(tree.bins(depth), 2**depth).arrays())
    params = base.params | {
        "mix": np.full((len(_mixed(order)), len(depths)), -2, np.float32),
        "bins": np.zeros((len(depths), order), np.float32),
        "within": np.zeros(len(depths), np.float32),
        "far": np.zeros((len(cuts), len(OFFSETS)), np.float32),
    }
    return Chain("chain", arrays, params)
