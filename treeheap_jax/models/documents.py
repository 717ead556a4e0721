"""Scores and writes whole documents with a network of the next token."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, product, takewhile
from typing import Any

import numpy as np
from jaxtyping import Float

from ..data.events import HIDDEN
from ..errors import InputError
from ..evaluation.stretches import StretchSums, cost_in_bits
from ..sentence.sampling import continue_document
from ..sentence.window_scores import ScoredWindow, WindowScorer
from ..sentence.windows import Window
from ..text.document_tokens import decode_document, encode_document
from ..text.documents import CONTEXT, passages_of
from ..text.tokenizer import AnyTokenizer
from ..text.verbatim import VerbatimTokenizer
from .filler import Tokens
from .line_scores import LineScore, TokenScores
from .networks import SentenceFiller
from .stored import StoredModel


class DocumentFiller(SentenceFiller):
    """Takes each text as a document of any length. By default its windows are those of the model's run."""

    def __init__(
        self,
        stored: StoredModel,
        tokenizer: AnyTokenizer,
        context: int | None = None,
        stride: int | None = None,
    ) -> None:
        super().__init__(stored, tokenizer)
        stride = stride or (None if context else stored.settings.get("stride"))
        self.scorer = WindowScorer.of(stored.model, context or stored.labels.get("context", CONTEXT), stride)
        self._symbols = np.append(self._ranks, np.int32(len(self._ranks)))  # By id, with the end mark.

    def windows(self, documents: Iterable[Iterable[str]], sizes: list[np.ndarray]) -> Iterator[Window]:
        """Yields the windows of documents that come in passages.

        For each document, `sizes` gains its bytes, and those that the model has no token for.
        """

        def symbols(texts: Iterable[str], size: np.ndarray) -> Iterator[np.ndarray]:
            for passage in encode_document(self._tokenizer, texts):
                size += passage.bytes, passage.unknown_bytes
                yield np.where(passage.unknown, HIDDEN, self._symbols[passage.ids])

        for number, texts in enumerate(documents):
            sizes.append(np.zeros(2, np.int64))
            yield from self.scorer.cut(number, symbols(texts, sizes[-1]))

    def score(self, texts: Iterable[str], max_tokens: int | None, per_token: bool) -> Iterator[LineScore]:
        _refuse_a_cut(max_tokens)
        return self.score_documents(map(passages_of, texts), per_token, StretchSums())

    def score_documents(
        self, documents: Iterable[Iterable[str]], per_token: bool, sums: StretchSums
    ) -> Iterator[LineScore]:
        """Yields a record for each document, and adds its scores to `sums`. It keeps no text."""
        sizes, names = list[np.ndarray](), self.tokens if per_token else None
        scored = groupby(
            self.scorer.scored(self.windows(documents, sizes)), lambda part: part.window.document
        )
        waiting = next(scored, None)
        for number in takewhile(lambda number: number < len(sizes), itertools.count()):
            record: Any = TokenScores.joined([]).record(number + 1, names)
            if waiting and waiting[0] == number:  # A document without tokens has no window.
                for window in waiting[1]:
                    window.add_to(sums)
                    for name, value in self._token_scores(window).record(0, names).items():
                        record[name] += value
                waiting = next(scored, None)
            all_bytes, unknown_bytes = sizes[number].tolist()
            bits = cost_in_bits(record["nll"], unknown_bytes)
            yield record | {"bytes": all_bytes, "bits_per_byte": bits / max(all_bytes, 1)}

    def score_tokens(
        self, texts: Sequence[str], max_tokens: int | None = None, event_tokens: int | None = None
    ) -> TokenScores:
        _refuse_a_cut(max_tokens)
        windows = self.scorer.scored(self.windows(map(passages_of, texts), []))
        return TokenScores.joined([*map(self._token_scores, windows)])

    def require_short_enough(self, text: str, max_tokens: int | None = None, gaps: bool = False) -> None:
        if gaps:
            super().require_short_enough(text, max_tokens, gaps)

    def by_resolution(self, text: str) -> dict[str, Float[np.ndarray, "gaps targets"]]:
        return {}

    def generate(
        self,
        texts: Sequence[str],
        count: int,
        seed: int,
        max_tokens: int,
        temperature: float | int,
        top_p: float | int,
    ) -> Iterator[str]:
        """Yields `count` documents that begin with each text, and go on for `max_tokens` tokens."""
        tokenizer, ids = self._tokenizer, np.append(self._stored.token_ids, len(self._ranks))
        banned = self._never_written
        if isinstance(tokenizer, VerbatimTokenizer):  # Then the end mark only opens a document.
            banned = np.append(banned, len(self._ranks))
        for (number, text), draw in product(enumerate(texts), range(count)):
            # A space at the end finishes the last word, unless a space is a token.
            ends_a_word = text.endswith(" ") and getattr(tokenizer, "joins_spaces", True)
            passages = encode_document(
                tokenizer, passages_of(text.rstrip(" ") if ends_a_word else text), is_whole=False
            )
            prompt = [i for passage in passages for i in passage.ids.tolist()]
            banned_first = self._ranks[self._encoder.encode_prompt(text if ends_a_word else "").banned_next]
            generator, ranks = np.random.default_rng([seed, number, draw]), self._symbols[prompt].tolist()
            written = continue_document(
                self.scorer, ranks, generator, banned, banned_first, max_tokens, temperature, top_p
            )
            added = decode_document(tokenizer, [*prompt, *ids[written].tolist()])[
                len(decode_document(tokenizer, prompt)) :
            ]
            yield text + (added.lstrip(" ") if ends_a_word else added)

    def _token_scores(self, scored: ScoredWindow) -> TokenScores:
        known, window = scored.known, scored.window
        ranks, nll = (
            np.where(known, window.scored, self.scorer.network.unknown),
            np.asarray(scored.scores.nll, np.float64),
        )
        total_nll, documents = np.where(known, nll, scored.highest_nll), np.full(len(known), window.document)
        return TokenScores(
            ranks, documents, np.where(known, nll, 0), total_nll, known, ~known, np.zeros_like(known), known
        )

    def _log_posteriors(self, tokens: Tokens) -> Iterator[np.ndarray]:
        for place in np.flatnonzero(tokens.ranks == HIDDEN):
            before = tokens.ranks[:place][tokens.lines[:place] == tokens.lines[place]]
            yield self.scorer.next_log_posterior([len(self._ranks), *before.tolist()])


def _refuse_a_cut(max_tokens: int | None) -> None:
    if max_tokens is not None:
        raise InputError("This model reads whole documents, and cuts none. Leave `max_tokens` out.")
