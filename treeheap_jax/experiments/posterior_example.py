"""The example of a `posterior` run: a gap's neighbours in the tree, and its posterior at each scale."""

import numpy as np
from jaxtyping import Int

from ..data.events import Events, events_among, offsets
from ..evaluation.measures import Scores
from ..probability import posterior
from ..probability.model import TreePosterior
from .example import Example, ExampleToken, best_gap, candidates_by_depth, places_around, token_names
from .prepare import Prepared
from .tree_config import PosteriorConfig

_ALIKE = 4


def posterior_example(
    config: PosteriorConfig, data: Prepared, model: TreePosterior, scores: Scores
) -> Example:
    """`scores` are the model's on the dev events."""
    corpus, events, names = data.corpus, data.events, token_names(data.basis)
    all_leaves = model.leaves[events.contexts]
    clues_part = ((all_leaves != all_leaves[:, :1]) & (events.contexts >= 0)).any(1)  # So the tree branches.
    line_tokens = corpus.lengths[events.line]
    row, chosen_from = best_gap(names, events.gold, line_tokens, model.log_prior, scores, clues_part)
    event, is_known = events.take(np.array([row])), events.contexts[row] >= 0
    leaves = all_leaves[row, is_known]

    log_posteriors = {}
    for depth in range(config.depth + 1):
        table = posterior.log_conditionals(model.leaf_counts, 2**depth, config.alpha, config.smoothing)
        bins = leaves >> (config.depth - depth)
        log_posteriors[depth] = np.asarray(posterior.log_posterior(model.log_prior, table, bins))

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
    """The ranks of an event's line, and the place in it that has the event's token and window."""
    corpus, (line,) = data.corpus, event.line
    start = int(corpus.lengths[:line].sum(dtype=np.int64))
    ranks = data.basis.vocabulary.ranks[corpus.tokens[start : start + int(corpus.lengths[line])]]
    places = np.flatnonzero(ranks == event.gold)
    windows = events_among(ranks, np.zeros_like(ranks), places, 0, event.reach, 0).window
    return ranks, int(places[(windows == event.window).all(1)][0])
