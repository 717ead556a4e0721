"""The task of `translation`: to predict a target from its source. Pair n is the lines 2n and 2n + 1."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, Integer

from ...data.corpus import UNSEALED, Corpus, rank_tokens
from ...errors import InputError
from ...evaluation import bleu, paired
from ...models import StoredModel
from ...models.networks import Translator
from ...sentence.base import SentenceNetwork
from ...sentence.lines import END_MARK, Lines
from ...sentence.loss import Candidates, Shared
from ...storage.checkpoints import PROBE_INPUT, PROBE_ROWS, nest
from ...text import Tokenized
from ...text.gaps import UNSPACED
from ...text.pairs import PairSource
from ...text.tokenizer import SPACE, Tokenizer
from ...translation import audits
from ...translation.networks import PairNetwork
from ...translation.pairs import PairBatches, Pairs, pair_loss, require_short_enough
from ...translation.trained import TrainedTranslator
from ..results import RunContext
from .config import TranslationConfig
from .task import HeldOut, RunModel, Scored, Task, evenly_spaced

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


class TextPair(NamedTuple):
    line: int  # In its file.
    source: str
    references: tuple[str, ...]  # The first is the target whose NLL is scored.


@dataclass(frozen=True, eq=False)
class HeldOutPairs(HeldOut):
    """All pairs get an NLL. At most `bleu_pairs` of them, evenly spaced, are translated."""

    sources: Lines  # Of those that are translated.
    translated: list[TextPair]
    metrics: dict[str, bleu.Metric]


@dataclass(frozen=True, eq=False)
class Translated(Scored):
    translations: list[str]
    statistics: dict[str, bleu.Statistics]  # By metric.


@dataclass(frozen=True, eq=False)
class PairTask(Task[TranslationConfig]):
    EXAMPLES = "pairs"

    @classmethod
    def prepare(cls, config: TranslationConfig, text: Tokenized) -> "PairTask":
        require_short_enough(text.corpus.lengths)
        pieces = text.corpus.pieces
        return cls(config, text, rank_tokens(text.corpus, 1, 1)._replace(targets=pieces, contexts=pieces))

    @cached_property
    def examples(self) -> Corpus:
        corpus = self.text.corpus
        return dataclasses.replace(
            corpus,
            lengths=corpus.lengths.reshape(-1, 2).sum(1),
            parts=None if corpus.parts is None else corpus.parts[::2],
            file_starts=tuple(start // 2 for start in corpus.file_starts),
            repeats=None if corpus.repeats is None else corpus.repeats[::2],
        )

    @property
    def widths(self) -> Integer[np.ndarray, " examples"]:
        return self.text.corpus.lengths.reshape(-1, 2).max(1)

    @property
    def training_tokens(self) -> int:
        return int(self.text.corpus.lengths[2 * self.training + 1].sum())

    def network(self, name: str) -> SentenceNetwork:
        sources, targets = self.text.corpus.lengths.reshape(-1, 2)[self.training].T
        return self.config.network_of(name, self.symbols, targets, sources)

    def batches(self, trim: bool = True) -> PairBatches:
        return PairBatches(self.corpus_lines, self.training, self.config.batch_size, trim)

    def loss(self) -> tuple[Any, Shared]:
        candidates = Candidates.for_counts(self._target_counts, self.config.candidates)
        smoothing = np.array(self.config.label_smoothing, np.float32)
        return pair_loss, Shared(candidates, np.array(self.unknown, np.int32), smoothing)

    def with_weights(self, network: PairNetwork, variables: Any) -> TrainedTranslator:
        # SentencePiece's unknown token has no text, whereas a literal `<unk>` is a word.
        has_text = np.append(self.vocabulary.ids != self.text.tokenizer.left_out, True)
        return TrainedTranslator(network, variables, self.symbols, (self._target_counts > 0) & has_text)

    def held_out(self, split: str) -> HeldOutPairs:
        numbers = self.numbers_of(split)
        pairs, rows = (
            Pairs.of(self.corpus_lines, numbers),
            evenly_spaced(len(numbers), self.config.bleu_pairs),
        )
        texts = self._dev_texts if split == "dev" else self._texts(split)
        translated, tokenizer = (
            [texts[row] for row in rows],
            self.config.bleu_tokenizer or self.suited_tokenizer,
        )
        metrics = bleu.metrics([pair.references for pair in translated], tokenizer)
        return HeldOutPairs(split, pairs, numbers, pairs.source.take(rows), translated, metrics)

    @cached_property
    def suited_tokenizer(self) -> str:
        return suited_tokenizer(pair.references[0] for pair in self._dev_texts)

    def score(self, model: RunModel, held_out: HeldOutPairs) -> Translated:
        translator = Translator(model.model, self.text.tokenizer, self.vocabulary.ids)
        written = translator.translate_lines(held_out.sources, self.config.beam, self.config.length_penalty)
        tokens = model.model.scores(held_out.inputs)
        statistics = {measure: metric.statistics(written) for measure, metric in held_out.metrics.items()}
        merits = {measure: metric.score(statistics[measure]) for measure, metric in held_out.metrics.items()}
        return Translated(
            model,
            tokens,
            {"nll": -float(np.mean(tokens.nll, dtype=np.float64))} | merits,
            written,
            statistics,
        )

    def leads(
        self, ours: Sequence[Translated], theirs: Sequence[Translated], held_out: HeldOutPairs
    ) -> dict[str, paired.Bounds]:
        seed, resamples = self.config.seed, self.config.resamples
        gains = np.mean([other.nll - mine.nll for mine, other in zip(ours, theirs, strict=True)], 0)
        pairs = held_out.example_of_tokens
        leads = {"nll": paired.by_line(jax.random.key(seed), gains, np.ones_like(gains), pairs, resamples)}
        for measure, metric in held_out.metrics.items():
            mine, other = ([scored.statistics[measure] for scored in side] for side in (ours, theirs))
            leads[measure] = metric.difference(mine, other, seed, resamples)
        return leads

    def audit(self, model: TrainedTranslator, inputs: Pairs) -> Iterable[tuple[str, float]]:
        return audits.audit(model, inputs, self._word_edges)

    def event_definition(self) -> dict[str, Any]:
        return {"task": "translated tokens", "rule": {}, "settings": ()}

    def stored(self, run_context: RunContext, model: RunModel, sample: Pairs) -> StoredModel:
        source, target = sample.take(sample.widths.argmin(0, keepdims=True))
        few = Pairs(source, target.with_scored(np.flatnonzero(target.scored)[:PROBE_ROWS]))
        return run_context.stored(
            "translator", model.model, self.labels(model), nest(PROBE_INPUT, few.to_arrays())
        )

    @cached_property
    def _target_counts(self) -> Int[np.ndarray, " symbols"]:
        """Counts each symbol in training's targets."""
        counts = np.zeros(self.text.corpus.pieces, np.int64)
        for chunk in self.text.corpus.chunks(UNSEALED):
            counts += np.bincount(chunk.tokens[chunk.lines % 2 == 1], minlength=len(counts))
        return np.append(counts[self.vocabulary.ids], len(self.training))

    @cached_property
    def _word_edges(self) -> audits.WordEdges:
        """Marks where words start and end. In a script without spaces, each piece counts as a word."""
        tokenizer = self.text.tokenizer
        pieces = [*(tokenizer.pieces[i] for i in self.vocabulary.ids), END_MARK]
        if not isinstance(tokenizer, Tokenizer):
            ends = np.array([not piece.endswith("@@") for piece in pieces])
            return audits.WordEdges(np.zeros_like(ends), ends)
        is_word = np.array([bool(UNSPACED.search(piece)) for piece in pieces])
        starts, ends = (np.array([piece[at] == SPACE for piece in pieces]) for at in (0, -1))
        return audits.WordEdges(is_word | starts, is_word | ends)

    @cached_property
    def _dev_texts(self) -> list[TextPair]:
        return self._texts("dev")

    def _texts(self, split: str) -> list[TextPair]:
        """Reads a split's pairs again, since their tokens have lost what was unknown or cut."""
        sources = self.config.splits.sources(self.config.source)
        setting = f"{split}_corpus" if f"{split}_corpus" in sources else "corpus"
        source, corpus = sources[setting], self.text.corpus
        assert isinstance(source, PairSource)
        first, end = (
            np.array([*corpus.file_starts, len(corpus.lengths)])[list(sources).index(setting) :][:2] // 2
        )
        wanted, texts, number = set(self.numbers_of(split).tolist()), [], -1
        for number, pair in enumerate(source.pairs(Counter()), int(first)):
            if number in wanted:
                texts.append(TextPair(pair.source.number, pair.source.text, pair.references))
        if number + 1 != end:
            raise InputError(f"`{setting}` has changed since it was tokenised. Run again.")
        return texts
