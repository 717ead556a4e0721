"""Defines what every experiment returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ..data.corpus import Corpus, Vocabulary
from ..evaluation.event_scores import EventScores, SplitScores
from ..models import StoredModel
from ..models.stored import Arrays
from ..sentence.lines import END_MARK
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
class RunContext:
    """The settings, tokens, tree and text from which a run's figures came."""

    config: Config
    tokenizer: AnyTokenizer = field(repr=False)
    vocabulary: Vocabulary = field(repr=False)
    tree: Tree = field(repr=False)  # It has seen no dev or sealed line. For `sentence` it is a bare root.
    facts: dict[str, Any]  # The corpus's sizes and hashes, and what was lost on the way.

    def stored(
        self, kind: str, model: Any, labels: dict[str, Any], probe: Arrays, ranks: int | None = None
    ) -> StoredModel:
        """Wraps a model for storing, with the first `ranks` tokens of the vocabulary or with all of them."""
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

    def token_scores(
        self,
        corpus: Corpus,
        split: str,
        gold: Int[np.ndarray, " events"],
        lines: Int[np.ndarray, " events"],
        nll: Sequence[Any],
        rank: Sequence[Any] | None = None,
        *,
        rule: Mapping[str, int | None],
        task: str = "hidden tokens",
        settings: Sequence[str] = ("events",),
    ) -> SplitScores:
        """Packs the models' scores of single tokens, so that another run's can be paired with them.

        `nll` and `rank` have a row for each model. `rule` and the named `settings` chose the tokens.
        """
        pieces = [*self.tokenizer.pieces, END_MARK]
        ids = np.append(self.vocabulary.ids, len(pieces) - 1)
        defined_by = self.defined_by(task, f"{split}_corpus_sha256", settings) | dict(rule)
        scores = SplitScores.of_tokens(corpus.line_in_source(lines), ids[gold], pieces, nll, defined_by)
        ranks = None if rank is None else np.array(rank, np.int32)
        return scores._replace(rank=ranks, repeated=corpus.is_repeated(lines))

    def defined_by(self, task: str, source: str, settings: Sequence[str]) -> dict[str, Any]:
        """Returns the hashes and settings that chose some events. `source` names their text's hash."""
        names = ("block_lines", "score_repeats", "max_tokens", "target_vocab", "context_vocab", *settings)
        return {
            "task": task,
            "scored_text_sha256": self.facts.get(source, self.facts["corpus_sha256"]),
            "tokenizer_sha256": self.facts["tokenizer_sha256"],
            **{name: getattr(self.config, name) for name in names},
        }


@dataclass(frozen=True, kw_only=True, eq=False)
class Results:
    """Each experiment adds its figures to these, as lists of records that `pandas.DataFrame` takes."""

    basis: RunContext
    event_scores: EventScores = field(repr=False)  # What `compare` needs.
    checks: dict[str, bool] = field(default_factory=dict)  # If one is false, the figures cannot be trusted.
    notes: list[str] = field(default_factory=list)  # What went badly or is undefined, why, and what to try.
    models: dict[str, StoredModel] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict, repr=False)

    @property
    def new_lines(self) -> list[NewLines]:
        """Returns the figures for new lines, in each split in which repeated lines were scored too."""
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
