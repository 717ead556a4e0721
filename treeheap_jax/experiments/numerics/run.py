"""`numerics` compares the JAX code with the float64 reference, on real data and the device at hand."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import jax
import numpy as np

from ...codec.arms import ARMS
from ...codec.base import check_contexts
from ...data.corpus import HELDOUT, SEALED
from ...data.counts import pool_counts
from ...errors import InputError
from ...evaluation.numerics import DTYPES, Deviation, compare
from ...probability import posterior
from ...probability.recursion import closure_tolerance
from ...probability.scoring import trace_events
from ...progress import stage, track
from ...settings import setting
from ...text import Tokenized
from ..config import Execution
from ..posterior import CountsConfig, headline_scores
from ..prepare import leaves_of_contexts, prepare
from ..results import Results
from .cases import codec_cases, posterior_cases, pyramid_cases, sentence_cases
from .path_cases import path_cases


@dataclass(frozen=True, kw_only=True)
class NumericsConfig(CountsConfig):
    """The settings of `numerics`."""

    arms: Sequence[str] = setting(
        str,
        lambda: tuple(name for name, arm in ARMS.items() if arm.reference),
        "The codecs to compare.",
        many=True,
        choices=ARMS,
        trains=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.context_vocab < 4:
            check_contexts(self.context_vocab)
        for name in self.arms:
            if ARMS[name].reference is None:
                raise InputError(
                    f"The arm {name!r} has no reference to compare with. Leave it out of `arms`."
                )


@dataclass(frozen=True, kw_only=True, eq=False)
class NumericsResults(Results):
    errors: list[Deviation]


def run_numerics(
    config: NumericsConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> NumericsResults:
    """Compares each function with its reference, in float32 and in float64."""
    data = prepare(config, execution, text, [SEALED, HELDOUT])
    cases = chain(
        posterior_cases(data, config.seed, config.alpha),
        pyramid_cases(data, config.alpha),
        path_cases(data, config.seed),
        *(codec_cases(data, ARMS[arm], config.seed) for arm in config.arms),
        sentence_cases(data, config.seed),
    )
    with stage("comparisons"):
        errors = [
            compare(dtype=dtype, **case._asdict()) for case in track(cases, "functions") for dtype in DTYPES
        ]
    tree, events = data.basis.tree, data.events
    counts, leaves = pool_counts(data.counts, tree.leaves, 2**tree.depth), leaves_of_contexts(tree, events)
    for dtype in DTYPES:  # The closure compares the recursive posterior with the direct one, both in JAX.
        with stage("closure"), jax.enable_x64(dtype == "float64"):
            tables = posterior.all_scales(counts.astype(dtype), config.smoothing, config.alpha)
            steps = trace_events(posterior.log_prior(counts.astype(dtype)), tables, leaves, events.gold)
        error, tolerance = float(steps.closure_error.max()), closure_tolerance(dtype, tree.depth)
        errors.append(Deviation("closure", dtype, error, np.nan, tolerance, error <= tolerance))

    return NumericsResults(
        basis=data.basis,
        event_scores=headline_scores(config, data),
        checks={f"{row.function} in {row.dtype}": row.passed for row in errors},
        notes=["The closure has no relative error: it is a difference whose right value is zero."],
        errors=errors,
    )
