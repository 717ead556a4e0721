"""A masked token from the bins of its neighbours, against random trees."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..data.corpus import SEALED
from ..data.counts import pool_counts
from ..data.events import Events
from ..evaluation import measures
from ..evaluation.bootstrap import sharded_bootstrap
from ..evaluation.event_scores import EventScores, Model, SplitScores
from ..evaluation.measures import Scores
from ..models.kinds import PROBE_INPUT, PROBE_ROWS
from ..probability import posterior
from ..probability.model import TreePosterior
from ..probability.scoring import score_under_tables
from ..progress import stage, track
from ..text import Tokenized
from .config import Execution
from .example import Example
from .posterior_example import posterior_example
from .prepare import Prepared, leaves_of_contexts, prepare, sealed_events, with_controls
from .results import Results
from .tree_config import PosteriorConfig, TreeConfig

_NOTABLE_LOSS = 0.01  # In nats.

Margins = dict[tuple[int, int], Float[np.ndarray, "alphas events"]]  # By (bins, contexts).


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
    gain: float  # The prior's NLL minus the learned tree's, at its leaves and with the most contexts.
    sealed_scores: list[Score] = field(default_factory=list)
    sealed_margins: list[Margin] = field(default_factory=list)
    example: Example = field(default=Example(), repr=False)


class _Measured(NamedTuple):
    """One value of α on one split."""

    scores: list[Score]
    margins: list[Margin]
    by_event: dict[tuple[str, int, int], Scores]  # By (arm, bins, contexts), without the random trees.


def run_posterior(
    config: PosteriorConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> PosteriorResults:
    """Scores the posterior at each scale and number of contexts. Its model is called `posterior`."""
    execution = execution or Execution()
    data = prepare(config, execution, text, [SEALED])
    events = {"dev": data.events}
    dev = execution.in_batch(
        "scores", config, lambda batch: _measure(config, [one.alpha for one in batch], data, data.events)
    )
    measured = {"dev": dev}
    if config.open_sealed:
        events["sealed"] = sealed_events(config, data)
        (measured["sealed"],) = _measure(config, [config.alpha], data, events["sealed"])
    sealed = measured.get("sealed", _Measured([], [], {}))

    leaves, most = data.basis.tree.leaves, max(config.contexts)
    model = TreePosterior.from_counts(data.counts, leaves, config.depth, config.alpha)
    probe = {PROBE_INPUT: np.random.default_rng(0).choice(leaves, (PROBE_ROWS, most))}
    nlls = [score.nll for score in dev.scores if (score.arm, score.contexts) == ("learned", most)]
    gains = [nlls[0] - nll for nll in nlls[1:]]
    values = [value for score in dev.scores + sealed.scores for value in astuple(score)[1:]]
    return PosteriorResults(
        basis=data.basis,
        checks={"scores_finite": all(map(math.isfinite, values))},
        notes=overfitting_notes(gains, config),
        models={"posterior": data.basis.stored("posterior", model, {}, probe)},
        event_scores=_event_scores(config, data, events, measured),
        scores=dev.scores,
        margins=dev.margins,
        gain=gains[-1],
        sealed_scores=sealed.scores,
        sealed_margins=sealed.margins,
        example=posterior_example(config, data, model, dev.by_event["learned", 2**config.depth, most]),
    )


def posterior_row(config: TreeConfig, arm: str, bins: int, contexts: int) -> Model:
    """The headline is the learned tree at its leaves, with the most contexts."""
    labels = {"arm": arm, "bins": bins, "contexts": contexts}
    headline = (arm, bins, contexts) == ("learned", 2**config.depth, max(config.contexts))
    return Model(f"{arm}-K{bins}-m{contexts}", labels, arm, headline)


def split_scores(
    config: TreeConfig, data: Prepared, split: str, events: Events, scores: Iterable[Scores]
) -> SplitScores:
    """Packs several posteriors' scores of these events."""
    nll, _, _, rank = zip(*scores, strict=True)
    return data.basis.token_scores(
        data.corpus, split, events.gold, events.line, nll, rank, rule=config.event_rule
    )


def overfitting_notes(gains: Sequence[float], config: TreeConfig) -> list[str]:
    """A note if the leaves lose to the prior or to a coarser scale. `gains` are those of K = 2, 4, …"""
    leaves, best = f"K = {2**config.depth}, m = {max(config.contexts)}", int(np.argmax(gains))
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


def _measure(config: PosteriorConfig, alphas: list[float], data: Prepared, events: Events) -> list[_Measured]:
    measured = [_Measured([], [], {}) for _ in alphas]
    with stage("scores"):
        by_event = _score(config, alphas, data, events, measured)
    with stage("bootstrap"):
        values = np.concatenate([np.stack(own, 1) for own in zip(*by_event.values(), strict=True)], 1)
        for unit, groups in (("event", None), ("line", events.line)):
            interval = sharded_bootstrap(jax.random.key(config.seed), values, groups, config.resamples)
            for index, own in enumerate(measured):
                own.margins.extend(
                    Margin(bins, m, unit, **interval.at(column))
                    for column, (bins, m) in enumerate(by_event, index * len(by_event))
                )
    return measured


def _score(
    config: PosteriorConfig, alphas: list[float], data: Prepared, events: Events, measured: list[_Measured]
) -> Margins:
    """Adds each α's scores to its entry of `measured`, and returns every event's margins."""
    log_prior = posterior.log_prior(data.counts.sum(1, keepdims=True))
    nlls: dict[tuple[int, int], list[np.ndarray]] = defaultdict(list)  # The learned tree's come first.

    def score(arm: str, replicate: int, tables: jax.Array, bins: np.ndarray, into: list[_Measured]) -> None:
        size = tables.shape[1]
        for m in config.contexts:
            scored = score_under_tables(log_prior, tables, bins[:, :m], events.gold)
            for own, scores in zip(into, map(Scores._make, zip(*scored, strict=True)), strict=True):
                own.scores.append(Score(arm, replicate, size, m, *map(float, measures.summarize(scores))))
                if arm != "random":
                    own.by_event[arm, size, m] = scores
            if arm != "uncompressed":
                nlls[size, m].append(np.asarray(scored.nll))

    over_alphas = jax.vmap(posterior.all_scales, (None, None, 0))
    for arm, replicate, tree in track(with_controls(data.basis.tree, config), "trees"):
        leaf_counts = pool_counts(data.counts, tree.leaves, 2**tree.depth)
        for depth, tables in enumerate(over_alphas(leaf_counts, config.smoothing, jnp.array(alphas))):
            score(arm, replicate, tables, leaves_of_contexts(tree.cut(depth), events), measured)
    for alpha, own in zip(alphas, measured, strict=True):  # These tables are too large to hold several.
        score(
            "uncompressed",
            0,
            posterior.log_conditionals(data.counts, alpha=alpha)[None],
            events.contexts,
            [own],
        )
    return {key: (np.stack(random) - learned).mean(0) for key, (learned, *random) in nlls.items()}


def _event_scores(
    config: PosteriorConfig, data: Prepared, events: dict[str, Events], measured: dict[str, _Measured]
) -> EventScores:
    splits = {
        split: split_scores(config, data, split, events[split], own.by_event.values())
        for split, own in measured.items()
    }
    return EventScores([posterior_row(config, *key) for key in measured["dev"].by_event], splits)
