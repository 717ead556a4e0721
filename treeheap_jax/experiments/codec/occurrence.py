"""Do a token's left neighbours, folded into its root, tell anything about its right ones?"""

import dataclasses
from dataclasses import dataclass

import jax
import numpy as np

from ...codec.measures import Occurrences, collect_occurrences, neighbour_nll, swap_neighbours
from ...data.corpus import HELDOUT
from ...evaluation.bootstrap import sharded_bootstrap
from ...evaluation.event_scores import EventScores
from ...evaluation.paired import Comparison
from ...progress import stage, track
from ...text import Tokenized
from ..config import Execution
from ..results import Results
from .config import OccurrenceConfig
from .training import Data, Trained, prepare_codec, row_of, shared_results, train_all

RIVALS = ("type", "swapped")  # No neighbours, and those of another occurrence of the token.


@dataclass(frozen=True)
class Weight:
    """The dev NLL of the right neighbours when the left ones have this weight."""

    arm: str  # `occurrence` or `swapped`.
    codec: str
    weight: float
    nll: float


@dataclass(frozen=True)
class Score:
    arm: str  # `occurrence`, or one of the rivals.
    codec: str
    dim: int
    seed: int
    split: str
    weight: float
    nll: float


COMPARISON_COLUMNS = ("arm", "against", "codec", "dim", "seed", "split", "mean", "low", "high")


@dataclass(frozen=True, kw_only=True, eq=False)
class OccurrenceResults(Results):
    weights: list[Weight]
    arms: list[Score]
    comparisons: list[Comparison]


def run_occurrence(
    config: OccurrenceConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> OccurrenceResults:
    """Trains each codec, chooses the weight of the left neighbours on dev, and scores the right ones."""
    data = prepare_codec(config, execution, text, train_on_sealed=False)
    splits = {"dev": _occurrences(config, data, HELDOUT)}
    facts = data.basis.facts | {"events": len(splits["dev"]["occurrence"].target)}
    data = data._replace(basis=dataclasses.replace(data.basis, facts=facts))
    trained = train_all(config, execution, data)
    with stage("weights"):
        curves = [_weights(config, data, one, splits["dev"]) for one in trained]
    if config.open_sealed:  # Nothing is chosen on it.
        splits["sealed"] = _occurrences(config, data, data.corpus.sealed)
    arms, comparisons = [], []
    by_event: dict[str, list[np.ndarray]] = {split: [] for split in splits}
    for one, curve in zip(trained, curves, strict=True):
        best = min((row for row in curve if row.arm == "occurrence"), key=lambda row: row.nll)
        for split, occurrences in splits.items():
            scores, compared, nll = _score(config, data, one, best.weight, split, occurrences)
            arms += scores
            comparisons += compared
            by_event[split].append(nll)
    weights = [row for curve in curves for row in curve]
    kept = {}
    for split, nlls in by_event.items():
        own, rule = splits[split]["occurrence"], {"window": config.window}
        task = f"a token's next {config.window} neighbours"
        kept[split] = data.basis.token_scores(
            data.corpus, split, own.target, own.line, nlls, rule=rule, task=task
        )
    return OccurrenceResults(
        **shared_results(data, trained),
        event_scores=EventScores([row_of(one.labels) for one in trained], kept),
        weights=weights,
        arms=arms,
        comparisons=comparisons,
    )


def _occurrences(config: OccurrenceConfig, data: Data, split: tuple[int, ...]) -> dict[str, Occurrences]:
    found = collect_occurrences(data.corpus, data.basis.vocabulary, config.events, split, config.window)
    return {"occurrence": found, "swapped": swap_neighbours(np.random.default_rng(config.seed), found)}


def _weights(
    config: OccurrenceConfig, data: Data, trained: Trained, dev: dict[str, Occurrences]
) -> list[Weight]:
    return [
        Weight(
            arm,
            trained.labels.name,
            weight,
            float(neighbour_nll(trained.codec, data.p, found, weight).mean()),
        )
        for weight in track(sorted({0.0, *config.mix_weights}), "mixing weights")
        for arm, found in dev.items()
    ]


def _score(
    config: OccurrenceConfig,
    data: Data,
    trained: Trained,
    weight: float,
    split: str,
    found: dict[str, Occurrences],
) -> tuple[list[Score], list[Comparison], np.ndarray]:
    own, labels = found["occurrence"], (trained.labels.name, trained.labels.dim, trained.labels.seed, split)
    mixes = {"type": (own, 0.0), "occurrence": (own, weight), "swapped": (found["swapped"], weight)}
    nlls = {arm: neighbour_nll(trained.codec, data.p, *mix) for arm, mix in mixes.items()}
    gains = np.stack([nlls[rival] - nlls["occurrence"] for rival in RIVALS], 1)
    interval = sharded_bootstrap(jax.random.key(config.seed), gains, own.line, config.resamples)
    return (
        [Score(arm, *labels, used, float(nlls[arm].mean())) for arm, (_, used) in mixes.items()],
        [
            Comparison(
                zip(COMPARISON_COLUMNS, ("occurrence", rival, *labels, *interval.at(i).values()), strict=True)
            )
            for i, rival in enumerate(RIVALS)
        ],
        nlls["occurrence"],
    )
