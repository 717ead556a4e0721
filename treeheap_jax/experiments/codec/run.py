"""`codec` trains the codec's arms, and measures what their roots keep."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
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


class Evaluated(NamedTuple):
    """A codec's figures, and its NLLs when READ stops after 0, 1, … levels."""

    run: CodecRun
    by_depth: list[_Nll]


def run_codec(
    config: CodecConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> CodecResults:
    """Trains each design from each seed. A run's `name` is that of its model and of its curves."""
    execution = execution or Execution()
    data = prepare_codec(config, execution, text)
    with stage("baselines"):
        baselines, bounds = _baselines(config, execution, data)
    models, has_test = fit(config, execution, data), data.test_split is not None
    with stage("measures"):
        evaluated = [evaluate(config, data, model, bounds) for model in models]
        unseen = [_unseen(config, data, model) for model in models if has_test and data.unseen.test.any()]
        scores = pair_scores(config, data, models)
    runs = [run for run, _ in evaluated]
    return CodecResults(
        **results_of(data, models, scores),
        checks={"branchless_is_prior": all(_is_flat_without_branches(model, bounds) for model in evaluated)},
        notes=[*data.notes, *_notes(config, has_test, bounds, unseen)],
        baselines=baselines,
        runs=runs,
        unseen=unseen,
        comparisons=_compare(runs, baselines, "test_nll") if has_test else [],
        dev_comparisons=_compare(runs, baselines, "dev_nll"),
        depth_curves={run.name: [nll.test for nll in by_depth] for run, by_depth in evaluated},
        dev_depth_curves={run.name: [nll.dev for nll in by_depth] for run, by_depth in evaluated},
    )


def evaluate(config: CodecConfig, data: Data, model: Trained, bounds: dict[str, _Nll]) -> Evaluated:
    """Measures a codec on the dev counts and the test counts. `bounds` are the baselines' NLLs."""
    roots = model.codec.fold(data.p)
    levels = model.codec.read_levels(roots)
    by_depth = [_nll(logits, data) for logits in levels]
    nll, (rank, cosine) = by_depth[-1], measures.geometry(roots)
    dev_rise, test_rise = np.diff(by_depth, axis=0).clip(min=0).sum(0).tolist()
    run = CodecRun(
        **asdict(model.labels),
        **_shares(nll, bounds),
        parameters=model.codec.parameters,
        dev_nll=nll.dev,
        test_nll=nll.test,
        perplexity=math.inf if nll.test > _LARGEST_EXPONENT else float(np.exp(nll.test)),
        gain=bounds["prior"].test - nll.test,
        shuffle_damage=measures.shuffle_damage(
            np.random.default_rng(config.seed), levels[-1], data.counts.test
        ),
        branchless_nll=by_depth[0].test,
        depth_rise=test_rise,
        dev_depth_rise=dev_rise,
        effective_rank=float(rank),
        mean_cosine=float(cosine),
    )
    return Evaluated(run, by_depth)


def _unseen(config: CodecConfig, data: Data, model: Trained) -> Unseen:
    counts, _, test = data.unseen
    p = smooth(counts, config.alpha)
    logits = *measures.baseline_logits(p, data.background).values(), model.codec.read(model.codec.fold(p))
    _, prior, direct, nll = (float(pair_nll(table, test)) for table in logits)
    return Unseen(
        **asdict(model.labels),
        targets=len(counts),
        prior_nll=prior,
        direct_nll=direct,
        test_nll=nll,
        gain=prior - nll,
        share=measures.share(nll, prior, direct),
    )


def _baselines(
    config: CodecConfig, execution: Execution, data: Data
) -> tuple[list[Baseline], dict[str, _Nll]]:
    """Fits and scores the baselines. Returns their rows, and by name the NLLs of those without a root."""
    tables, penalties = measures.baseline_logits(data.p, data.background), {}
    tables["smoothed"], penalties["smoothed"] = choose_smoothing(
        data.counts.fit, data.counts.dev, config.alpha
    )
    bounds = {name: _nll(logits, data) for name, logits in tables.items()}
    rows = [
        Baseline(name, None, None, penalties.get(name), *nll, **_shares(nll, bounds))
        for name, nll in bounds.items()
    ]
    for dim in config.dims:
        fitted = low_rank(config, execution, data, dim)
        nll = _nll(fitted.logits, data)
        rows.append(
            Baseline("low_rank", dim, fitted.parameters, fitted.penalty, *nll, **_shares(nll, bounds))
        )
    return rows, bounds


def _nll(logits: Float[Array | np.ndarray, "targets contexts"], data: Data) -> _Nll:
    return _Nll(float(pair_nll(logits, data.counts.dev)), float(pair_nll(logits, data.counts.test)))


def _shares(nll: _Nll, bounds: dict[str, _Nll]) -> dict[str, Any]:
    prior, direct, smoothed = bounds["prior"], bounds["direct"], bounds["smoothed"]
    return {
        "dev_share": measures.share(nll.dev, prior.dev, direct.dev),
        "share": measures.share(nll.test, prior.test, direct.test),
        "dev_smoothed_share": measures.share(nll.dev, prior.dev, smoothed.dev),
        "smoothed_share": measures.share(nll.test, prior.test, smoothed.test),
    }


def _is_flat_without_branches(model: Evaluated, bounds: dict[str, _Nll]) -> bool:
    """Checks that READ without branches gives all contexts one logit: the background, or equal odds."""
    flat = bounds["prior" if ARMS[model.run.arm].adds_background else "uniform"]
    return abs(model.by_depth[0].dev - flat.dev) <= _BRANCHLESS_TOLERANCE


def _compare(runs: list[CodecRun], baselines: list[Baseline], column: str) -> list[Comparison]:
    """Compares each design with its rivals by this column, seed by seed."""
    nlls: dict[Design, list[float]] = defaultdict(list)
    for run in runs:
        nlls[run.design].append(getattr(run, column))
    fixed = {(row.name, row.dim): getattr(row, column) for row in baselines}
    dims, rows = sorted({design.dim for design in nlls}), []
    for design, by_seed in nlls.items():
        for against, rival in _rivals(design, dims):
            other = nlls.get(rival, fixed.get((rival.arm, rival.dim), fixed.get((rival.arm, None))))
            if rival != design and other is not None:
                labels = {"arm": design.arm, "against": against, **design._asdict(), "seeds": len(by_seed)}
                rows.append(Comparison.of(student_interval(np.subtract(other, by_seed)), None, **labels))
    return rows


def _rivals(design: Design, dims: list[int]) -> Iterator[tuple[str, Design]]:
    for arm in ARMS[design.arm].rivals:
        yield arm, design._replace(arm=arm)
    for smaller, larger in pairwise(dims):
        if larger == design.dim:
            yield f"dim={smaller}", design._replace(dim=smaller)
    yield "topology=frequency", design._replace(topology="frequency")
    yield "recipe=published", design._replace(recipe="published")


def _notes(config: CodecConfig, has_test: bool, bounds: dict[str, _Nll], unseen: list[Unseen]) -> list[str]:
    """Says which figures are blank or undefined, and why."""
    notes = [] if has_test else [NO_TEST]
    undefined = {name for name, share in _shares(bounds["prior"], bounds).items() if math.isnan(share)}
    if not has_test:
        undefined -= {"share", "smoothed_share"}
    advice = "Add text, or lower `target_vocab` and `context_vocab`."
    for columns, ceiling, instead in (
        (("dev_share", "share"), "direct", "Its counts are too sparse. Read gain or smoothed_share."),
        (
            ("dev_smoothed_share", "smoothed_share"),
            "smoothed",
            "The counts tell nothing about their targets.",
        ),
    ):
        if blank := [name for name in columns if name in undefined]:
            best, prior = bounds[ceiling], bounds["prior"]
            notes.append(
                f"Undefined: {' and '.join(blank)}. The {ceiling} baseline is no better than the prior (dev "
                f"NLL {best.dev:.3f} against {prior.dev:.3f}, test {best.test:.3f} against "
                f"{prior.test:.3f}), so there is no gain to take a share of. {instead} {advice}"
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
