"""A masked token from the bins of its neighbours, against random trees."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import jax
import numpy as np
from jaxtyping import Float

from ..data.corpus import SEALED
from ..data.counts import pool_counts
from ..data.events import CONTEXT_COUNTS, CONTEXTS_PER_EVENT
from ..evaluation import measures
from ..evaluation.bootstrap import sharded_bootstrap
from ..models.kinds import PROBE_INPUT, PROBE_ROWS
from ..probability import posterior
from ..probability.model import TreePosterior
from ..probability.scoring import score_events
from ..progress import stage, track
from ..text import Tokenized
from .config import Execution, PosteriorConfig
from .prepare import Prepared, prepare, with_controls
from .results import Results

_NOTABLE_LOSS = 0.01  # In nats.

Margins = dict[tuple[int, int], Float[np.ndarray, " events"]]  # By (bins, contexts).


@dataclass(frozen=True)
class Score:
    arm: str  # `learned`, `random`, or `uncompressed` for a bin for each context.
    replicate: int
    bins: int
    contexts: int
    nll: float
    entropy: float
    top1: float
    top5: float
    mrr: float
    ece: float


@dataclass(frozen=True)
class Margin:
    """How far the learned tree's NLL is below the random trees', with a 95% interval."""

    bins: int
    contexts: int
    unit: str  # What was resampled: `event` or `line`.
    mean: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True, eq=False)
class PosteriorResults(Results):
    scores: list[Score]
    margins: list[Margin]
    gain: float  # The prior's NLL minus the learned tree's, at its leaves and with four contexts.


def run_posterior(
    config: PosteriorConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> PosteriorResults:
    """Scores the posterior at each scale and number of contexts. Its model is called `posterior`."""
    data = prepare(config, execution, text, [SEALED])
    with stage("scores"):
        scores, by_event = _score(config, data)
    with stage("bootstrap"):
        margins = _intervals(config, by_event, data.events.line)
    leaves = data.basis.tree.leaves
    model = TreePosterior.from_counts(data.counts, leaves, config.depth, config.alpha)
    probe = {PROBE_INPUT: np.random.default_rng(0).choice(leaves, (PROBE_ROWS, CONTEXTS_PER_EVENT))}
    nlls = [s.nll for s in scores if (s.arm, s.contexts) == ("learned", CONTEXTS_PER_EVENT)]
    gains = [nlls[0] - nll for nll in nlls[1:]]
    return PosteriorResults(
        basis=data.basis,
        checks={
            "scores_finite": all(math.isfinite(value) for score in scores for value in astuple(score)[1:])
        },
        notes=overfitting_notes(gains, config),
        models={"posterior": data.basis.stored("posterior", model, {}, probe)},
        scores=scores,
        margins=margins,
        gain=gains[-1],
    )


def overfitting_notes(gains: Sequence[float], config: PosteriorConfig) -> list[str]:
    """A note if the leaves lose to the prior or to a coarser scale. `gains` are those of K = 2, 4, …"""
    leaves, best = f"K = {2**config.depth}, m = 4", int(np.argmax(gains))
    if gains[-1] <= 0:
        finding = (
            f"The learned tree loses to the prior by {-gains[-1]:.3f} nat at {leaves}: it predicts worse "
            "than token frequencies alone, however it compares with random trees."
        )
    elif gains[best] - gains[-1] > _NOTABLE_LOSS:
        finding = (
            f"The learned tree gains {gains[best]:.3f} nat over the prior at K = {2 ** (best + 1)}, and only "
            f"{gains[-1]:.3f} at {leaves}: its finest splits do harm."
        )
    else:
        return []
    return [
        f"{finding} Sparse counts do this. Try more smoothing, such as "
        f"`alpha={max(1, 20 * config.alpha):g}`, a lower `depth` or more text."
    ]


def _score(config: PosteriorConfig, data: Prepared) -> tuple[list[Score], Margins]:
    events, scores = data.events, []
    log_prior = posterior.log_prior(data.counts.sum(1, keepdims=True))
    nlls: dict[tuple[int, int], list[np.ndarray]] = defaultdict(list)  # The learned tree's come first.

    def score(arm: str, replicate: int, table: jax.Array, bins: np.ndarray) -> np.ndarray:
        scored = score_events(log_prior, table, bins, events.gold)
        scores.append(
            Score(arm, replicate, len(table), bins.shape[1], *map(float, measures.summarize(scored)))
        )
        return np.asarray(scored.nll)

    for arm, replicate, tree in track(with_controls(data.basis.tree, config.seed), "trees"):
        leaf_counts = pool_counts(data.counts, tree.leaves, 2**tree.depth)
        for depth, table in enumerate(posterior.all_scales(leaf_counts, config.smoothing, config.alpha)):
            bins = tree.bins(depth)[events.contexts]
            for m in CONTEXT_COUNTS:
                nlls[len(table), m].append(score(arm, replicate, table, bins[:, :m]))
    uncompressed = posterior.log_conditionals(data.counts, alpha=config.alpha)
    for m in CONTEXT_COUNTS:
        score("uncompressed", 0, uncompressed, events.contexts[:, :m])
    return scores, {key: (np.stack(random) - learned).mean(0) for key, (learned, *random) in nlls.items()}


def _intervals(config: PosteriorConfig, by_event: Margins, lines: np.ndarray) -> list[Margin]:
    values, margins = np.stack(list(by_event.values()), 1), []
    for unit, groups in (("event", None), ("line", lines)):
        interval = sharded_bootstrap(jax.random.key(config.seed), values, groups, config.resamples)
        margins += [Margin(bins, m, unit, **interval.at(i)) for i, (bins, m) in enumerate(by_event)]
    return margins
