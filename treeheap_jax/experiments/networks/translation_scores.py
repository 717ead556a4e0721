"""What the translators make of one split, and paired intervals between them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import jax
import numpy as np

from ...evaluation import bleu, paired
from ...evaluation.measures import Scores
from ...models.networks import Translator
from ...text.gaps import UNSPACED
from .sentence_comparisons import Comparison
from .translation_data import HeldOutPairs, TextPair, TranslationData
from .translation_models import TranslationEntrant

_CHINESE = re.compile("[\u2e80-\u303f\u3400-\u9fff\uf900-\ufaff\uff00-\uff65\U00020000-\U000323af]")
_LEAST_CHINESE = 0.9  # Of the characters without spaces. Japanese has far more kana than the rest.


def suited_tokenizer(references: Iterable[str]) -> str:
    """Returns sacreBLEU's tokenizer for the script: `zh` for Chinese, `char` for others without spaces.

    A text is of such a script if that script's characters outnumber the words of all others.
    """
    text = " ".join(map(bleu.whole_words, references))
    spaced, unspaced = UNSPACED.subn(" ", text)
    if unspaced <= len(spaced.split()):
        return "13a"
    return "zh" if len(_CHINESE.findall(text)) >= _LEAST_CHINESE * unspaced else "char"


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
        cls,
        data: TranslationData,
        name: str,
        held_out: HeldOutPairs,
        entrants: Sequence[TranslationEntrant],
        bleu_tokenizer: str,
    ) -> "ScoredSplit":
        config, models = data.config, []
        pairs, _, texts = held_out.sample(config.bleu_pairs)
        metrics = bleu.metrics([pair.references for pair in texts], bleu_tokenizer)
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

    def length_ratio(self, one: Scored) -> float:
        """Returns the translations' characters over those of the first references."""
        written, wanted = (
            sum(len(bleu.whole_words(text)) for text in texts)
            for texts in (one.translations, [pair.reference for pair in self.translated])
        )
        return written / wanted

    def distinct(self, one: Scored) -> float:
        """Distinct translations for each distinct source."""
        return len(set(map(bleu.whole_words, one.translations))) / len(
            {pair.source for pair in self.translated}
        )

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
