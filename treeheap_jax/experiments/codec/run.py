"""`codec` trains the codec's arms, and measures what their roots keep."""

import math
from collections import defaultdict
from dataclasses import asdict, astuple, dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ...codec import measures, pair_nll, smooth
from ...codec.arms import ARMS
from ...codec.baselines import choose_smoothing
from ...evaluation.paired import Comparison, student_interval
from ...progress import stage
from ...text import Tokenized
from ..config import Execution
from ..results import Results
from .config import CodecConfig
from .training import (
    NO_TEST,
    Data,
    Design,
    Labels,
    Trained,
    fit,
    low_rank,
    pair_scores,
    prepare_codec,
    results_of,
)

_BRANCHLESS_TOLERANCE = 1e-5
_LARGEST_EXPONENT = 700  # Training that has diverged can pass it.

# A comparison says how far a design's NLL is lower, with an interval over the seeds. One seed gives NaN ends.
# `against` is another arm, a baseline, or the same arm with one other setting, as in `dim=4`.
COMPARISON_COLUMNS = ("arm", "against", "dim", "topology", "recipe", "seeds", "mean", "low", "high")


@dataclass(frozen=True)
class Baseline:
    name: str
    dim: int | None
    parameters: int | None
    penalty: float | None  # Chosen on dev: `low_rank`'s penalty, or the pseudo-counts of `smoothed`.
    dev_nll: float
    test_nll: float
    dev_share: float  # Of the way from `prior` to `direct`, as published.
    share: float
    dev_smoothed_share: float  # Of the way from `prior` to `smoothed`.
    smoothed_share: float


@dataclass(frozen=True)
class CodecRun(Labels):
    parameters: int
    dev_nll: float
    dev_share: float
    test_nll: float
    perplexity: float
    gain: float
    share: float
    dev_smoothed_share: float
    smoothed_share: float
    shuffle_damage: float
    branchless_nll: float
    depth_rise: float  # All that the test NLL rises from one READ level to the next.
    effective_rank: float
    mean_cosine: float
    dev_depth_rise: float


@dataclass(frozen=True)
class Unseen(Labels):
    """The figures of a codec on targets that it was not trained on."""

    targets: int
    prior_nll: float
    direct_nll: float
    test_nll: float
    gain: float
    share: float


@dataclass(frozen=True, kw_only=True, eq=False)
class CodecResults(Results):
    baselines: list[Baseline]
    runs: list[CodecRun]
    unseen: list[Unseen]
    comparisons: list[Comparison]  # On test.
    dev_comparisons: list[Comparison]
    depth_curves: dict[str, list[float]] = field(repr=False)  # By name, the test NLL after each READ level.
    dev_depth_curves: dict[str, list[float]] = field(repr=False)


class _Nll(NamedTuple):
    dev: float
    test: float


def run_codec(
    config: CodecConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> CodecResults:
    """Trains each design from each seed. A run's `name` is that of its model and of its curves."""
    execution = execution or Execution()
    data = prepare_codec(config, execution, text)
    with stage("baselines"):
        baselines = _baselines(config, execution, data)
    bounds = {row.name: _Nll(row.dev_nll, row.test_nll) for row in baselines}
    models, has_test = fit(config, execution, data), data.test_split is not None
    with stage("measures"):
        by_depth = [evaluate(config, data, model, bounds) for model in models]
        unseen = [_unseen(config, data, model) for model in models if has_test and data.unseen.test.any()]
        scores = pair_scores(config, data, models)
    # Without branches, READ must give all contexts one logit: the background, or equal odds.
    branchless_errors = (
        abs(nlls[0].dev - bounds["prior" if ARMS[run.arm].adds_background else "uniform"].dev)
        for run, nlls in by_depth
    )
    runs = [run for run, _ in by_depth]
    return CodecResults(
        **results_of(data, models, scores),
        checks={"branchless_is_prior": all(error <= _BRANCHLESS_TOLERANCE for error in branchless_errors)},
        notes=[*data.notes, *_notes(config, has_test, bounds, unseen)],
        baselines=baselines,
        runs=runs,
        unseen=unseen,
        comparisons=_compare(runs, baselines, "test_nll") if has_test else [],
        dev_comparisons=_compare(runs, baselines, "dev_nll"),
        depth_curves={run.name: [nll.test for nll in nlls] for run, nlls in by_depth},
        dev_depth_curves={run.name: [nll.dev for nll in nlls] for run, nlls in by_depth},
    )


def evaluate(
    config: CodecConfig, data: Data, model: Trained, bounds: dict[str, _Nll]
) -> tuple[CodecRun, list[_Nll]]:
    """Returns a codec's figures, and its NLLs after 0, 1, … levels of READ. `bounds` are the baselines'."""
    roots, rng = model.codec.fold(data.p), np.random.default_rng(config.seed)
    levels = model.codec.read_levels(roots)
    by_depth = [_nll(logits, data) for logits in levels]
    nll, (rank, cosine) = by_depth[-1], measures.geometry(roots)
    dev_rise, test_rise = np.diff(by_depth, axis=0).clip(min=0).sum(0).tolist()
    return CodecRun(
        **asdict(model.labels),
        **_figures(nll, bounds),
        parameters=model.codec.parameters,
        perplexity=math.inf if nll.test > _LARGEST_EXPONENT else float(np.exp(nll.test)),
        gain=bounds["prior"].test - nll.test,
        shuffle_damage=measures.shuffle_damage(rng, levels[-1], data.counts.test),
        branchless_nll=by_depth[0].test,
        depth_rise=test_rise,
        dev_depth_rise=dev_rise,
        effective_rank=float(rank),
        mean_cosine=float(cosine),
    ), by_depth


def _unseen(config: CodecConfig, data: Data, model: Trained) -> Unseen:
    counts, _, test = data.unseen
    p = smooth(counts, config.alpha)
    logits = *measures.baseline_logits(p, data.background).values(), model.codec.read(model.codec.fold(p))
    _, prior, direct, nll = (float(pair_nll(table, test)) for table in logits)
    figures: tuple = len(counts), prior, direct, nll, prior - nll, measures.share(nll, prior, direct)
    return Unseen(*astuple(model.labels), *figures)


def _baselines(config: CodecConfig, execution: Execution, data: Data) -> list[Baseline]:
    """Fits and scores the baselines."""
    smoothed, strength = choose_smoothing(data.counts.fit, data.counts.dev, config.alpha)
    tables = measures.baseline_logits(data.p, data.background) | {"smoothed": smoothed}
    bounds, penalties = {name: _nll(logits, data) for name, logits in tables.items()}, {"smoothed": strength}
    rows = [Baseline(key, None, None, penalties.get(key), **_figures(bounds[key], bounds)) for key in bounds]
    for dim in config.dims:
        logits, penalty, parameters = low_rank(config, execution, data, dim)
        rows.append(Baseline("low_rank", dim, parameters, penalty, **_figures(_nll(logits, data), bounds)))
    return rows


def _nll(logits: Float[Array | np.ndarray, "targets contexts"], data: Data) -> _Nll:
    return _Nll(float(pair_nll(logits, data.counts.dev)), float(pair_nll(logits, data.counts.test)))


def _figures(nll: _Nll, bounds: dict[str, _Nll]) -> dict[str, Any]:
    """Returns the columns that codecs and baselines share."""
    prior, direct, smoothed = bounds["prior"], bounds["direct"], bounds["smoothed"]
    return {
        "dev_nll": nll.dev,
        "test_nll": nll.test,
        "dev_share": measures.share(nll.dev, prior.dev, direct.dev),
        "share": measures.share(nll.test, prior.test, direct.test),
        "dev_smoothed_share": measures.share(nll.dev, prior.dev, smoothed.dev),
        "smoothed_share": measures.share(nll.test, prior.test, smoothed.test),
    }


def _compare(runs: list[CodecRun], baselines: list[Baseline], column: str) -> list[Comparison]:
    """Compares each design with its rivals by this column, seed by seed."""
    nlls: dict[Design, list[float]] = defaultdict(list)
    for run in runs:
        nlls[run.design].append(getattr(run, column))
    fixed = {(row.name, row.dim): getattr(row, column) for row in baselines}
    steps, rows = list(pairwise(sorted({design.dim for design in nlls}))), []
    for design, by_seed in nlls.items():
        rivals = {arm: design._replace(arm=arm) for arm in ARMS[design.arm].rivals}
        rivals |= {f"dim={dim}": design._replace(dim=dim) for dim, larger in steps if larger == design.dim}
        rivals["topology=frequency"] = design._replace(topology="frequency")
        rivals["recipe=published"] = design._replace(recipe="published")
        for against, rival in rivals.items():
            other = nlls.get(rival, fixed.get((rival.arm, rival.dim), fixed.get((rival.arm, None))))
            if rival != design and other is not None:
                labels = {"arm": design.arm, "against": against, **design._asdict(), "seeds": len(by_seed)}
                rows.append(Comparison.of(student_interval(np.subtract(other, by_seed)), None, **labels))
    return rows


def _notes(config: CodecConfig, has_test: bool, bounds: dict[str, _Nll], unseen: list[Unseen]) -> list[str]:
    """Says which figures are blank or undefined, and why."""
    notes = [] if has_test else [NO_TEST]
    prior, figures = bounds["prior"], _figures(bounds["prior"], bounds)
    for share, ceiling, instead in (
        ("share", "direct", "Its counts are too sparse. Read gain or smoothed_share."),
        ("smoothed_share", "smoothed", "The counts tell nothing about their targets."),
    ):
        columns, best = (f"dev_{share}", share) if has_test else (f"dev_{share}",), bounds[ceiling]
        if blank := [name for name in columns if math.isnan(figures[name])]:
            notes.append(
                f"Undefined: {' and '.join(blank)}. The {ceiling} baseline is no better than the prior (dev "
                f"NLL {best.dev:.3f} against {prior.dev:.3f}, test {best.test:.3f} against "
                f"{prior.test:.3f}), so there is no gain to take a share of. {instead} "
                "Add text, or lower `target_vocab` and `context_vocab`."
            )
    if has_test and not unseen:
        notes.append("No unseen targets are scored: no token beyond the vocabulary has held-out counts.")
    if unseen and math.isnan(unseen[0].share):
        notes.append(
            "The share of the unseen targets is undefined: their own counts do not beat the prior. Read gain."
        )
    if len(config.seeds) == 1:
        notes.append("With one seed the comparisons have no intervals. Train several, as with `seeds=1,2,3`.")
    return notes
