"""The task of `translation`: to predict a target from its source. Pair n is the lines 2n and 2n + 1."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from ...data.corpus import Corpus, rank_tokens
from ...errors import InputError
from ...evaluation import bleu, paired
from ...models import StoredModel
from ...models.networks import Translator
from ...sentence.lines import END_MARK, Lines
from ...sentence.loss import Shared
from ...storage.checkpoints import PROBE_INPUT, PROBE_ROWS, nest
from ...text import Tokenized
from ...text.gaps import UNSPACED
from ...text.pairs import PairSource
from ...text.tokenizer import SPACE, WordTokenizer
from ...translation import audits
from ...translation.networks import PairNetwork
from ...translation.pairs import PairBatches, Pairs, pair_loss, require_short_enough
from ...translation.trained import TrainedTranslator
from ..results import RunContext
from .task import HeldOut, RunModel, Scored, Task, evenly_spaced
from .translation_config import TranslationConfig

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


def word_starts(pieces: Sequence[str], marks_spaces: bool) -> Bool[np.ndarray, " pieces"]:
    """Marks the pieces of a text that start a word. In a script without spaces, each piece counts as one."""
    if not marks_spaces:
        return np.roll([not piece.endswith("@@") for piece in pieces], 1)
    is_word = np.array([bool(UNSPACED.search(piece)) for piece in pieces])
    starts, ends = (is_word | [piece[at] == SPACE for piece in pieces] for at in (0, -1))
    return starts | np.roll(ends, 1)


@dataclass(frozen=True)
class TranslationRun:
    model: str
    seed: int | None
    split: str
    parameters: int  # With the embedding.
    tokens: int  # Those that are scored: the targets' known tokens, and an end mark for each.
    nll: float
    translated: int  # The pairs that the next four figures cover.
    bleu: float
    chrf: float
    length_ratio: float  # The translations' characters over the references'.
    distinct: float  # Distinct translations for each distinct source.
    best_epoch: int | None
    tokens_per_second: float
    checkpoint: str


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
    SIDES, EXAMPLES, BATCHES = 2, "pairs", PairBatches
    SIGNS: ClassVar = {"nll": -1, "bleu": 1, "chrf": 1}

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
            lengths=self.lengths.sum(1),
            parts=None if corpus.parts is None else corpus.parts[::2],
            file_starts=tuple(start // 2 for start in corpus.file_starts),
            repeats=None if corpus.repeats is None else corpus.repeats[::2],
        )

    @property
    def facts(self) -> dict[str, Any]:
        signatures = {
            f"{split}_{measure}_signature".removeprefix("dev_"): metric.signature
            for split, held_out in self.splits.items()
            for measure, metric in held_out.metrics.items()
        }
        return super().facts | {"training_pairs": len(self.training)} | signatures

    def loss(self) -> tuple[Any, Shared]:
        return pair_loss, self._shared._replace(smoothing=np.array(self.config.label_smoothing, np.float32))

    def with_weights(self, network: PairNetwork, variables: Any) -> TrainedTranslator:
        # SentencePiece's unknown token has no text, whereas a literal `<unk>` is a word.
        has_text = np.append(self.vocabulary.ids != self.text.tokenizer.left_out, True)
        return TrainedTranslator(network, variables, self.symbols, self._seen_in_targets & has_text)

    @cached_property
    def _seen_in_targets(self) -> Bool[np.ndarray, " symbols"]:
        """Marks the symbols that this run's training predicts, or that of `init_from` did."""
        seen = self.target_counts > 0
        if self.config.init_from:
            earlier = self.earlier_model(self.config.network_names[0], self.config.seeds[0])
            seen |= earlier.model.writable[self.ranks_in(earlier)]
        return seen

    def held_out(self, split: str) -> HeldOutPairs:
        numbers, texts = self.numbers_of(split), self._dev_texts if split == "dev" else self._texts(split)
        pairs = Pairs.of(self.corpus_lines, numbers)
        rows = evenly_spaced(len(numbers), self.config.bleu_pairs)
        translated, tokenizer = [texts[row] for row in rows], self.config.bleu_tokenizer or self._suited
        metrics = bleu.metrics([pair.references for pair in translated], tokenizer)
        return HeldOutPairs(split, pairs, numbers, pairs.source.take(rows), translated, metrics)

    def score(self, model: RunModel, held_out: HeldOutPairs) -> Translated:
        translator = Translator(model.model, self.text.tokenizer, self.vocabulary.ids)
        written = translator.translate_lines(held_out.sources, self.config.beam, self.config.length_penalty)
        tokens, whole = model.model.scores(held_out.inputs), [*map(bleu.whole_words, written)]
        statistics = {measure: metric.statistics(written) for measure, metric in held_out.metrics.items()}
        references = [bleu.whole_words(pair.references[0]) for pair in held_out.translated]
        run = TranslationRun(
            **model.columns(held_out.split, tokens),
            bleu=held_out.metrics["bleu"].score(statistics["bleu"]),
            chrf=held_out.metrics["chrf"].score(statistics["chrf"]),
            parameters=model.model.parameters,
            translated=len(written),
            length_ratio=sum(map(len, whole)) / sum(map(len, references)),
            distinct=len(set(whole)) / len({pair.source for pair in held_out.translated}),
        )
        return Translated(model, tokens, run, written, statistics)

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

    def audit(self, network: TrainedTranslator) -> Iterable[tuple[str, float]]:
        pairs, tokenizer = self.sample.inputs, self.text.tokenizer
        pieces = [*(tokenizer.pieces[i] for i in self.vocabulary.ids), END_MARK]
        source = [pieces[rank] for rank in pairs.source.symbols]
        return audits.audit(network, pairs, word_starts(source, not isinstance(tokenizer, WordTokenizer)))

    def event_definition(self) -> dict[str, Any]:
        return {"task": "translated tokens", "rule": {}, "settings": ()}

    def stored(self, run_context: RunContext, model: RunModel) -> StoredModel:
        source, target = self.sample.inputs.take(self.sample.inputs.widths.argmin(0, keepdims=True))
        probe = nest(PROBE_INPUT, Pairs(source, target.only(slice(PROBE_ROWS))).to_arrays())
        return run_context.stored("translator", model.model, self.labels(model), probe)

    def notes(self) -> Iterable[str]:
        given, suited = self.config.bleu_tokenizer, self._suited
        if suited != "13a" and given not in (None, suited, "char"):
            yield (
                f"The targets are written without spaces, and `bleu_tokenizer={given}` does not split "
                f"their script, so this BLEU means little. Read chrF, or set `bleu_tokenizer={suited}`."
            )
        targets = [pair.references[0] for pair in self.splits["dev"].translated]
        if targets != [*map(bleu.whole_words, targets)]:
            yield "The targets are cut into subwords. BLEU and chrF are of the whole words."

    @cached_property
    def _suited(self) -> str:
        return suited_tokenizer(pair.references[0] for pair in self._dev_texts)

    @cached_property
    def _dev_texts(self) -> list[TextPair]:
        return self._texts("dev")

    def _texts(self, split: str) -> list[TextPair]:
        """Reads a split's pairs again, since their tokens have lost what was unknown or cut."""
        sources = self.config.splits.sources(self.config.source)
        setting = f"{split}_corpus" if f"{split}_corpus" in sources else "corpus"
        source, corpus = sources[setting], self.examples
        assert isinstance(source, PairSource)
        first, end = [*corpus.file_starts, len(corpus.lengths)][list(sources).index(setting) :][:2]
        wanted, texts, number = set(self.numbers_of(split).tolist()), [], -1
        for number, pair in enumerate(source.pairs(Counter()), int(first)):
            if number in wanted:
                texts.append(TextPair(pair.source.number, pair.source.text, pair.references))
        if number + 1 != end:
            raise InputError(f"`{setting}` has changed since it was tokenised. Run again.")
        return texts
