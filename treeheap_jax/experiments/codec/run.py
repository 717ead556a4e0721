"""Trains the codec's arms, and measures what their roots keep."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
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
    low_rank,
    pair_scores,
    prepare_codec,
    shared_results,
    train_all,
)

_BRANCHLESS_TOLERANCE = 1e-5
_LARGEST_EXPONENT = 700  # Training that has diverged can pass it.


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
    """A codec on targets that it was not trained on."""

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
    data = prepare_codec(config, execution, text, train_on_sealed=True)
    with stage("baselines"):
        baselines, bounds = _baselines(config, data)
    trained = train_all(config, execution, data)
    runs, by_depth, has_test = [], {}, data.test_split is not None
    with stage("measures"):
        for one in trained:
            run, by_depth[one.labels.name] = _measure(config, data, one, bounds)
            runs.append(run)
        unseen = [_unseen(data, one) for one in trained] if has_test and data.unseen.test.any() else []
        event_scores = pair_scores(config, data, trained)
    # Without branches every context gets one logit, which leaves the background or equal odds.
    flat = {run.name: bounds["prior" if ARMS[run.arm].adds_background else "uniform"].dev for run in runs}
    branchless = all(abs(by_depth[name][0].dev - nll) <= _BRANCHLESS_TOLERANCE for name, nll in flat.items())

    def comparisons(column: str) -> list[Comparison]:
        of_baselines = {(row.name, row.dim): getattr(row, column) for row in baselines}
        return compare([(run.design, getattr(run, column)) for run in runs], of_baselines)

    return CodecResults(
        **shared_results(data, trained),
        event_scores=event_scores,
        checks={"branchless_is_prior": branchless},
        notes=[*data.notes, *_notes(config, has_test, bounds, unseen)],
        baselines=baselines,
        runs=runs,
        unseen=unseen,
        comparisons=comparisons("test_nll") if has_test else [],
        dev_comparisons=comparisons("dev_nll"),
        depth_curves={name: [nll.test for nll in curve] for name, curve in by_depth.items()},
        dev_depth_curves={name: [nll.dev for nll in curve] for name, curve in by_depth.items()},
    )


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


def _baselines(config: CodecConfig, data: Data) -> tuple[list[Baseline], dict[str, _Nll]]:
    """The baselines' records, and by name the NLLs of those that have no root."""
    dev, test = (
        measures.baselines(data.p, data.background, counts) for counts in (data.counts.dev, data.counts.test)
    )
    bounds = {name: _Nll(*nlls) for name, *nlls in zip(dev._fields, dev, test, strict=True)}
    smoothed = choose_smoothing(data.counts.fit, data.counts.dev, config.alpha)
    bounds["smoothed"], penalties = _nll(smoothed.logits, data), {"smoothed": smoothed.strength}
    rows = [
        Baseline(name, None, None, penalties.get(name), *nll, **_shares(nll, bounds))
        for name, nll in bounds.items()
    ]
    for dim in config.dims:
        fitted = low_rank(config, data, dim)
        nll = _nll(fitted.logits, data)
        rows.append(
            Baseline("low_rank", dim, fitted.parameters, fitted.penalty, *nll, **_shares(nll, bounds))
        )
    return rows, bounds


def _measure(
    config: CodecConfig, data: Data, trained: Trained, bounds: dict[str, _Nll]
) -> tuple[CodecRun, list[_Nll]]:
    roots = trained.codec.fold(data.p)
    levels = trained.codec.read_levels(roots)
    by_depth = [_nll(logits, data) for logits in levels]
    nll, geometry = by_depth[-1], measures.geometry(roots)
    dev_rise, test_rise = np.diff(by_depth, axis=0).clip(min=0).sum(0).tolist()
    run = CodecRun(
        **asdict(trained.labels),
        **_shares(nll, bounds),
        parameters=trained.codec.parameters,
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
        effective_rank=float(geometry.effective_rank),
        mean_cosine=float(geometry.mean_cosine),
    )
    return run, by_depth


def _unseen(data: Data, trained: Trained) -> Unseen:
    (fit, _, test), alpha = data.unseen, data.basis.config.alpha
    bounds = measures.baselines(smooth(fit, alpha), data.background, test)
    nll = measures.codec_nll(trained.codec, fit, test, alpha)
    return Unseen(
        **asdict(trained.labels),
        targets=len(fit),
        prior_nll=bounds.prior,
        direct_nll=bounds.direct,
        test_nll=nll,
        gain=bounds.prior - nll,
        share=bounds.share(nll),
    )


def _notes(config: CodecConfig, has_test: bool, bounds: dict[str, _Nll], unseen: list[Unseen]) -> list[str]:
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
            own, prior = bounds[ceiling], bounds["prior"]
            notes.append(
                f"Undefined: {' and '.join(blank)}. The {ceiling} baseline is no better than the prior (dev "
                f"NLL {own.dev:.3f} against {prior.dev:.3f}, test {own.test:.3f} against {prior.test:.3f}), "
                f"so there is no gain to take a share of. {instead} {advice}"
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


COMPARISON_COLUMNS = ("arm", "against", "dim", "topology", "recipe", "seeds", "mean", "low", "high")


def compare(
    runs: Iterable[tuple[Design, float]], baselines: Mapping[tuple[str, int | None], float]
) -> list[Comparison]:
    """`runs` hold each design's NLLs in one order of the seeds. `baselines` are by (name, dim or None)."""
    nlls: dict[Design, list[float]] = defaultdict(list)
    for design, nll in runs:
        nlls[design].append(nll)
    dims, found = sorted({design.dim for design in nlls}), []
    for design, own in nlls.items():
        for against, rival in _rivals(design, dims):
            other = nlls.get(rival, baselines.get((rival.arm, rival.dim), baselines.get((rival.arm, None))))
            if rival != design and other is not None:
                labels = design.arm, against, design.dim, design.topology, design.recipe
                found.append(
                    Comparison(
                        zip(
                            COMPARISON_COLUMNS,
                            (*labels, len(own), *student_interval(np.subtract(other, own))),
                            strict=True,
                        )
                    )
                )
    return found


def _rivals(design: Design, dims: list[int]) -> Iterator[tuple[str, Design]]:
    for arm in ARMS[design.arm].rivals:
        yield arm, design._replace(arm=arm)
    for smaller, larger in pairwise(dims):
        if larger == design.dim:
            yield f"dim={smaller}", design._replace(dim=smaller)
    yield "topology=frequency", design._replace(topology="frequency")
    yield "recipe=published", design._replace(recipe="published")
