"""Defines the reader `chain`, whose Kneser-Ney model of words backs off to n-grams of a tree's bins."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..data.events import Events
from ..storage.checkpoints import nest
from ..trees import Tree
from .base import Arrays, Reader, add_weighted, within
from .kneser_ney import Gap, cover, interpolate, kneser_ney, kneser_ney_params, log_factors, multiply, steps
from .ngrams import Ngrams
from .positional import BAND_CUTS, BETA, path_arrays, path_evidence
from .trie import Trie, trie_of, with_line_ends

DEPTHS = (6, 8, 10)


class ScaleTables(NamedTuple):
    bins: Int[Array | np.ndarray, " targets"]
    within: Float[Array | np.ndarray, " targets"]  # p(word | its bin)
    log_within: Float[Array | np.ndarray, " targets"]


class Tables(NamedTuple):
    log_prior: Float[Array | np.ndarray, " targets"]
    scales: list[ScaleTables]


class ScaleInputs(NamedTuple):
    gap: Gap  # The n-grams of bins that cover the gap.
    within: Float[Array | np.ndarray, "*events places"]  # p(word | its bin), from the gap onward.


class Inputs(NamedTuple):
    words: Gap
    scales: list[ScaleInputs]
    far: Any  # [bands · offsets, targets] for each event: a `Lookup` on the host, and dense on the device.


class Chain(Reader):
    """Extends Kneser-Ney over words by three terms from a tree, each with weights that are fitted on dev.

    `mix`: a bigram backs off to a mixture of the unigram and, at each of the tree's scales, p(bin | the
    history's bins)·p(word | bin). A rare history backs off more, and so leans more on the bins.

    `bins` weighs each scale's n-grams of bins. `far` weighs the evidence of the reader `backoff`, from all
    offsets of the window.

    If the end mark is among its targets, it predicts the next token, and reads only the left side.
    """

    reads_window = True
    elementwise = True

    @property
    def predicts_next(self) -> bool:
        return _predicts_next(self.arrays)

    @property
    def window(self) -> int:
        """Returns how many places it reads on a side."""
        return self.params["far"].shape[1] // (1 if self.predicts_next else 2)

    def prepare(self, events: Events) -> tuple[Tables, Inputs]:
        log_prior, words = self.arrays["log_prior"], trie_of(self, "words")
        events, targets = within(events, self.window), len(log_prior)
        window = with_line_ends(events.window, words.symbols - 1)
        near = events.neighbours()[:, :: 2 if self.predicts_next else 1]  # Left and right take turns.
        factors, tables, by_scale = len(self.params["temperature"]), [], []
        # It comes first, since it takes the most memory while it is made.
        far = path_evidence(self, np.broadcast_to(np.arange(near.shape[1]), near.shape), near)
        for depth in map(int, self.arrays["depths"]):
            bins, in_bin, log_in_bin = self.derived(f"scale{depth}", partial(self._scale, words, depth))
            in_bins = np.where(window < 0, window, bins[window])
            gap = cover(trie_of(self, f"bins{depth}"), in_bins, 2**depth + self.predicts_next, factors)
            tables.append(
                ScaleTables(bins[:targets].astype(np.int32), in_bin[:targets], log_in_bin[:targets])
            )
            by_scale.append(ScaleInputs(gap, in_bin[window[:, events.reach :]]))
        return Tables(log_prior, tables), Inputs(cover(words, window, targets, factors), by_scale, far)

    def _scale(self, words: Trie, depth: int) -> ScaleTables:
        """Returns the bin and p(word | bin) of every token, and of the mark at a line's end."""
        if "leaves" in self.arrays:
            classes = Tree(self.arrays["leaves"], int(self.arrays["cuts"][-1])).bins(depth)
        else:
            classes = self.arrays[f"classes{depth}"]
        times, bins = words.times + 0.5, np.concatenate([classes, [2**depth]])
        in_bin = (times / np.bincount(bins, times)[bins]).astype(np.float32)
        return ScaleTables(bins, in_bin, np.log(in_bin))

    @staticmethod
    def logits(params: Any, tables: Tables, inputs: Inputs) -> Float[Array, " targets"]:
        sizes = inputs.words.sizes
        total = add_weighted(jnp.zeros_like(tables.log_prior), params["far"], inputs.far)
        mixed = _mixed(*sizes)
        # By mixed step and scale: p(bin | the history's bins)·p(word | bin).
        class_estimates: list[list[Array]] = [[] for _ in mixed]
        for number, (scale, seen) in enumerate(zip(tables.scales, inputs.scales, strict=True)):
            of_bins = interpolate(seen.gap)
            factors, shares = log_factors(seen.gap, of_bins), [of_bins[step] for step in mixed]
            weighted, *rows = _weighted_by_target(params["bins"][number], factors, shares, scale.bins)
            total += weighted + params["within"][number] * scale.log_within
            for step, of_bin, estimates in zip(mixed, rows, class_estimates, strict=True):
                factor, _ = steps(*sizes)[step]
                estimates.append(of_bin * (seen.within[factor] if factor else scale.within))
        mix = jax.nn.softmax(jnp.pad(params["mix"], ((0, 0), (1, 0))))

        def backs_off_to(step: int, shorter: Array) -> Array:
            if step not in mixed:
                return shorter
            shares = mix[mixed.index(step)]
            return add_weighted(shares[0] * shorter, shares[1:], class_estimates[mixed.index(step)])

        of_words = interpolate(inputs.words, jnp.exp(params["gain"]), backs_off_to)
        return total + multiply(params, jnp.asarray(tables.log_prior), inputs.words, of_words)

    def scales(self, events: Events) -> dict[str, np.ndarray]:
        depths, alone = self.arrays["depths"], self.with_params(temperature=0, prior=0, far=0)
        each = [alone.with_params(bins=only[:, None], within=only).params for only in np.eye(len(depths))]
        found = (self.log_posteriors_one_by_one(events, params) for params in each)
        return {f"{2**depth} bins": log_q for depth, log_q in zip(depths, found, strict=True)}


def _by_target(rows: list[Array], bins: Int[Array | np.ndarray, " targets"]) -> Float[Array, "rows targets"]:
    """Gathers each row at the targets' bins. A separate loop lets XLA vectorise it on a CPU."""
    return jax.lax.map(
        lambda row: row.at[bins].get(mode="promise_in_bounds", wrap_negative_indices=False), jnp.stack(rows)
    )


@jax.custom_jvp
def _weighted_by_target(weights: Array, factors: list[Array], others: list[Array], bins: Any) -> list[Array]:
    """Returns Σ weight·factor and then the `others`, each gathered at the targets' bins."""
    return list(_by_target([add_weighted(0.0, weights, factors), *others], bins))


@_weighted_by_target.defjvp
def _weighted_by_target_jvp(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    """Sums after the gather. That takes more gathers, but the weights' gradient needs no float scatter."""
    weights, factors, others, bins = primals
    rows = list(_by_target([*factors, *others], bins))
    factors, others = rows[: len(factors)], rows[len(factors) :]
    changes = list(_by_target([add_weighted(0.0, weights, tangents[1]), *tangents[2]], bins))
    changes[0] = add_weighted(changes[0], tangents[0], factors)
    return [add_weighted(0.0, weights, factors), *others], changes


def _predicts_next(arrays: Arrays) -> bool:
    return len(arrays["log_prior"]) == int(arrays["words.shape"][1])


def _mixed(order: int, factors: int) -> list[int]:
    """Returns the steps that also back off to the bins: the bigrams. Longer n-grams would hardly gain."""
    return [step for step, (j, a) in enumerate(steps(order, factors)) if j + a == 1]


def chain(
    words: Ngrams,
    counts: Arrays,
    tree: Tree,
    depths: Sequence[int] = DEPTHS,
    cuts: Sequence[int] = BAND_CUTS,
    beta: float = BETA,
) -> Chain:
    """Builds the reader on a tree over all tokens. `counts` are `offset_counts` of all tokens.

    For the next token they are `counts_from_the_left`.
    """
    classes = {depth: tree.bins(depth) for depth in sorted({min(depth, tree.depth) for depth in depths})}
    return _chain(words, counts | path_arrays(tree, cuts, beta), classes)


def flat_chain(
    words: Ngrams,
    counts: Arrays,
    classes: Mapping[int, Int[np.ndarray, " tokens"]],
    bands: Sequence[Int[np.ndarray, " tokens"]],
    beta: float = BETA,
) -> Chain:
    """Builds `chain` on flat classes, as the control that shows whether it needs a hierarchy.

    `classes` has a separate clustering for each scale. In `far` a band is one step: from all tokens to
    the classes of each of `bands` in turn, and from there to the token.
    """
    tokens = words.symbols - 1
    levels = [np.zeros(tokens, np.int64)]
    for clustering in (*bands, np.arange(tokens)):
        levels.append(np.unique(levels[-1] * tokens + clustering, return_inverse=True)[1])
    paths = {"levels": np.stack(levels), "cuts": np.arange(1, len(levels)), "beta": np.array(beta)}
    scales = {f"classes{depth}": bins for depth, bins in classes.items()}
    return _chain(words, counts | paths | scales, classes)


def _chain(words: Ngrams, far: Arrays, classes: Mapping[int, np.ndarray]) -> Chain:
    """Adds the n-grams to the arrays of the `far` evidence. `classes` maps a depth to each token's bin."""
    arrays = kneser_ney(words, far["log_prior"]).arrays | far | {"depths": np.array(list(classes))}
    for depth, bins in classes.items():
        arrays |= nest(f"bins{depth}", words.relabel(bins, 2**depth).trie.arrays())
    offsets = int(far["counts.shape"][0]) // (words.symbols - 1)
    factors = 1 if _predicts_next(arrays) else words.order
    return Chain("chain", arrays, chain_params(words.order, factors, len(classes), len(far["cuts"]), offsets))


def chain_params(order: int, factors: int, scales: int, bands: int, offsets: int) -> Arrays:
    """Returns the starting parameters of a `chain` of these sizes."""
    return kneser_ney_params(order, factors) | {
        "mix": np.full((len(_mixed(order, factors)), scales), -2, np.float32),
        "bins": np.zeros((scales, factors), np.float32),
        "within": np.zeros(scales, np.float32),
        "far": np.zeros((bands, offsets), np.float32),
    }
