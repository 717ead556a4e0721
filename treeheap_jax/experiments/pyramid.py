"""`pyramid` measures retrieval, the mass pyramid and the coarse-to-fine recursion, against two controls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ..data.corpus import HELDOUT, OWN_SEALED, SEALED
from ..data.counts import pool_counts
from ..data.events import Events
from ..errors import InputError
from ..evaluation import measures
from ..evaluation.event_scores import EventScores
from ..probability import posterior, pyramid
from ..probability.recursion import closure_tolerance
from ..probability.scoring import retrieve, trace_events
from ..progress import stage, track
from ..settings import setting
from ..text import Tokenized
from .config import Execution, open_sealed_setting
from .posterior import CountsConfig, headline, overfitting_notes, posterior_row
from .prepare import LabelledTree, Prepared, held_out_events, leaves_of_contexts, prepare, with_controls
from .results import Results


@dataclass(frozen=True, kw_only=True)
class PyramidConfig(CountsConfig):
    """The settings of `pyramid`."""

    kept_splits: Sequence[int] = setting(
        int,
        (1, 2, 4, 8, 15),
        "The numbers of splits from which a field is rebuilt.",
        many=True,
        low=1,
        high=2**18,
        trains=False,
    )
    open_sealed: bool = open_sealed_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_sealed_lines(from_the_corpus=False)
        if self.depth < 2:
            raise InputError("The pyramid compares a node with its parent, so it needs `depth=2` or more.")


@dataclass(frozen=True)
class _OfTree:
    arm: str  # `learned`, `random` or `permutation`.
    replicate: int


@dataclass(frozen=True)
class Topology(_OfTree):
    closure_error: float
    total_gain: float
    front_loading: float
    top4_js: float
    linear_r2: float
    quadratic_r2: float


@dataclass(frozen=True)
class Depth(_OfTree):
    depth: int
    detail_energy: float
    cross_entropy: float
    gain: float
    entropy_drop: float
    kl: float


@dataclass(frozen=True)
class Retrieval(_OfTree):
    bins: int
    nll: float
    top1: float
    mrr: float


@dataclass(frozen=True)
class Reconstruction(_OfTree):
    k: int  # The splits that are kept.
    js: float


@dataclass(frozen=True, kw_only=True, eq=False)
class PyramidResults(Results):
    topologies: list[Topology]
    depths: list[Depth]
    retrieval: list[Retrieval]
    reconstruction: list[Reconstruction]
    sealed: "PyramidResults | None" = None  # The same measures on the sealed files, if they were opened.


class TreeScores(NamedTuple):
    """The measures of one tree on one split."""

    topology: Topology
    depths: list[Depth]
    retrieval: list[Retrieval]
    reconstruction: list[Reconstruction]
    nll: Float[np.ndarray, " events"]  # At the leaves.


def run_pyramid(
    config: PyramidConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> PyramidResults:
    """Measures the learned tree, random trees and permutations of its leaves."""
    data = prepare(config, execution, text, [SEALED, HELDOUT] + [OWN_SEALED] * config.open_sealed)
    events = held_out_events(config, data)
    dev = evaluate(config, data, "dev", events["dev"])
    if "sealed" not in events:
        return dev
    sealed = evaluate(config, data, "sealed", events["sealed"])
    scores = replace(dev.event_scores, splits={**dev.event_scores.splits, **sealed.event_scores.splits})
    checks = {"closure": dev.checks["closure"] and sealed.checks["closure"]}
    return replace(dev, sealed=sealed, checks=checks, event_scores=scores)


def evaluate(config: PyramidConfig, data: Prepared, split: str, events: Events) -> PyramidResults:
    """Measures each tree on a split's events and on its pair counts. The learned tree comes first."""
    heldout = data.heldout if split == "dev" else data.sealed
    assert heldout is not None
    with stage("measures"):
        controls = track(with_controls(data.basis.tree, config, permutations=True), "trees")
        trees = [_measure(config, tree, (data.counts, heldout), events) for tree in controls]
    learned, topologies = trees[0], [tree.topology for tree in trees]
    scores = data.basis.token_scores(
        data.corpus, split, events.gold, events.line, [learned.nll], rule=config.event_rule
    )
    tolerance = closure_tolerance("float32", config.depth)
    gains = np.cumsum([row.gain for row in learned.depths]).tolist()
    return PyramidResults(
        basis=data.basis,
        event_scores=EventScores([posterior_row(config, headline(config))], {split: scores}),
        checks={"closure": all(row.closure_error <= tolerance for row in topologies)},
        notes=overfitting_notes(gains, config) + _front_loading_notes(topologies),
        topologies=topologies,
        depths=[row for tree in trees for row in tree.depths],
        retrieval=[row for tree in trees for row in tree.retrieval],
        reconstruction=[row for tree in trees for row in tree.reconstruction],
    )


def _measure(
    config: PyramidConfig, labelled: LabelledTree, pairs: Sequence[np.ndarray], events: Events
) -> TreeScores:
    """Measures one tree. `pairs` are the training counts and the held-out counts."""
    arm, replicate, tree = labelled
    counts, heldout = (pool_counts(table, tree.leaves, 2**tree.depth) for table in pairs)
    log_prior = posterior.log_prior(counts)
    scales = posterior.all_scales(counts, config.smoothing, config.alpha)
    fields, prior, totals = np.exp(scales[-1].T), np.exp(np.asarray(log_prior, np.float64)), heldout.sum(1)
    heldout_fields = (heldout / np.maximum(totals, 1)[:, None]).astype(np.float32)

    def divergence(k: int) -> float:
        return float(np.average(pyramid.jensen_shannon(fields, pyramid.top_k_field(fields, k)), 0, prior))

    def retrieval(table: Array) -> Retrieval:
        by_bin = heldout.reshape(len(heldout), len(table), -1).sum(2)
        found = measures.summarize(retrieve(log_prior, table, by_bin))
        return Retrieval(arm, replicate, len(table), float(found.nll), float(found.top1), float(found.mrr))

    steps = trace_events(log_prior, scales, leaves_of_contexts(tree, events), events.gold)
    gain, entropy_drop, kl = (step.mean(0, np.float64) for step in (steps.gain, steps.entropy_drop, steps.kl))
    energy = np.average(pyramid.detail_energy(fields), 0, prior)
    cost = np.average(pyramid.cross_entropy_by_depth(heldout_fields, fields), 0, prior * (totals > 0))
    by_depth = np.column_stack([energy, cost, gain, entropy_drop, kl]).tolist()
    gains = float(steps.closure_error.max()), float(gain.sum()), front_loading(np.asarray(gain))
    r2 = (float(pyramid.edge_r2(fields, quadratic)) for quadratic in (False, True))
    return TreeScores(
        Topology(arm, replicate, *gains, divergence(4), *r2),
        [Depth(arm, replicate, depth, *values) for depth, values in enumerate(by_depth, 1)],
        [retrieval(table) for table in scales],
        [Reconstruction(arm, replicate, k, divergence(k)) for k in sorted(config.kept_splits)],
        -np.asarray(log_prior)[events.gold] - np.asarray(steps.gain).sum(1),
    )


def front_loading(gains: Float[np.ndarray, " depth"]) -> float:
    """Returns the share of the total gain that the first two splits give.

    It is NaN unless the splits gain more than twice what they lose, since a total near zero has no shares.
    """
    gained, lost = gains.clip(min=0).sum(), -gains.clip(max=0).sum()
    return float(gains[:2].sum() / gains.sum()) if gained > 2 * lost else math.nan


def _front_loading_notes(topologies: list[Topology]) -> list[str]:
    undefined = [row.arm for row in topologies if math.isnan(row.front_loading)]
    if not undefined:
        return []
    arms = ", ".join(dict.fromkeys(undefined))
    return [
        f"front_loading is undefined for {len(undefined)} of the trees ({arms}). "
        "Some of their splits lose at least half of what the others gain, which leaves no total to take a "
        "share of. The gain of each split is among the depths. More text or a larger `alpha` may help."
    ]
