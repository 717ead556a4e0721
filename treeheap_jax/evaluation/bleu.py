"""BLEU and chrF from sacreBLEU, and paired intervals for their differences."""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from jaxtyping import Int

from .paired import Bounds

TOKENIZERS = ("13a", "none", "zh", "intl", "char")  # Those that need no download and no other package.

Statistics = Int[np.ndarray, "lines counts"]


_JOINS_THE_NEXT = re.compile(r"(?<=\S)@@( |$)")
_STARTS_A_WORD = "\u2581"


def whole_words(text: str) -> str:
    """Joins the pieces of a line that subword-nmt (`bicy@@ cle`) or SentencePiece (`▁bicy cle`) has cut."""
    if f" {_STARTS_A_WORD}" in f" {text}":
        return text.replace(" ", "").replace(_STARTS_A_WORD, " ").strip()
    return _JOINS_THE_NEXT.sub("", text)


class Metric:
    """Wraps a sacreBLEU metric with its references. A score follows from the sum of the lines' counts."""

    def __init__(self, metric: Any) -> None:
        self._metric = metric
        self.signature = str(metric.get_signature())

    def statistics(self, translations: Sequence[str]) -> Statistics:
        # sacreBLEU's own bootstrap uses these two methods, but gives no interval for a difference.
        return np.array(self._metric._extract_corpus_statistics([*map(whole_words, translations)], None))

    def score(self, statistics: Statistics) -> float:
        return float(self._metric._compute_score_from_stats(statistics.sum(0).tolist()).score)

    def difference(
        self, ours: Sequence[Statistics], theirs: Sequence[Statistics], seed: int, resamples: int
    ) -> Bounds:
        """Returns the difference between two lists of systems' means, with a paired 95% interval by line."""

        def gain(lines: np.ndarray) -> float:
            means = [np.mean([self.score(system[lines]) for system in side]) for side in (ours, theirs)]
            return float(means[0] - means[1])

        lines, rng = len(ours[0]), np.random.default_rng(seed)
        if lines < 2:
            return gain(np.arange(lines)), math.nan, math.nan
        gains = [gain(rng.integers(lines, size=lines)) for _ in range(resamples)]
        low, high = np.percentile(gains, [2.5, 97.5]).tolist()
        return gain(np.arange(lines)), low, high


def metrics(references: Sequence[str | Sequence[str]], tokenizer: str) -> dict[str, Metric]:
    """Returns BLEU and chrF on whole words. `references` has one text for each line, or several."""
    import sacrebleu  # It is slow to import.

    by_line = ([line] if isinstance(line, str) else line for line in references)
    columns = list(zip_longest(*(map(whole_words, line) for line in by_line)))  # None is a missing one.
    return {
        "bleu": Metric(sacrebleu.BLEU(tokenize=tokenizer, force=True, references=columns)),
        "chrf": Metric(sacrebleu.CHRF(references=columns)),
    }
