"""What every experiment returns."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..data.corpus import Vocabulary
from ..evaluation.event_scores import EventScores
from ..models import StoredModel
from ..models.kinds import Arrays
from ..text.tokenizer import AnyTokenizer
from ..trees import Tree
from .config import Config


class Curve(NamedTuple):
    """A model's training, by epoch. `dev_nll` is NaN where it was not measured."""

    loss: Float[np.ndarray, " epochs"]
    dev_nll: Float[np.ndarray, " epochs"]


@dataclass(frozen=True)
class NewLines:
    """A model's NLL on all scored lines of a split, and on those that do not occur in training."""

    model: str
    split: str
    lines: int
    nll: float
    new_lines: int
    new_nll: float


@dataclass(frozen=True, eq=False)
class Basis:
    """What a run's figures rest on."""

    config: Config
    tokenizer: AnyTokenizer = field(repr=False)
    vocabulary: Vocabulary = field(repr=False)
    tree: Tree = field(
        repr=False
    )  # It has seen neither dev nor sealed lines. For `sentence` it is a bare root.
    facts: dict[str, Any]  # The corpus's sizes and hashes, and what was lost on the way.

    def stored(
        self, kind: str, model: Any, labels: dict[str, Any], probe: Arrays, ranks: int | None = None
    ) -> StoredModel:
        """A model of this run, with the first `ranks` tokens of the vocabulary, or with all."""
        ids = self.vocabulary.ids[:ranks]
        return StoredModel(
            kind=kind,
            model=model,
            labels=labels,
            tokenizer_sha256=self.facts["tokenizer_sha256"],
            tokens=tuple(self.tokenizer.pieces[i] for i in ids),
            token_ids=ids,
            targets=self.vocabulary.targets,
            contexts=self.vocabulary.contexts,
            settings=self.config.record(),
            probe=probe,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Results:
    """Each experiment adds its own figures, as lists of records that `pandas.DataFrame` takes."""

    basis: Basis
    event_scores: EventScores = field(repr=False)  # What `compare` needs.
    checks: dict[str, bool] = field(default_factory=dict)  # If one is false, the figures cannot be trusted.
    notes: list[str] = field(default_factory=list)  # What went badly or is undefined, why, and what to try.
    models: dict[str, StoredModel] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict, repr=False)

    @property
    def new_lines(self) -> list[NewLines]:
        """The figures for new lines, in each split in which repeated lines were scored too."""
        rows = []
        for split, scores in self.event_scores.splits.items():
            if scores.repeated is None or not scores.repeated.any():
                continue
            for model, nll in zip(self.event_scores.models, scores.nll.astype(np.float64), strict=True):
                figures: list[Any] = []
                for kept in (np.ones_like(scores.repeated), ~scores.repeated):
                    mean = np.average(nll[kept], weights=scores.weight[kept]) if kept.any() else math.nan
                    figures += len(np.unique(scores.line[kept])), float(mean)
                rows.append(NewLines(model.full_name, split, *figures))
        return rows
