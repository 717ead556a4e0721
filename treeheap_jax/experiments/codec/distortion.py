"""How much of a codec's loss is due to FOLD, to READ, and to the root's size."""

from dataclasses import asdict, dataclass, field

import numpy as np

from ...codec import TrainedCodec, measures, pair_nll
from ...progress import stage
from ...text import Tokenized
from ..config import Execution
from ..results import Results
from .config import DistortionConfig
from .training import NO_TEST, Labels, low_rank, pair_scores, prepare_codec, shared_results, train_all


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
    data = prepare_codec(config, execution, text, train_on_sealed=True)
    with stage("baselines"):
        of_low_rank = {dim: low_rank(config, data, dim).logits for dim in config.dims}
    whole, free = train_all(config, execution, data), train_all(config, execution, data, free=True)
    dev_parts: list[Parts] = []
    test_parts: list[Parts] = []
    for (labels, codec, *_), (_, with_free_roots, *_) in zip(whole, free, strict=True):
        free_logits = with_free_roots.read(with_free_roots.fold_leaves(np.eye(len(data.p))))
        ladder = codec.read(codec.fold(data.p)), free_logits, of_low_rank[labels.dim]
        for parts, counts in ((dev_parts, data.counts.dev), (test_parts, data.counts.test)):
            direct = measures.baselines(data.p, data.background, counts).direct
            parts.append(_parts(labels, [float(pair_nll(logits, counts)) for logits in ladder], direct))
    shared = shared_results(data, whole)
    shared["curves"] |= {f"free-{one.labels.name}": one.curve for one in free}
    return DistortionResults(
        **shared,
        event_scores=pair_scores(config, data, whole),
        notes=[*data.notes] if data.test_split else [NO_TEST],
        dev_parts=dev_parts,
        parts=test_parts,
        free_roots={one.labels.name: one.codec for one in free},
    )


def _parts(labels: Labels, nlls: list[float], direct: float) -> Parts:
    codec, free, factorised = nlls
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
