"""`occurrence` tests whether a token's left neighbours, folded into its root, predict its right ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from ...codec.measures import MIX_WEIGHTS, Occurrences, collect_occurrences, neighbour_nll, swap_neighbours
from ...data.corpus import HELDOUT
from ...evaluation.bootstrap import sharded_bootstrap
from ...evaluation.event_scores import SplitScores
from ...evaluation.paired import Comparison
from ...progress import stage, track
from ...settings import setting, with_default
from ...text import Tokenized
from ..config import Execution, open_sealed_setting
from ..results import Results
from ..tree_config import TreeConfig
from .config import CodecConfig
from .training import Data, fit, prepare_codec, results_of

RIVALS = ("type", "swapped")  # No neighbours, and those of another occurrence of the token.

# A comparison says how far the NLL of `occurrence` is lower, with an interval from resampling lines.
COMPARISON_COLUMNS = ("arm", "against", "codec", "dim", "seed", "split", "mean", "low", "high")


@dataclass(frozen=True, kw_only=True)
class OccurrenceConfig(CodecConfig):
    """The settings of `occurrence`."""

    TRAINS_ON_SEALED = False

    arms: Sequence[str] = with_default(CodecConfig, "arms", ("evidence_fold",))
    dims: Sequence[int] = with_default(CodecConfig, "dims", (16,))
    events: int = with_default(TreeConfig, "events", 5_000, trains=False)
    resamples: int = with_default(TreeConfig, "resamples", TreeConfig.resamples)
    mix_weights: Sequence[float | int] = setting(
        float,
        MIX_WEIGHTS,
        "The weights of the left neighbours among which dev chooses.",
        many=True,
        low=0,
        high=1,
        trains=False,
    )
    open_sealed: bool = open_sealed_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_sealed_lines(from_the_corpus=True)

    @property
    def scores_sealed(self) -> bool:
        return self.open_sealed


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


@dataclass(frozen=True, kw_only=True, eq=False)
class OccurrenceResults(Results):
    weights: list[Weight]
    arms: list[Score]
    comparisons: list[Comparison]


def run_occurrence(
    config: OccurrenceConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> OccurrenceResults:
    """Trains each codec, chooses the weight of the left neighbours on dev, and scores the right ones."""
    execution = execution or Execution()
    data = prepare_codec(config, execution, text)
    splits = {"dev": _occurrences(config, data, HELDOUT)}
    models = fit(config, execution, data)
    if config.open_sealed:  # Nothing is chosen on it.
        splits["sealed"] = _occurrences(config, data, data.corpus.sealed)
    weights: list[Weight] = []
    arms: list[Score] = []
    comparisons: list[Comparison] = []
    by_event: dict[str, list[np.ndarray]] = {split: [] for split in splits}
    for labels, codec, *_ in models:
        nll = partial(neighbour_nll, codec, data.p)
        with stage("weights"):
            tried = [
                Weight(arm, labels.name, weight, float(nll(events, weight).mean()))
                for weight in track(sorted({0.0, *config.mix_weights}), "mixing weights")
                for arm, events in splits["dev"].items()
            ]
        weights += tried
        best = min((row for row in tried if row.arm == "occurrence"), key=lambda row: row.nll).weight
        mixes = {"type": 0.0, "occurrence": best, "swapped": best}
        for split, by_arm in splits.items():
            events, where = by_arm["occurrence"], (labels.name, labels.dim, labels.seed, split)
            nlls = {arm: nll(by_arm.get(arm, events), weight) for arm, weight in mixes.items()}
            by_event[split].append(nlls["occurrence"])
            arms += (Score(arm, *where, mixes[arm], float(nlls[arm].mean())) for arm in nlls)
            gains = np.stack([nlls[rival] - nlls["occurrence"] for rival in RIVALS], 1)
            interval = sharded_bootstrap(jax.random.key(config.seed), gains, events.line, config.resamples)
            comparisons += (
                Comparison(zip(COMPARISON_COLUMNS, ("occurrence", rival, *where, *bounds), strict=True))
                for rival, bounds in zip(RIVALS, interval.bounds(), strict=True)
            )
    scores = {
        split: _packed(config, data, split, splits[split]["occurrence"], by_event[split]) for split in splits
    }
    shared = results_of(data, models, scores, events=len(scores["dev"].line))
    return OccurrenceResults(**shared, weights=weights, arms=arms, comparisons=comparisons)


def _occurrences(config: OccurrenceConfig, data: Data, split: tuple[int, ...]) -> dict[str, Occurrences]:
    """Draws a split's events, once with their true left neighbours and once with swapped ones."""
    found = collect_occurrences(data.corpus, data.basis.vocabulary, config.events, split, config.window)
    return {"occurrence": found, "swapped": swap_neighbours(np.random.default_rng(config.seed), found)}


def _packed(
    config: OccurrenceConfig, data: Data, split: str, events: Occurrences, nlls: list[np.ndarray]
) -> SplitScores:
    task, rule = f"a token's next {config.window} neighbours", {"window": config.window}
    return data.basis.token_scores(data.corpus, split, events.target, events.line, nlls, rule=rule, task=task)
