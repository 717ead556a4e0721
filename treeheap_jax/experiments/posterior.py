"""`posterior` predicts a hidden token from the bins of its neighbours, and compares with random trees."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from ..data.corpus import SEALED
from ..data.counts import pool_counts
from ..data.events import Events, events_among, offsets
from ..evaluation import measures
from ..evaluation.bootstrap import sharded_bootstrap
from ..evaluation.event_scores import EventScores, Model
from ..evaluation.measures import Scores
from ..probability import posterior
from ..probability.model import TreePosterior
from ..probability.scoring import score_under_tables
from ..progress import stage, track
from ..settings import with_default
from ..storage.checkpoints import PROBE_INPUT, PROBE_ROWS
from ..text import Tokenized
from ..threads import in_parallel
from .config import Execution, open_sealed_setting
from .example import Example, ExampleToken, best_gap, candidates_by_depth, places_around, token_names
from .prepare import Prepared, held_out_events, leaves_of_contexts, prepare, with_controls
from .results import Results
from .tree_config import TreeConfig

_MOST_ALPHAS = 8  # Under one vmap, and fewer if their tables or their events would pass these sizes.
_BATCH_CELLS, _BATCH_EVENTS = 1 << 25, 1 << 20
_NOTABLE_LOSS = 0.01  # In nats.
_ALIKE = 4  # How many other tokens of a leaf the example shows.


@dataclass(frozen=True, kw_only=True)
class CountsConfig(TreeConfig):
    """The settings of the experiments that only count, and so fit nothing on their events."""

    TRAINS_ON_SEALED = True

    events: int = with_default(TreeConfig, "events", TreeConfig.events, trains=False)
    contexts: Sequence[int] = with_default(TreeConfig, "contexts", TreeConfig.contexts, trains=False)
    event_window: int | None = with_default(TreeConfig, "event_window", None, trains=False)
    event_contexts: int | None = with_default(TreeConfig, "event_contexts", None, trains=False)


@dataclass(frozen=True, kw_only=True)
class PosteriorConfig(CountsConfig):
    """The settings of `posterior`."""

    VMAPPED = ("alpha",)

    open_sealed: bool = open_sealed_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_sealed_lines(from_the_corpus=False)

    def trials_at_once(self) -> int:
        cells = 2**self.depth * self.target_vocab
        return max(1, min(_MOST_ALPHAS, _BATCH_CELLS // cells, _BATCH_EVENTS // self.events))


@dataclass(frozen=True)
class Variant:
    """A tree that is read at one scale, with some number of contexts."""

    arm: str  # `learned`, `random`, or `uncompressed` for a bin for each context.
    replicate: int
    bins: int
    contexts: int


@dataclass(frozen=True)
class Score(Variant):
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


class _Tables(NamedTuple):
    """The figures of one value of α on one split."""

    scores: list[Score]
    margins: list[Margin]
    by_event: dict[Variant, Scores]  # Without the random trees.


def run_posterior(
    config: PosteriorConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> PosteriorResults:
    """Scores the posterior at each scale and number of contexts. Its model is called `posterior`."""
    execution = execution or Execution()
    data = prepare(config, execution, text, [SEALED])
    events = held_out_events(config, data)
    tables = {
        split: execution.in_batch(f"{split} scores", config, partial(evaluate, data, held_out))
        for split, held_out in events.items()
    }
    dev, sealed = tables["dev"], tables.get("sealed", _Tables([], [], {}))

    leaves, shown = data.basis.tree.leaves, headline(config)
    learned = TreePosterior.from_counts(data.counts, leaves, config.depth, config.alpha)
    probe = {PROBE_INPUT: np.random.default_rng(0).choice(leaves, (PROBE_ROWS, shown.contexts))}
    prior, *nlls = (row.nll for row in dev.scores if (row.arm, row.contexts) == ("learned", shown.contexts))
    values = [value for row in dev.scores + sealed.scores for value in astuple(row)[1:]]
    by_event = {split: table.by_event.values() for split, table in tables.items()}
    rows = [posterior_row(config, variant) for variant in dev.by_event]
    return PosteriorResults(
        basis=data.basis,
        checks={"scores_finite": all(map(math.isfinite, values))},
        notes=overfitting_notes([prior - nll for nll in nlls], config),
        models={"posterior": data.basis.stored("posterior", learned, {}, probe)},
        event_scores=event_scores(config, data, rows, events, by_event),
        scores=dev.scores,
        margins=dev.margins,
        gain=prior - nlls[-1],
        sealed_scores=sealed.scores,
        sealed_margins=sealed.margins,
        example=_example(config, data, learned, dev.by_event[shown]),
    )


def evaluate(data: Prepared, events: Events, trials: Sequence[PosteriorConfig]) -> list[_Tables]:
    """Scores the events under each variant, for trials that differ only in α. Returns each one's figures."""
    config, found = trials[0], [_Tables([], [], {}) for _ in trials]
    log_prior = posterior.log_prior(data.counts.sum(1, keepdims=True))
    nlls: dict[tuple[int, int, int], list[np.ndarray]] = defaultdict(list)  # The learned tree's come first.

    def score(arm: str, replicate: int, tables: jax.Array, bins: np.ndarray, first_trial: int = 0) -> None:
        for m in config.contexts:
            variant = Variant(arm, replicate, tables.shape[1], m)
            by_trial = score_under_tables(log_prior, tables, bins[:, :m], events.gold)
            for trial, scores in enumerate(map(Scores, *by_trial), first_trial):
                found[trial].scores.append(Score(*astuple(variant), *map(float, measures.summarize(scores))))
                if arm != "random":
                    found[trial].by_event[variant] = scores
                if arm != "uncompressed":
                    nlls[trial, variant.bins, m].append(np.asarray(scores.nll))

    alphas, all_scales = [trial.alpha for trial in trials], jax.vmap(posterior.all_scales, (None, None, 0))
    by_context = partial(posterior.log_conditionals, data.counts)
    with stage("scores"):
        for arm, replicate, tree in track(with_controls(data.basis.tree, config), "trees"):
            leaf_counts = pool_counts(data.counts, tree.leaves, 2**tree.depth)
            for depth, tables in enumerate(all_scales(leaf_counts, config.smoothing, jnp.array(alphas))):
                score(arm, replicate, tables, leaves_of_contexts(tree.cut(depth), events))
        for trial, alpha in enumerate(alphas):  # These tables are too large to hold several.
            score("uncompressed", 0, by_context(alpha=alpha)[None], events.contexts, trial)
    with stage("bootstrap"):
        margins = np.column_stack([(np.stack(random) - ours).mean(0) for ours, *random in nlls.values()])
        resampled = partial(
            sharded_bootstrap, jax.random.key(config.seed), margins, resamples=config.resamples
        )
        # Each compiles a program, which takes longer than a small run's resamples.
        for unit, interval in zip(
            ("event", "line"), in_parallel(resampled, (None, events.line)), strict=True
        ):
            for (trial, bins, m), bounds in zip(nlls, interval.bounds(), strict=True):
                found[trial].margins.append(Margin(bins, m, unit, *bounds))
    return found


def headline(config: TreeConfig) -> Variant:
    """Returns the variant that stands for a run: the learned tree at its leaves, with the most contexts."""
    return Variant("learned", 0, 2**config.depth, max(config.contexts))


def posterior_row(config: TreeConfig, variant: Variant) -> Model:
    """Labels a variant's row of the event scores."""
    arm, _, bins, contexts = astuple(variant)
    labels = {"arm": arm, "bins": bins, "contexts": contexts}
    return Model(f"{arm}-K{bins}-m{contexts}", labels, arm, variant == headline(config))


def event_scores(
    config: TreeConfig,
    data: Prepared,
    models: list[Model],
    events: Mapping[str, Events],
    scores: Mapping[str, Iterable[Scores]],
) -> EventScores:
    """Packs each model's scores of the hidden tokens. `events` and `scores` are by split."""
    splits = {}
    for split, held_out in events.items():
        nll, _, _, rank = zip(*scores[split], strict=True)
        splits[split] = data.basis.token_scores(
            data.corpus, split, held_out.gold, held_out.line, nll, rank, rule=config.event_rule
        )
    return EventScores(models, splits)


def headline_scores(config: TreeConfig, data: Prepared) -> EventScores:
    """Scores the dev events under the posterior on the run's tree, so that its runs can be compared."""
    tree, events = data.basis.tree, data.events
    counts, leaves = pool_counts(data.counts, tree.leaves, 2**tree.depth), leaves_of_contexts(tree, events)
    table = posterior.log_conditionals(counts, alpha=config.alpha)
    scores = map(Scores, *score_under_tables(posterior.log_prior(counts), table[None], leaves, events.gold))
    return event_scores(
        config, data, [posterior_row(config, headline(config))], {"dev": events}, {"dev": scores}
    )


def overfitting_notes(gains: Sequence[float], config: TreeConfig) -> list[str]:
    """Returns a note if the leaves lose to the prior or to a coarser scale. `gains` are at K = 2, 4, …"""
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


def _example(config: PosteriorConfig, data: Prepared, model: TreePosterior, scores: Scores) -> Example:
    """Follows one dev gap down the tree: its neighbours' paths, and its posterior at each scale."""
    corpus, events, names = data.corpus, data.events, token_names(data.basis)
    all_leaves = model.leaves[events.contexts]
    tree_branches = ((all_leaves != all_leaves[:, :1]) & (events.contexts >= 0)).any(1)
    line_tokens = corpus.lengths[events.line]
    row, chosen_from = best_gap(names, events.gold, line_tokens, model.log_prior, scores, tree_branches)
    event, is_known = events.take(np.array([row])), events.contexts[row] >= 0
    leaves = all_leaves[row, is_known]

    log_posteriors = {}
    for depth, table in enumerate(posterior.all_scales(model.leaf_counts, config.smoothing, config.alpha)):
        by_leaf = np.repeat(np.asarray(table), 2 ** (config.depth - depth), axis=0)  # So all have one shape.
        log_posteriors[depth] = np.asarray(posterior.log_posterior(model.log_prior, by_leaf, leaves))
    ranks, gap = _line_and_place(data, event)
    neighbours = (gap + np.array(offsets(config.window))[events.slots[row, is_known]]).tolist()

    def token(place: int) -> ExampleToken:
        if place not in neighbours:
            return ExampleToken(place, names[ranks[place]], place == gap, None, None)
        leaf = model.leaves[ranks[place]]
        others = [names[rank] for rank in np.flatnonzero(model.leaves == leaf) if rank != ranks[place]]
        path = f"{leaf:0{config.depth}b}"
        sizes = [str((model.leaves >> up == leaf >> up).sum()) for up in range(config.depth, -1, -1)]
        alike = " ".join(others[:_ALIKE])
        return ExampleToken(place, names[ranks[place]], False, path, config.depth, alike, " ".join(sizes))

    shown = [*places_around(gap, len(ranks)), *neighbours]
    line = int(corpus.line_in_source(event.line)[0])
    return Example(
        candidates_by_depth(names, log_posteriors, int(ranks[gap]), line, chosen_from),
        [token(place) for place in range(min(shown), max(shown) + 1)],
    )


def _line_and_place(data: Prepared, event: Events) -> tuple[Int[np.ndarray, " tokens"], int]:
    """Returns the ranks of an event's line, and the place in it that has the event's token and window."""
    corpus, (line,) = data.corpus, event.line
    start = int(corpus.lengths[:line].sum(dtype=np.int64))
    ranks = data.basis.vocabulary.ranks[corpus.tokens[start : start + int(corpus.lengths[line])]]
    places = np.flatnonzero(ranks == event.gold)
    windows = events_among(ranks, np.zeros_like(ranks), places, 0, event.reach, 0).window
    return ranks, int(places[(windows == event.window).all(1)][0])
