"""A trained model that takes and returns strings."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..errors import InputError
from ..probability.posterior import ALPHA, all_scales
from ..readers.remedies import remedy
from ..settings import Setting, Settings, setting
from ..storage.checkpoints import PROBE_INPUT
from ..text.gaps import count_gaps
from ..text.pairs import canonical
from ..text.source import clean
from ..text.tokenizer import AnyTokenizer, count_unknown
from ..trees import Tree
from .filler import Filler, GapFiller
from .stored import StoredModel
from .vectors import Vectors

if TYPE_CHECKING:
    from .documents import DocumentFiller
    from .networks import SentenceFiller, SentenceVectors, Translator

Texts = str | Iterable[str]

_COUNT = Setting(int, "A number of tokens.", low=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampling(Settings):
    count: int = setting(int, 1, "How many lines to write.", low=1, high=1_000_000)
    temperature: float | int = setting(
        float, 1.0, "Lower is safer, and 0 takes the likeliest token.", low=0, high=1_000
    )
    top_p: float | int = setting(
        float, 1.0, "Draw from the fewest likeliest tokens whose probabilities reach this.", low=0, high=1
    )
    seed: int = setting(int, 0, "Seeds the draws.", low=0, high=2**31 - 1)
    max_tokens: int = setting(int, 200, "Stop a line after this many new tokens.", low=1, high=8_192)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Settings):
    """How a translator searches. A setting that is None is as in the translator's run."""

    beam: int | None = setting(
        int, None, "The hypotheses that beam search keeps. 1 is greedy.", low=1, high=256
    )
    length_penalty: float | int | None = setting(
        float, None, "A translation's log probability is divided by its length to this power.", low=0, high=10
    )


@dataclasses.dataclass(frozen=True, eq=False)
class TextModel:
    """A loaded model. Each method takes one string for one result, or many for a list."""

    workdir: Path
    name: str
    stored: StoredModel = dataclasses.field(repr=False)
    tokenizer: AnyTokenizer = dataclasses.field(repr=False)

    def fill(self, texts: Texts, top: int = 10, candidates: Texts | None = None) -> Any:
        """Returns `{"text", "gaps"}` for each text. A gap is a list of its `top` `{"token", "probability"}`.

        A gap stands for one token, and is written `____`, `[MASK]` or `<mask>`. With `candidates`, each gap
        lists all of these instead, with the probabilities that they have among all tokens.
        """
        _COUNT.checked("top", top)
        chosen = None if candidates is None else _strings(candidates, "Candidates")
        if chosen == []:
            raise InputError("`candidates` is empty. Name some, or leave it out.")
        return _one_or_many(lambda batch: self.filler.fill(map(require_gap, batch), top, chosen), texts)

    def score(self, texts: Texts, max_tokens: int | None = None, per_token: bool = False) -> Any:
        """Returns a `LineScore` for each text: each token is hidden in turn, and their NLLs are added.

        Compare texts by `total_nll`, which charges for every token. `nll` is of the scored tokens alone.
        """
        if max_tokens is not None:
            _COUNT.checked("max_tokens", max_tokens)
        return _one_or_many(lambda batch: self.filler.score(batch, max_tokens, per_token), texts)

    def embed(self, texts: Texts, per_token: bool = False) -> Any:
        """Returns a row for each text: a token's vector, or the mean over a sentence's tokens that have one.

        With `per_token`, a sentence model gives `{"tokens", "vectors"}`: each token's vector in its sentence.
        """
        if per_token:
            return _one_or_many(self.sentence_vectors.in_context, texts)
        rows = _one_or_many(self.vectors.of_all, texts)
        return rows if isinstance(texts, str) else np.reshape(rows, (-1, self.vectors.table.shape[1]))

    def nodes(self, texts: Texts) -> Any:
        """Returns each text's pyramid in a tree network, as a list of nodes from the leaves to the root.

        A node is `{"level", "start", "end", "span", "mass", "vector"}`. `span` is the text of its leaves.
        """
        if "task" not in self.stored.labels:
            raise self._lacks("builds no pyramid over a line", "sentence", "`treeheap sentence`")
        return _one_or_many(lambda batch: map(self.sentence_vectors.nodes, batch), texts)

    def generate(
        self,
        texts: Texts = "",
        count: int | None = None,
        temperature: float | int = Sampling.temperature,
        top_p: float | int = Sampling.top_p,
        seed: int = Sampling.seed,
        max_tokens: int = Sampling.max_tokens,
    ) -> Any:
        """Returns a line that begins with each text or, with `count`, a list of so many.

        A space at a text's end finishes its last word.
        """
        each = 1 if count is None else count
        drawn = Sampling(count=each, temperature=temperature, top_p=top_p, seed=seed, max_tokens=max_tokens)

        def generate(batch: list[str]) -> list[Any]:
            lines = list(self.writer.generate(batch, **drawn.record()))
            return lines if count is None else [lines[at : at + count] for at in range(0, len(lines), count)]

        return _one_or_many(generate, texts)

    def translate(
        self, texts: Texts, beam: int | None = None, length_penalty: float | int | None = None
    ) -> Any:
        """Returns each text's translation. The search is by default that of the translator's run."""
        search = Search(beam=beam, length_penalty=length_penalty)
        return _one_or_many(lambda batch: self.translated(batch, search), texts)

    def translated(self, texts: Iterable[str], search: Search) -> Iterator[str]:
        """Yields the translations of a stream of texts."""
        translator, settings = self.translator, self.stored.settings
        chosen = {name: settings[name] if value is None else value for name, value in search.record().items()}
        return translator.translate(texts, **chosen)

    def classify(self, texts: Texts) -> Any:
        """Returns `{"label", "probability"}` for each text or, with `"word"`, for each of its words."""
        if self.stored.kind != "classifier":
            raise self._lacks("gives no labels", "probe", "`treeheap probe`")
        from .labelling import classify

        return _one_or_many(lambda batch: classify(self.stored, self.tokenizer, batch), texts)

    def unknown(self, texts: Texts) -> Any:
        """Counts each text's tokens that stand for words or characters that the model lacks."""
        kind = self.stored.kind
        is_network = kind in ("sentence", "translator", "classifier")
        tokenizer = self.tokenizer.keeping_unknown() if is_network else self.tokenizer

        def count(text: str) -> int:
            if kind == "codec" and self.vectors.is_name(text):
                return 0
            return count_unknown(tokenizer, canonical(text) if kind == "translator" else clean(text))

        return _one_or_many(lambda batch: map(count, batch), texts)

    def neighbours(self, texts: Texts, top: int = 10) -> Any:
        """Returns each text's `top` nearest tokens as (name, cosine)."""
        _COUNT.checked("top", top)
        return _one_or_many(lambda batch: [self.vectors.neighbours(text, top) for text in batch], texts)

    @property
    def words(self) -> list[str]:
        """The names of the tokens that have a vector, most frequent first."""
        return self.vectors.names[: len(self.vectors.table)]

    @cached_property
    def filler(self) -> Filler:
        model = self.stored.model
        if "context" in self.stored.labels:
            return self.on_documents()
        if self.stored.kind == "sentence":
            from .networks import SentenceFiller

            return SentenceFiller(self.stored, self.tokenizer)
        if self.stored.kind == "reader":
            return GapFiller(model, self.stored, self.tokenizer)
        if self.stored.kind != "posterior":
            raise self._lacks("fills no gaps and scores no text", "calibration")
        plain_product = remedy("naive", model.leaf_counts, Tree(model.leaves, model.depth), **self._smoothing)
        contexts = self.stored.probe[PROBE_INPUT].shape[1]  # The most that its run scored.
        reader = dataclasses.replace(plain_product, name=self.name, max_contexts=contexts)
        return GapFiller(reader.keeping_derived(), self.stored, self.tokenizer)

    def on_documents(self, context: int | None = None, stride: int | None = None) -> "DocumentFiller":
        """Returns the model as it reads whole documents, by default in the windows of its run."""
        if self.stored.labels.get("task") != "next" or self.stored.model.is_counted:
            raise self._lacks(
                "reads no documents", "sentence", "`treeheap sentence` with `task=next`, and a network"
            )
        from .documents import DocumentFiller

        return DocumentFiller(self.stored, self.tokenizer, context, stride)

    @property
    def writer(self) -> "SentenceFiller":
        if self.stored.labels.get("task") != "next":
            raise self._lacks("writes no text", "sentence", "`treeheap sentence` with `task=next`")
        return cast("SentenceFiller", self.filler)

    @cached_property
    def translator(self) -> "Translator":
        if self.stored.kind != "translator":
            raise self._lacks("does not translate", "translation", "`treeheap translation`")
        from .networks import Translator

        return Translator(self.stored.model, self.tokenizer, self.stored.token_ids)

    @cached_property
    def vectors(self) -> Vectors:
        model, table = self.stored.model, self.stored.roots
        if "task" in self.stored.labels:
            return self.sentence_vectors
        if self.stored.kind == "posterior":
            table = np.exp(np.concatenate(all_scales(model.leaf_counts, **self._smoothing)[1:])).T
        elif self.stored.kind != "codec":
            raise self._lacks("has no vectors", "codec")
        elif table is None:  # Release 0.1.0 kept the inputs of a few tokens, as its probe.
            table = model.fold(self.stored.probe[PROBE_INPUT])
        return Vectors(np.ascontiguousarray(table), self.stored, self.tokenizer)

    @cached_property
    def sentence_vectors(self) -> "SentenceVectors":
        from .networks import SentenceVectors

        if "task" not in self.stored.labels:
            raise self._lacks(
                "has no vectors of tokens in their sentences", "sentence", "`treeheap sentence`"
            )
        if self.stored.kind != "sentence" or not (network := self.stored.model.network):
            raise InputError(
                f"{self.name!r} counts n-grams, and has no vectors. Choose tree or transformer, or train "
                "one with `treeheap sentence`."
            )
        return SentenceVectors(network, self.stored, self.tokenizer)

    @property
    def _smoothing(self) -> dict[str, Any]:
        settings = self.stored.settings
        return {"smoothing": settings["smoothing"], "alpha": float(settings.get("alpha", ALPHA))}

    def _lacks(self, what: str, command: str, runs: str = "") -> InputError:
        """Returns the error for a use that this kind of model lacks. It names the `command` that serves."""
        beside = self.workdir.with_name(command)
        there = f", such as {beside}" if beside != self.workdir and (beside / "checkpoints").is_dir() else ""
        runs = runs or f"`treeheap posterior` or `treeheap {command}`"
        kind = "sentence model" if self.stored.kind == "sentence" else self.stored.kind
        return InputError(f"The {kind} {self.name!r} {what}. That takes a run of {runs}{there}.")


def require_gap(text: str) -> str:
    """Returns the text, unless it has no gap."""
    if not count_gaps(text):
        raise InputError(
            f'The text {text[:60]!r} has no gap. Write ____ for a hidden token, as in "of the ____ States".'
        )
    return text


def _one_or_many(function: Callable[[list[str]], Iterable[Any]], texts: Any) -> Any:
    found = list(function(_strings(texts, "Texts")))
    return found[0] if isinstance(texts, str) else found


def _strings(given: Any, what: str) -> list[str]:
    """Returns one string or many as a list, without the lone surrogates that no tokenizer takes."""
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    for at, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"{what} must be strings, and the one at index {at} is {text!r:.60}.")
    return [text.encode(errors="replace").decode() for text in texts]
