"""Defines the reader `chain`, whose Kneser-Ney model of words backs off to n-grams of a tree's bins."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from ..data.events import Events
from ..storage.checkpoints import nest, under
from ..trees import Tree
from .base import Arrays, Reader, add_weighted, within
from .kneser_ney import (
    Cover,
    Gap,
    cover,
    cover_one,
    interpolate,
    kneser_ney,
    kneser_ney_params,
    log_factors,
    multiply,
    steps,
    trie_of,
    with_line_ends,
)
from .lookup import Lookup, Rows, membership, narrow, unpack
from .ngrams import Ngrams
from .positional import BAND_CUTS, BETA, count_of_offsets, path_arrays, path_evidence, single_paths
from .trie import Trie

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
    """

    reads_window = True
    elementwise = True

    def prepare(self, events: Events) -> tuple[Tables, Inputs]:
        return self._prepare(events, cover, self.far_evidence)

    def prepare_one(self, event: Events) -> tuple[Tables, Inputs]:
        return self._prepare(event, cover_one, single_paths(self).evidence)

    def _prepare(
        self, events: Events, look_up: Cover, far_evidence: Callable[..., Any]
    ) -> tuple[Tables, Inputs]:
        log_prior, words = self.arrays["log_prior"], trie_of(self, "words")
        events, targets = within(events, self.params["far"].shape[1] // 2), len(log_prior)
        window = with_line_ends(events.window, words.symbols - 1)
        near, tables, by_scale = events.neighbours(), [], []
        # It comes first, since it takes the most memory while it is made.
        far = far_evidence(np.broadcast_to(np.arange(near.shape[1]), near.shape), near)
        for depth in map(int, self.arrays["depths"]):
            bins, in_bin, log_in_bin = self.derived(f"scale{depth}", partial(self._scale, words, depth))
            gap = look_up(trie_of(self, f"bins{depth}"), np.where(window < 0, window, bins[window]), 2**depth)
            tables.append(
                ScaleTables(bins[:targets].astype(np.int32), in_bin[:targets], log_in_bin[:targets])
            )
            by_scale.append(ScaleInputs(gap, in_bin[window[:, events.reach :]]))
        return Tables(log_prior, tables), Inputs(look_up(words, window, targets), by_scale, far)

    def _scale(self, words: Trie, depth: int) -> ScaleTables:
        """Returns the bin and p(word | bin) of every token, and of the mark at a line's end."""
        times, bins = words.times + 0.5, np.concatenate([self.classes(depth), [2**depth]])
        in_bin = (times / np.bincount(bins, times)[bins]).astype(np.float32)
        return ScaleTables(bins, in_bin, np.log(in_bin))

    def classes(self, depth: int) -> Int[np.ndarray, " tokens"]:
        """Returns each token's bin at the scale of 2^depth bins."""
        return Tree(self.arrays["leaves"], int(self.arrays["cuts"][-1])).bins(depth)

    def far_evidence(
        self, slots: Int[np.ndarray, "events offsets"], tokens: Int[np.ndarray, "events offsets"]
    ) -> Lookup:
        """Looks up what each token in the window, at its offset, says about the target."""
        return path_evidence(self.arrays, self.arrays["cuts"], slots, tokens)

    @staticmethod
    def logits(params: Any, tables: Tables, inputs: Inputs) -> Float[Array, " targets"]:
        order = len(inputs.words.start)
        total = add_weighted(jnp.zeros_like(tables.log_prior), params["far"], inputs.far)
        mixed = _mixed(order)
        # By mixed step and scale: p(bin | the history's bins)·p(word | bin).
        class_estimates: list[list[Array]] = [[] for _ in mixed]
        for number, (scale, seen) in enumerate(zip(tables.scales, inputs.scales, strict=True)):
            of_bins = interpolate(seen.gap)
            factors, shares = log_factors(seen.gap, of_bins), [of_bins[step] for step in mixed]
            weighted, *rows = _weighted_by_target(params["bins"][number], factors, shares, scale.bins)
            total += weighted + params["within"][number] * scale.log_within
            for step, of_bin, estimates in zip(mixed, rows, class_estimates, strict=True):
                factor, _ = steps(order)[step]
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
        labels = [f"{2**depth} bins" for depth in depths]
        return dict(zip(labels, self.log_posteriors_under(each, events), strict=True))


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


def _mixed(order: int) -> list[int]:
    """Returns the steps that also back off to the bins: the bigrams. Longer n-grams would hardly gain."""
    return [step for step, (j, a) in enumerate(steps(order)) if j + a == 1]


def chain(
    words: Ngrams,
    counts: Arrays,
    tree: Tree,
    depths: Sequence[int] = DEPTHS,
    cuts: Sequence[int] = BAND_CUTS,
    beta: float = BETA,
) -> Chain:
    """Builds the reader on a tree over all tokens. `counts` are `offset_counts` of all tokens."""
    classes = {depth: tree.bins(depth) for depth in sorted({min(depth, tree.depth) for depth in depths})}
    far = path_arrays(tree, cuts, beta)
    arrays, params = _chain_parts(words, counts, classes, bands=len(far["cuts"]))
    return Chain("chain", arrays | far, params)


def _chain_parts(
    words: Ngrams, counts: Arrays, classes: dict[int, np.ndarray], bands: int
) -> tuple[Arrays, Arrays]:
    """Returns the counted arrays and starting parameters. `classes` maps a depth to each token's bin."""
    base = kneser_ney(words, counts["log_prior"])
    arrays = base.arrays | counts | {"depths": np.array(list(classes))}
    for depth, bins in classes.items():
        arrays |= nest(f"bins{depth}", words.relabel(bins, 2**depth).trie.arrays())
    return arrays, chain_params(words.order, len(classes), bands, count_of_offsets(counts, words.symbols - 1))


def chain_params(order: int, scales: int, bands: int, offsets: int) -> Arrays:
    """Returns the starting parameters of a `chain` with these numbers of scales, bands and offsets."""
    return kneser_ney_params(order) | {
        "mix": np.full((len(_mixed(order)), scales), -2, np.float32),
        "bins": np.zeros((scales, order), np.float32),
        "within": np.zeros(scales, np.float32),
        "far": np.zeros((bands, offsets), np.float32),
    }


class FlatChain(Chain):
    """Runs `chain` on flat classes, as the control that shows whether it needs a hierarchy.

    Each scale is a separate clustering, and no class lies within another.

    In `far`, a band is one step: from all tokens to a class, and from the class to the token. A step to
    k children is smoothed by β·k/2, so that a child gets as much on average as in a tree's split.
    """

    def prepare_one(self, event: Events) -> tuple[Tables, Inputs]:
        return self.prepare(event)  # It has no paths for `SinglePaths` to follow.

    def classes(self, depth: int) -> Int[np.ndarray, " tokens"]:
        return self.arrays[f"classes{depth}"]

    def far_evidence(
        self, slots: Int[np.ndarray, "events offsets"], tokens: Int[np.ndarray, "events offsets"]
    ) -> Lookup:
        counts, levels = unpack(under("counts", self.arrays)), self.arrays["levels"]
        size, beta, features = levels.shape[1], float(self.arrays["beta"]), []
        for parents, children in pairwise(levels):
            for slot, token in enumerate(tokens.T):
                at_offset = narrow(counts[slot * size : (slot + 1) * size])
                ends, rows = np.unique(children[np.maximum(token, 0)], return_inverse=True)
                features.append(
                    (_class_step(at_offset, parents, children, ends, beta), np.where(token >= 0, rows, -1))
                )
        return Lookup.stack(features)


def _class_step(
    counts: sparse.csr_array, parents: np.ndarray, children: np.ndarray, ends: np.ndarray, beta: float
) -> Rows:
    """Returns log p(child | parent, t) / p(child | parent), for each of the child classes `ends`."""

    def pooled(nodes: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        members = membership(nodes, np.arange(len(nodes)), (int(nodes.max()) + 1, len(nodes)))
        return members @ counts, members @ (counts.sum(1) + 0.5)

    (above, above_mass), (below, below_mass) = pooled(parents), pooled(children)
    parent_of = parents[np.unique(children, return_index=True)[1]]
    strength = beta * np.bincount(parent_of) / 2
    odds = above_mass[parent_of] / below_mass / strength[parent_of]
    terms = [-(sparse.diags_array(1 / strength) @ above).log1p(), (sparse.diags_array(odds) @ below).log1p()]
    parts = np.stack([parent_of[ends], len(strength) + ends], 1)
    return Rows.of_sums(narrow(sparse.vstack(terms, format="csr")), parts)


def flat_chain(
    words: Ngrams,
    counts: Arrays,
    classes: Mapping[int, Int[np.ndarray, " tokens"]],
    bands: Sequence[Int[np.ndarray, " tokens"]],
    beta: float = BETA,
) -> FlatChain:
    """Builds the flat control. `classes` has a clustering for each scale, and `bands` one for each band."""
    tokens = words.symbols - 1
    levels = [np.zeros(tokens, np.int64)]
    for clustering in (*bands, np.arange(tokens)):
        levels.append(np.unique(levels[-1] * tokens + clustering, return_inverse=True)[1])
    arrays, params = _chain_parts(words, counts, dict(classes), bands=len(levels) - 1)
    arrays |= {f"classes{depth}": bins for depth, bins in classes.items()}
    return FlatChain("chain", arrays | {"levels": np.stack(levels), "beta": np.array(beta)}, params)
