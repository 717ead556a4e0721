"""`distortion` tells how much of a codec's loss is due to FOLD, to READ, and to the root's size."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
from jaxtyping import Array, Float

from ...codec import TrainedCodec, pair_nll
from ...progress import stage
from ...settings import with_default
from ...text import Tokenized
from ..config import Execution
from ..results import Results
from .config import CodecConfig
from .training import NO_TEST, Data, Labels, Trained, fit, low_rank, pair_scores, prepare_codec, results_of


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
    parts = [evaluate(data, *pair, of_low_rank[pair[0].labels.dim]) for pair in zip(whole, free, strict=True)]
    shared = results_of(data, whole, pair_scores(config, data, whole))
    shared["curves"] |= {f"free-{model.labels.name}": model.curve for model in free}
    return DistortionResults(
        **shared,
        notes=[*data.notes] if data.test_split else [NO_TEST],
        dev_parts=[dev for dev, _ in parts],
        parts=[test for _, test in parts],
        free_roots={model.labels.name: model.codec for model in free},
    )


def evaluate(
    data: Data, whole: Trained, free: Trained, of_low_rank: Float[Array | np.ndarray, "targets contexts"]
) -> list[Parts]:
    """Returns the parts of a codec's loss on dev and on test. `of_low_rank` are that baseline's logits."""
    of_free_roots = free.codec.read(free.codec.fold_leaves(np.eye(len(data.p))))
    logits = whole.codec.read(whole.codec.fold(data.p)), of_free_roots, of_low_rank, np.log(data.p)
    return [
        _parts(whole.labels, *(float(pair_nll(table, counts)) for table in logits))
        for counts in (data.counts.dev, data.counts.test)
    ]


def _parts(labels: Labels, codec: float, free: float, factorised: float, direct: float) -> Parts:
    return Parts(
        **asdict(labels),
        fold=codec - free,
        read=free - factorised,
        capacity=factorised - direct,
        total=codec - direct,
        codec_nll=codec,
        free_nll=free,
        low_rank_nll=factorised,
        direct_nll=direct,
    )
