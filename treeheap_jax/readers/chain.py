"""`chain`: Kneser-Ney over words, which backs off to the same n-grams over a tree's bins."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..data.counts import WINDOW
from ..data.events import OFFSETS, Events
from ..storage.checkpoints import nest, under
from ..trees import Tree
from .base import Arrays, Reader, add_weighted
from .kneser_ney import Gap, cover, interpolate, kneser_ney, log_factors, multiply, steps, with_line_ends
from .ngrams import Trie
from .positional import path_evidence

DEPTHS = (6, 8, 10)
CUTS = (6,)


class ScaleTables(NamedTuple):
    bins: Int[Array | np.ndarray, " targets"]
    within: Float[Array | np.ndarray, " targets"]  # p(word | its bin)


class Tables(NamedTuple):
    log_prior: Float[Array | np.ndarray, " targets"]
    scales: list[ScaleTables]


class ScaleInputs(NamedTuple):
    gap: Gap  # The n-grams of bins that cover the gap.
    within: Float[Array | np.ndarray, "*events 5"]  # p(word | its bin), 0 to 4 places after the gap.


class Inputs(NamedTuple):
    words: Gap
    scales: list[ScaleInputs]
    far: Any  # [bands · offsets, targets] for each event: a `Lookup` on the host, and dense on the device.


class Chain(Reader):
    """Kneser-Ney over words, with three additions from a tree. Each has weights that are fitted on dev.

    `mix`: a step backs off to a mixture of the shorter word history and, at each of the tree's scales,
    p(bin | the history's bins)·p(word | bin). A rare history backs off more, and so leans more on the bins.
    `bins`: each scale's own factors. `far`: the evidence of `backoff`, from all eight offsets.
    """

    reads_window = True

    def prepare(self, events: Events) -> tuple[Tables, Inputs]:
        arrays, targets = self.arrays, len(self.arrays["log_prior"])
        words = Trie.from_arrays(under("words", arrays))
        tree = Tree(arrays["leaves"], int(arrays["cuts"][-1]))
        window = with_line_ends(events.window, words.symbols - 1)
        times = np.full(words.symbols, 0.5)
        times[words.levels[1].last] += words.levels[1].times
        tables, by_scale = [], []
        for depth in map(int, arrays["depths"]):
            bins = np.append(tree.bins(depth), 2**depth)
            within = (times / np.bincount(bins, times)[bins]).astype(np.float32)
            trie = Trie.from_arrays(under(f"bins{depth}", arrays))
            gap = cover(trie, np.where(window < 0, window, bins[window]), 2**depth)
            tables.append(ScaleTables(bins[:targets].astype(np.int32), within[:targets]))
            by_scale.append(ScaleInputs(gap, within[window[:, WINDOW:]]))
        near = events.window[:, WINDOW + np.array(OFFSETS)]
        slots = np.broadcast_to(np.arange(len(OFFSETS)), near.shape)
        far = path_evidence(arrays, arrays["cuts"], slots, near)
        return Tables(arrays["log_prior"], tables), Inputs(cover(words, window, targets), by_scale, far)

    @staticmethod
    def logits(params: Any, tables: Tables, inputs: Inputs) -> Float[Array, " targets"]:
        order = len(inputs.words.start)
        total = add_weighted(jnp.zeros_like(tables.log_prior), params["far"], inputs.far)
        class_estimates = []  # By scale and step: p(bin | the history's bins)·p(word | bin).
        for number, (scale, seen) in enumerate(zip(tables.scales, inputs.scales, strict=True)):
            of_bins = interpolate(seen.gap)
            factors = add_weighted(0.0, params["bins"][number], log_factors(seen.gap, of_bins))
            total += factors[scale.bins] + params["within"][number] * jnp.log(scale.within)
            predicted = [seen.within[factor] if factor else scale.within for factor, _ in steps(order)]
            class_estimates.append([p[scale.bins] * word for p, word in zip(of_bins, predicted, strict=True)])
        mix, mixed = jax.nn.softmax(jnp.pad(params["mix"], ((0, 0), (1, 0)))), _mixed(order)

        def backs_off_to(step: int, shorter: Array) -> Array:
            if step not in mixed:
                return shorter
            shares = mix[mixed.index(step)]
            return add_weighted(shares[0] * shorter, shares[1:], [scale[step] for scale in class_estimates])

        of_words = interpolate(inputs.words, jnp.exp(params["gain"]), backs_off_to)
        return total + multiply(params, jnp.asarray(tables.log_prior), inputs.words, of_words)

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
