"""Scores one stored model on documents, which it reads as a stream."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ...errors import InputError
from ...evaluation.event_scores import SplitScores
from ...evaluation.stretches import Stretches
from ...models import TextModel
from ...progress import track
from ...sentence.windows import WindowSample
from ...storage.results import Row
from ..context_curves import AtContext, by_context
from .inputs import Inputs


class DocumentScores(NamedTuple):
    figures: Row  # For its row in `runs`.
    stretches: Stretches
    events: SplitScores
    bits: Float[np.ndarray, " documents"]
    sizes: Int[np.ndarray, "documents 2"]
    by_context: list[AtContext]


def score_documents(
    inputs: Inputs, model: TextModel, name: str, repeated: Bool[np.ndarray, " documents"]
) -> DocumentScores:
    """Scores every token once, and a sample of the windows again with shorter contexts."""
    config, of_documents = inputs.config, list[np.ndarray]()
    source: Any = config.source
    filler, sample = model.on_documents(config.context, config.stride), WindowSample(config.audit_tokens)
    windows = filler.windows((passages for _, passages in source.each(Counter())), of_documents)
    stretches, sizes = (
        filler.scorer.stretches(sample.passing(track(windows, model.name))),
        np.array(of_documents),
    )
    if not len(stretches.nll):
        raise InputError(f"{model.name} of {model.workdir} knows no token of this text. Check `corpus`.")
    nll, low, high = stretches.interval(stretches.nll, config.seed, config.resamples)
    figures = {
        "context": filler.scorer.context,
        "tokens": int(stretches.tokens.sum()),
        "nll": nll,
        "low": low,
        "high": high,
    }
    if repeated.any():
        weights = stretches.tokens * ~repeated[stretches.document]
        figures["new_nll"] = float(np.average(stretches.nll, weights=weights)) if weights.any() else math.nan
    bits, (all_bytes, unknown_bytes) = stretches.bits(sizes), sizes.sum(0).tolist()
    figures |= {"coverage": 1 - unknown_bytes / all_bytes, "bits_per_byte": float(bits.sum() / all_bytes)}
    defined_by = {name: getattr(config, name) for name in ("documents", "document_start")}
    defined_by |= {
        "scored_text_sha256": inputs.facts["corpus_sha256"],
        "tokenizer_sha256": model.stored.tokenizer_sha256,
    }
    seed = model.stored.labels["seed"]
    contexts = by_context(name, seed, filler.scorer, sample.windows, config.seed, config.resamples)
    return DocumentScores(
        figures, stretches, stretches.events(defined_by, repeated), bits, sizes, [*contexts]
    )
