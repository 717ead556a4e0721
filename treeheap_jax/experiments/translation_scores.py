"""What the translators make of one split, and paired intervals between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import jax
import numpy as np

from ..evaluation import bleu, paired
from ..evaluation.measures import Scores
from ..models.translator import Translator
from .sentence_comparisons import Comparison
from .translation_data import HeldOutPairs, TextPair, TranslationData
from .translation_models import TranslationEntrant


class Scored(NamedTuple):
    entrant: TranslationEntrant
    tokens: Scores
    translations: list[str]
    statistics: dict[str, bleu.Statistics]  # By metric.

    @property
    def nll(self) -> np.ndarray:
        return np.asarray(self.tokens.nll, np.float64)


@dataclass(frozen=True, eq=False)
class ScoredSplit:
    name: str
    held_out: HeldOutPairs
    translated: list[TextPair]
    metrics: dict[str, bleu.Metric]
    models: list[Scored]

    @classmethod
    def of(
        cls, data: TranslationData, name: str, held_out: HeldOutPairs, entrants: Sequence[TranslationEntrant]
    ) -> "ScoredSplit":
        config, models = data.config, []
        pairs, _, texts = held_out.sample(config.bleu_pairs)
        metrics = bleu.metrics([pair.reference for pair in texts], config.bleu_tokenizer)
        for one in entrants:
            translator = Translator(one.model, data.text.tokenizer, data.vocabulary.ids)
            found = translator.translate_lines(pairs.source, config.beam, config.length_penalty)
            statistics = {measure: metric.statistics(found) for measure, metric in metrics.items()}
            models.append(Scored(one, one.model.scores(held_out.pairs), found, statistics))
        return cls(name, held_out, texts, metrics, models)

    def merit(self, one: Scored, measure: str) -> float:
        """Higher is better."""
        return (
            -float(one.nll.mean())
            if measure == "nll"
            else self.metrics[measure].score(one.statistics[measure])
        )

    def distinct(self, one: Scored) -> float:
        """Distinct translations for each distinct source."""
        return len(set(one.translations)) / len({pair.source for pair in self.translated})

    def comparisons(self, seed: int, resamples: int) -> Iterator[Comparison]:
        for names in combinations(dict.fromkeys(one.entrant.name for one in self.models), 2):
            ours, theirs = ([one for one in self.models if one.entrant.name == name] for name in names)
            gains = np.mean([other.nll - own.nll for own, other in zip(ours, theirs, strict=True)], 0)
            pair = self.held_out.pair_of_tokens
            bounds = {
                "nll": paired.by_line(jax.random.key(seed), gains, np.ones_like(gains), pair, resamples)
            }
            for measure, metric in self.metrics.items():
                own, other = ([one.statistics[measure] for one in side] for side in (ours, theirs))
                bounds[measure] = metric.difference(own, other, seed, resamples)
            for measure, interval in bounds.items():
                merits = np.array([[self.merit(one, measure) for one in side] for side in (ours, theirs)])
                over_seeds = paired.student_interval(merits[0] - merits[1])[1:]
                yield Comparison(*names, self.name, measure, *interval, *over_seeds)
