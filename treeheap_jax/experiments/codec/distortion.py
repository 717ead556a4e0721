"""`distortion` tells how much of a codec's loss is due to FOLD, to READ, and to the root's size."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from itertools import pairwise

import numpy as np

from ...codec import TrainedCodec, pair_nll
from ...progress import stage
from ...settings import with_default
from ...text import Tokenized
from ..config import Execution
from ..results import Results
from .config import CodecConfig
from .training import NO_TEST, Labels, fit, low_rank, pair_scores, prepare_codec, results_of


@dataclass(frozen=True, kw_only=True)
class DistortionConfig(CodecConfig):
    """The settings of `distortion`."""

    arms: Sequence[str] = with_default(CodecConfig, "arms", ("evidence_fold",))
    dims: Sequence[int] = with_default(CodecConfig, "dims", (16,))


@dataclass(frozen=True)
class Parts(Labels):
    """The nats lost on each step from the counts themselves to the codec. A part may be negative."""

    fold: float  # The codec, against the same READ with a free root for each target.
    read: float  # Those free roots, against `low_rank`.
    capacity: float  # `low_rank`, against `direct`.
    total: float
    codec_nll: float
    free_nll: float
    low_rank_nll: float
    direct_nll: float


@dataclass(frozen=True, kw_only=True, eq=False)
class DistortionResults(Results):
    dev_parts: list[Parts]
    parts: list[Parts]  # On test. They are NaN if there is none.
    free_roots: dict[str, TrainedCodec] = field(repr=False)  # By name. Their weights hold the roots.


def run_distortion(
    config: DistortionConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> DistortionResults:
    """Trains each codec twice: whole, and with free roots in place of its FOLD."""
    execution = execution or Execution()
    data = prepare_codec(config, execution, text)
    with stage("baselines"):
        of_low_rank = {dim: low_rank(config, execution, data, dim).logits for dim in config.dims}
    whole, free = fit(config, execution, data), fit(config, execution, data, free=True)
    dev_parts: list[Parts] = []
    parts: list[Parts] = []
    for (labels, codec, *_), (_, roots, *_) in zip(whole, free, strict=True):
        of_free_roots = roots.read(roots.fold_leaves(np.eye(len(data.p))))
        ladder = codec.read(codec.fold(data.p)), of_free_roots, of_low_rank[labels.dim], np.log(data.p)
        for rows, counts in ((dev_parts, data.counts.dev), (parts, data.counts.test)):
            nlls = [float(pair_nll(logits, counts)) for logits in ladder]
            lost = [before - after for before, after in pairwise(nlls)] + [nlls[0] - nlls[-1]]
            rows.append(Parts(*astuple(labels), *lost, *nlls))
    shared = results_of(data, whole, pair_scores(config, data, whole))
    shared["curves"] |= {f"free-{model.labels.name}": model.curve for model in free}
    return DistortionResults(
        **shared,
        notes=[*data.notes] if data.test_split else [NO_TEST],
        dev_parts=dev_parts,
        parts=parts,
        free_roots={model.labels.name: model.codec for model in free},
    )
