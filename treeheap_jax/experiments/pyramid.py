"""Retrieval, the mass pyramid and the coarse-to-fine recursion, against both controls."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..data.corpus import HELDOUT, OWN_SEALED, SEALED
from ..data.counts import pool_counts
from ..evaluation import measures
from ..evaluation.event_scores import EventScores
from ..probability import posterior, pyramid
from ..probability.recursion import closure_tolerance
from ..probability.scoring import retrieve, trace_events
from ..progress import stage, track
from ..text import Tokenized
from .config import Execution
from .posterior import overfitting_notes, posterior_row
from .prepare import LabelledTree, Prepared, leaves_of_contexts, prepare, sealed_events, with_controls
from .results import Results
from .tree_config import PyramidConfig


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


class _Measured(NamedTuple):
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
    dev = _on_split(config, data, "dev")
    if not config.open_sealed:
        return dev
    sealed = _on_split(
        config, data._replace(heldout=data.sealed, events=sealed_events(config, data)), "sealed"
    )
    return replace(
        dev,
        sealed=sealed,
        checks={"closure": dev.checks["closure"] and sealed.checks["closure"]},
        event_scores=replace(
            dev.event_scores, splits={**dev.event_scores.splits, **sealed.event_scores.splits}
        ),
    )


def _on_split(config: PyramidConfig, data: Prepared, split: str) -> PyramidResults:
    with stage("measures"):
        labelled = with_controls(data.basis.tree, config, permutations=True)
        measured = [_measure(config, data, tree) for tree in track(labelled, "trees")]
    headline, events = posterior_row(config, "learned", 2**config.depth, max(config.contexts)), data.events
    kept = data.basis.token_scores(
        data.corpus, split, events.gold, events.line, [measured[0].nll], rule=config.event_rule
    )
    topologies, tolerance = [one.topology for one in measured], closure_tolerance("float32", config.depth)
    gains = np.cumsum([row.gain for row in measured[0].depths]).tolist()
    return PyramidResults(
        basis=data.basis,
        event_scores=EventScores([headline], {split: kept}),
        checks={"closure": all(row.closure_error <= tolerance for row in topologies)},
        notes=overfitting_notes(gains, config) + _undefined_front_loading(topologies),
        topologies=topologies,
        depths=[row for one in measured for row in one.depths],
        retrieval=[row for one in measured for row in one.retrieval],
        reconstruction=[row for one in measured for row in one.reconstruction],
    )


def front_loading(gains: Float[np.ndarray, " depth"]) -> float:
    """The share of the total gain that the first two splits give.

    It is NaN unless the splits gain more than twice what they lose, since a total near zero has no shares.
    """
    gained, lost = gains.clip(min=0).sum(), -gains.clip(max=0).sum()
    return float(gains[:2].sum() / gains.sum()) if gained > 2 * lost else math.nan


def _undefined_front_loading(topologies: list[Topology]) -> list[str]:
    undefined = [row.arm for row in topologies if math.isnan(row.front_loading)]
    if not undefined:
        return []
    arms = ", ".join(dict.fromkeys(undefined))
    return [
        f"front_loading is undefined for {len(undefined)} of the trees ({arms}). "
        "Some of their splits lose at least half of what the others gain, which leaves no total to take a "
        "share of. The gain of each split is among the depths. More text or a larger `alpha` may help."
    ]


def _measure(config: PyramidConfig, data: Prepared, labelled: LabelledTree) -> _Measured:
    assert data.heldout is not None
    arm, replicate, tree = labelled
    counts, heldout = (
        pool_counts(table, tree.leaves, 2**tree.depth) for table in (data.counts, data.heldout)
    )
    log_prior = posterior.log_prior(counts)
    scales = posterior.all_scales(counts, config.smoothing, config.alpha)
    fields, prior, totals = np.exp(scales[-1].T), np.exp(np.asarray(log_prior, np.float64)), heldout.sum(1)
    heldout_fields = (heldout / np.maximum(totals, 1)[:, None]).astype(np.float32)

    steps = trace_events(log_prior, scales, leaves_of_contexts(tree, data.events), data.events.gold)
    gain, entropy_drop, kl = (step.mean(0, np.float64) for step in (steps.gain, steps.entropy_drop, steps.kl))
    energy = np.average(pyramid.detail_energy(fields), 0, prior)
    cross_entropy = np.average(
        pyramid.cross_entropy_by_depth(heldout_fields, fields), 0, prior * (totals > 0)
    )
    by_depth = np.column_stack([energy, cross_entropy, gain, entropy_drop, kl]).tolist()
    js = {
        k: float(np.average(pyramid.jensen_shannon(fields, pyramid.top_k_field(fields, k)), 0, prior))
        for k in {4, *config.kept_splits}
    }
    retrieval = []
    for table in scales:
        found = measures.summarize(
            retrieve(log_prior, table, heldout.reshape(len(heldout), len(table), -1).sum(2))
        )
        retrieval.append(
            Retrieval(arm, replicate, len(table), float(found.nll), float(found.top1), float(found.mrr))
        )
    topology = Topology(
        arm,
        replicate,
        closure_error=float(steps.closure_error.max()),
        total_gain=float(gain.sum()),
        front_loading=front_loading(np.asarray(gain)),
        top4_js=js[4],
        linear_r2=float(pyramid.edge_r2(fields, quadratic=False)),
        quadratic_r2=float(pyramid.edge_r2(fields)),
    )
    return _Measured(
        topology,
        [Depth(arm, replicate, depth, *values) for depth, values in enumerate(by_depth, 1)],
        retrieval,
        [Reconstruction(arm, replicate, k, js[k]) for k in sorted(config.kept_splits)],
        -np.asarray(log_prior)[data.events.gold] - np.asarray(steps.gain).sum(1),
    )
