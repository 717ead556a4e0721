"""Paired intervals that a run's tables lack, from the scores that it kept for each event."""

import logging

from treeheap_jax.errors import IntegrityError
from treeheap_jax.evaluation import event_scores
from treeheap_jax.evaluation.event_scores import EventScores
from treeheap_jax.experiments.comparisons import ScoredRun, stored_scores
from treeheap_jax.storage.runs import FinishedRun

from ..output.wording import Lead

_log = logging.getLogger(__name__)


def kept_scores(run: FinishedRun) -> EventScores | None:
    """None if they are damaged, or if the run is from the first release, which kept none."""
    if event_scores.NAME not in run.results.get("file_sha256", {}):
        return None
    try:
        return stored_scores(run)
    except IntegrityError as error:
        _log.warning("%s The report goes without the intervals that need it.", error)
        return None


def paired_lead(
    run: FinishedRun, scores: EventScores | None, model: str, against: str, split: str, mean: float
) -> Lead:
    """Returns one model's lead in NLL over another of its run: `mean`, with an interval if possible.

    It is on all the lines that the run scored, as the run's tables are.
    """
    if scores is None:
        return Lead(mean)
    options = {name: run.results["flags"][name] for name in ("resamples", "seed")}
    own, other = (
        ScoredRun(scores).measured(scores.choose(name), "nll", split, scores.splits[split].line)
        for name in (model, against)
    )
    return Lead(*own.lead_over(other, **options))
