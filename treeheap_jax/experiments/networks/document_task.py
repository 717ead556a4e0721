"""The task of `sentence` on documents: to predict each token from a window of those before it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Bool, Int, Integer

from ...data.corpus import UNSEALED, Corpus, rank_tokens
from ...data.events import HIDDEN
from ...errors import InputError
from ...evaluation.event_scores import SplitScores
from ...evaluation.paired import Bounds
from ...evaluation.stretches import Stretches, StretchSums, by_byte, unit_of
from ...models import StoredModel
from ...sentence.base import SentenceNetwork
from ...sentence.lines import Lines, join_scores
from ...sentence.loss import Shared, window_loss
from ...sentence.trained import TrainedNetwork
from ...sentence.window_scores import WindowScorer, checked_stride
from ...sentence.windows import Window, WindowBatches, WindowSample, count_windows, cut
from ...storage.checkpoints import PROBE_INPUT, PROBE_ROWS, nest
from ...text import Tokenized
from ...text.documents import CONTEXT
from ...text.source import how_to_break_lines
from ..results import RunContext
from .line_task import SentenceRun, count_distinct, note_on_leaves, token_leads, token_measures
from .sentence_config import SentenceConfig
from .task import HeldOut, RunModel, Scored, Task

_READ_AT_ONCE = 1 << 16  # Tokens.


@dataclass(frozen=True)
class DocumentRun(SentenceRun):
    bits_per_byte: float  # Text that the tokenizer lacks costs 8.
    context: int
    leaves: int | None  # How many a position reads, in the tree and its controls.
    steps: int | None
    training_seconds: float | None


@dataclass(frozen=True, eq=False)
class ScoredDocuments(Scored):
    stretches: Stretches


@dataclass(frozen=True, eq=False)
class DocumentTask(Task[SentenceConfig]):
    """An example is a document. The `inputs` of a split are each scored token's document and position."""

    SIDES, EXAMPLES, WHOLE_LINES = 1, "documents", False
    SIGNS: ClassVar = {"nll": -1, "new_nll": -1}

    @classmethod
    def prepare(cls, config: SentenceConfig, text: Tokenized) -> "DocumentTask":
        if not len(text.corpus.lines_of(UNSEALED)):
            raise InputError(f"The corpus has no training documents: {how_to_break_lines(config.source)}.")
        counted = text.corpus.in_passages()
        contexts = min(config.context_vocab, count_distinct(counted))
        return cls(config, text, rank_tokens(counted, contexts, contexts)._replace(targets=counted.pieces))

    @property
    def context(self) -> int:
        return self.config.context or CONTEXT

    @property
    def counted_text(self) -> Corpus:
        return self.text.corpus.in_passages()

    @cached_property
    def target_counts(self) -> Int[np.ndarray, " symbols"]:
        return np.append(
            self.vocabulary.frequencies, self.training_tokens - self.vocabulary.frequencies.sum()
        )

    @property
    def training_lengths(self) -> Integer[np.ndarray, "rows sides"]:
        lengths = self.lengths[self.training]
        return lengths.clip(max=self.context - 2).repeat(count_windows(lengths[:, 0], self.context), 0)

    @property
    def sample_lengths(self) -> Integer[np.ndarray, " rows"]:
        return np.array([len(window.symbols) - 2 for window in self.sample_windows])

    @property
    def facts(self) -> dict[str, Any]:
        sampled = sum(int((window.scored != HIDDEN).sum()) for window in self.sample_windows)
        return {"audit_tokens": sampled, "training_tokens": self.training_tokens}

    def windows(self, numbers: Int[np.ndarray, " documents"]) -> Iterator[Window]:
        """Yields the windows that score these documents. They number a document within its files."""
        lines, stride = self.corpus_lines, checked_stride(self.context, self.config.stride)
        for number, in_source in zip(
            numbers.tolist(), self.text.corpus.line_in_source(numbers).tolist(), strict=True
        ):
            start, end = int(lines.starts[number]), int(lines.starts[number] + lines.lengths[number])
            passages = (
                lines.symbols(at, min(at + _READ_AT_ONCE, end)) for at in range(start, end, _READ_AT_ONCE)
            )
            yield from cut(in_source, passages, self.symbols - 1, self.context, stride)

    @cached_property
    def sample_windows(self) -> list[Window]:
        """Returns evenly spaced windows of dev, for the learning curves and `by_context`."""
        sample = WindowSample(self.config.audit_tokens)
        known = (
            window for window in self.windows(self.splits["dev"].numbers) if (window.scored != HIDDEN).any()
        )
        for _ in sample.passing(known):
            pass
        return sample.windows

    def held_out(self, split: str) -> HeldOut:
        numbers = self.numbers_of(split)
        positions = [(window.document, window.known_positions) for window in self.windows(numbers)]
        documents = np.concatenate([np.full(len(places), document) for document, places in positions])
        if not len(documents):
            raise InputError(
                f"The {split} documents hold no token that the tokenizer knows. Check `tokenizer`."
            )
        return HeldOut(split, (documents, np.concatenate([places for _, places in positions])), numbers)

    def batches(self) -> WindowBatches:
        sizes = self.config.batch_size, self.worth_a_shape(self.config.epochs), self.context
        return WindowBatches(self.corpus_lines, self.training, *sizes, self.symbols - 1, self.unknown)

    def loss(self) -> tuple[Any, Shared]:
        return window_loss, self._shared

    def with_weights(self, network: SentenceNetwork, variables: Any) -> TrainedNetwork:
        return TrainedNetwork(network, variables, self.symbols, self.unknown)

    def scorer(self, network: TrainedNetwork) -> WindowScorer:
        return WindowScorer.of(network, self.context, self.config.stride)

    def sample_nll(self, network: SentenceNetwork, variables: Any) -> float:
        stretches = self.scorer(self.with_weights(network, variables)).stretches(self.sample_windows)
        return float(np.average(stretches.nll, weights=stretches.tokens))

    def score(self, model: RunModel, held_out: HeldOut) -> ScoredDocuments:
        sums, parts, in_sample = StretchSums(), [], []
        sampled = {window[:2] for window in self.sample_windows if held_out.split == "dev"}
        for scored in self.scorer(model.model).scored(self.windows(held_out.numbers)):
            scored.add_to(sums)
            parts.append(jax.tree.map(lambda field: field[scored.known], scored.scores))  # noqa: B023
            in_sample += [parts[-1].nll] * (scored.window[:2] in sampled)
        tokens, stretches, is_new = join_scores(parts), sums.stretches(), self._is_new(held_out)
        sizes, numbers, _ = self._of_source(held_out)
        run = DocumentRun(
            **model.columns(held_out.split, tokens),
            **token_measures(tokens),
            task=self.config.task,
            parameters=model.model.parameters,
            unknown=int(self.lengths[held_out.numbers].sum()) - len(is_new),
            new_tokens=int(is_new.sum()),
            new_nll=float(tokens.nll[is_new].mean(dtype=np.float64)) if is_new.any() else math.nan,
            sample_nll=float(np.concatenate(in_sample).mean(dtype=np.float64)) if in_sample else math.nan,
            bits_per_byte=float(stretches.bits(sizes)[numbers].sum() / sizes[numbers, 0].sum()),
            context=self.context,
            leaves=getattr(model.model.module, "leaves_read", None),
            steps=model.steps,
            training_seconds=model.training_seconds,
        )
        return ScoredDocuments(model, tokens, run, stretches)

    def leads(self, ours: Sequence[Scored], theirs: Sequence[Scored], held_out: HeldOut) -> dict[str, Bounds]:
        return token_leads(ours, theirs, unit_of(*held_out.inputs)[0], self._is_new(held_out), self.config)

    def event_definition(self) -> dict[str, Any]:
        return {name: getattr(self.config, name) for name in ("documents", "document_start")}

    def split_scores(
        self, run_context: RunContext, held_out: HeldOut, scored: Sequence[ScoredDocuments]
    ) -> SplitScores:
        hashes = {
            "scored_text_sha256": self._sha256(held_out),
            "tokenizer_sha256": self.text.facts["tokenizer_sha256"],
        }
        events = scored[0].stretches.events(hashes | self.event_definition(), self._of_source(held_out)[2])
        return events._replace(nll=np.array([seed.stretches.nll for seed in scored], np.float32))

    def scores_by_byte(self, held_out: HeldOut, scored: Sequence[ScoredDocuments]) -> SplitScores:
        sizes, numbers, repeated = self._of_source(held_out)
        bits = np.array([seed.stretches.bits(sizes) for seed in scored])
        return by_byte(bits, sizes, numbers, repeated, self._sha256(held_out))

    def stored(self, run_context: RunContext, model: RunModel) -> StoredModel:
        first = self.sample_windows[0].scored[:PROBE_ROWS]
        probe = Lines.of(
            np.where(first == HIDDEN, self.unknown, first), np.array([len(first)]), self.symbols - 1
        )
        labels = self.labels(model) | {"task": self.config.task, "context": self.context}
        return run_context.stored("sentence", model.model, labels, nest(PROBE_INPUT, probe.to_arrays()))

    def notes(self) -> Iterable[str]:
        yield from note_on_leaves(self)
        for split, held_out in self.splits.items():
            if not self._is_new(held_out).any():
                yield f"new_nll is blank on {split}: all its documents also occur in training."

    def _of_source(self, held_out: HeldOut) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the sizes of the documents in a split's files, the split's among them, and which repeat."""
        corpus: Any = self.text.corpus
        numbers = corpus.line_in_source(held_out.numbers)
        every = np.arange(held_out.numbers[0] - numbers[0], held_out.numbers[-1] + 1)
        return corpus.sizes[every], numbers, corpus.is_repeated(every)

    def _is_new(self, held_out: HeldOut) -> Bool[np.ndarray, " scored"]:
        return ~self._of_source(held_out)[2][held_out.inputs[0]]

    def _sha256(self, held_out: HeldOut) -> str:
        return self.text.facts.get(f"{held_out.split}_corpus_sha256", self.text.facts["corpus_sha256"])
