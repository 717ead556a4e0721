"""Sentence models and translators on strings. This module imports Flax, so it is loaded only for them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, product
from typing import TypedDict

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from ..data.events import HIDDEN
from ..errors import InputError
from ..sentence.audits import coarse_to_fine
from ..sentence.counted import NetworkChain, SentenceModel
from ..sentence.lines import END_MARK, Lines, require_short_enough
from ..sentence.output_layers import PathOutput
from ..sentence.sampling import continue_lines
from ..sentence.trained import SYMBOLS_AT_ONCE, TrainedNetwork
from ..sentence.tree import TreeNetwork
from ..text.pairs import canonical
from ..text.source import batches, clean
from ..text.tokenizer import AnyTokenizer, Tokenizer
from ..translation import pairs
from ..translation.trained import TrainedTranslator
from .filler import Filler, Marks, Tokens, blocks
from .line_scores import TokenScores
from .stored import StoredModel
from .vectors import Vectors, unit

_READ_AT_ONCE = 8_192  # Symbols.
_FILLED_AT_ONCE = 1_024  # Places, each of which gets a number for every target.
_WRITTEN_AT_ONCE = 32


class SentenceFiller(Filler):
    """Fills gaps, scores lines and writes new ones with a sentence model."""

    def __init__(self, stored: StoredModel, tokenizer: AnyTokenizer) -> None:
        super().__init__(stored, tokenizer.keeping_unknown())
        self.model: SentenceModel = stored.model
        self.tokens, self.predicts_next = (*stored.tokens, END_MARK), self.model.task == "next"

    def require_short_enough(self, text: str, max_tokens: int | None = None, gaps: bool = False) -> None:
        ids = self._encoder.encode(text) if gaps else self._tokenizer.encode(clean(text))
        require_short_enough([len(ids[:max_tokens])])

    def with_gaps(self, texts: Sequence[str]) -> Tokens:
        tokens = super().with_gaps(texts)
        require_short_enough(np.bincount(tokens.lines))
        return tokens

    def by_resolution(self, text: str) -> dict[str, Float[np.ndarray, "gaps targets"]]:
        """Returns the gaps' log posteriors as a tree reads ever finer levels. Other models have none."""
        tokens, network = self.with_gaps([text]), self.model.network
        lines = self._lines(tokens, tokens.ranks == HIDDEN)
        stages = {
            f"spans of {2**level} and more" if level else "every level": log_q
            for level, log_q in (coarse_to_fine(network, lines) if network else ())
        }
        if isinstance(self.model, NetworkChain):
            stages["times chain"] = self.model.log_posteriors(lines)
        return stages

    def down_the_tree(self, text: str) -> Iterator[dict[str, Float[np.ndarray, " targets"]]]:
        """Yields, for each gap, its log posterior within each node above its likeliest token.

        Only a path output has such nodes.
        """
        output = self.model.network and self.model.network.output
        if not isinstance(output, PathOutput):
            return
        for log_q in self._log_posteriors(self.with_gaps([text])):
            steps = {}
            for members in output.paths.nodes_above(int(log_q.argmax())):
                mass = special.logsumexp(log_q[members])
                label = f"{members.sum():,} of the tokens, with {np.exp(mass):.2f}"
                steps[label] = np.where(members, log_q - mass, -np.inf)
            yield steps

    def generate(
        self,
        texts: Sequence[str],
        count: int,
        seed: int,
        max_tokens: int,
        temperature: float | int,
        top_p: float | int,
    ) -> Iterator[str]:
        """Yields `count` lines that begin with each text. A larger count keeps the earlier draws.

        After a text that ends with a space, the next token starts a word or ends the line.
        """
        tokenizer, ids = self._tokenizer, self._stored.token_ids
        prompts = [self._encoder.encode_prompt(text) for text in texts]
        require_short_enough([len(prompt.ids) for prompt in prompts])
        pending = product(range(len(texts)), range(count))
        while draws := list(islice(pending, _WRITTEN_AT_ONCE)):
            written = continue_lines(
                self.model,
                [self._ranks[prompts[text].ids].tolist() for text, _ in draws],
                [np.random.default_rng([seed, *draw]) for draw in draws],
                self._never_written,
                [self._ranks[prompts[text].banned_next] for text, _ in draws],
                max_tokens,
                temperature,
                top_p,
            )
            for (text, _), ranks in zip(draws, written, strict=True):
                prompt = prompts[text]
                whole = tokenizer.decode([*prompt.ids, *ids[ranks].tolist()])
                added = whole[len(tokenizer.decode(prompt.ids)) :]
                yield prompt.text + (added.lstrip(" ") if prompt.text.endswith(" ") else added)

    @cached_property
    def _never_written(self) -> Int[np.ndarray, " banned"]:
        """Returns the ranks of the tokens that stand for no text."""
        tokenizer = self._tokenizer
        return self._ranks[
            ~tokenizer.ordinary if isinstance(tokenizer, Tokenizer) else [tokenizer.unknown_id]
        ]

    def _lines(self, tokens: Tokens, marked: Marks) -> Lines:
        """Packs the lines that have a token. If `tokens` hold the end marks, those may be marked too."""
        is_token = tokens.ranks < len(self._ranks)
        lengths = np.unique(tokens.lines[is_token], return_counts=True)[1]
        lines = Lines.of(tokens.ranks[is_token], lengths, len(self._ranks))
        scored = np.insert(marked, np.cumsum(lengths), False) if is_token.all() else marked
        return lines._replace(scored=scored)

    def _log_posteriors(self, tokens: Tokens) -> Iterator[np.ndarray]:
        for log_q in self._posteriors_in_blocks(tokens, tokens.ranks == HIDDEN):
            yield from log_q

    def _highest_nlls(self, tokens: Tokens, marked: Marks) -> Float[np.ndarray, " marked"]:
        posteriors = self._posteriors_in_blocks(tokens, marked)
        return -np.concatenate([log_q.min(1, where=log_q != -np.inf, initial=0) for log_q in posteriors])

    def _posteriors_in_blocks(
        self, tokens: Tokens, marked: Marks
    ) -> Iterator[Float[np.ndarray, "places targets"]]:
        """Yields the log posteriors of the marked places, in order."""
        lines = self._lines(tokens, marked)
        for places in blocks(np.flatnonzero(lines.scored), _FILLED_AT_ONCE):
            block = lines._replace(scored=np.isin(np.arange(len(lines.scored)), places))
            yield from map(self.model.log_posteriors, block.in_parts(_READ_AT_ONCE))

    def _nlls(self, tokens: Tokens, marked: Marks) -> Float[np.ndarray, " marked"]:
        require_short_enough(np.bincount(tokens.lines) - self.predicts_next)
        return self.model.nlls(self._lines(tokens, marked)) if marked.any() else np.zeros(0)


class InContext(TypedDict):
    tokens: list[str]
    vectors: Float[np.ndarray, "tokens dim"]


class PyramidNode(TypedDict):
    level: int  # The leaves have 0.
    start: int  # Its leaves are these, up to but without `end`. Leaf 0 is the first end mark.
    end: int
    span: str  # Their text, without the end marks.
    mass: float
    vector: Float[np.ndarray, " dim"]


class SentenceVectors(Vectors):
    """Gives a network's vectors of tokens and sentences. `table` holds the targets' embeddings."""

    def __init__(self, network: TrainedNetwork, stored: StoredModel, tokenizer: AnyTokenizer) -> None:
        self._network, self._embedding = network, network.variables["params"]["embedding"]
        self._tokens, self._rank = stored.tokens, np.argsort(stored.token_ids)
        super().__init__(self._embedding[: stored.targets], stored, tokenizer.keeping_unknown())

    def require_short_enough(self, text: str) -> None:
        require_short_enough([len(self._tokenizer.encode(clean(text)))])

    def is_name(self, text: str) -> bool:
        return False  # A network reads every text as a sentence.

    def in_context(self, texts: Iterable[str]) -> Iterator[InContext]:
        """Yields each token's state plus its embedding, both at length 1: a state has not seen its token."""
        for batch in batches(texts):
            encoded = self._tokenizer.encode_lines([clean(text) for text in batch])
            require_short_enough(encoded.lengths)
            ranks = self._rank[encoded.ids]
            vectors = unit(self._embedding[ranks])
            if len(ranks):
                lines = Lines.of(ranks, encoded.lengths, len(self._rank))
                parts = lines._replace(scored=lines.is_token).in_parts(SYMBOLS_AT_ONCE)
                vectors += unit(np.concatenate([self._network.states(part) for part in parts]))
            for places in np.split(np.arange(len(ranks)), np.cumsum(encoded.lengths)[:-1]):
                yield {"tokens": [self._tokens[rank] for rank in ranks[places]], "vectors": vectors[places]}

    def nodes(self, text: str) -> list[PyramidNode]:
        """Returns the pyramid that FOLD builds over a line, level by level from the leaves."""
        tree = self._network.module
        if not isinstance(tree, TreeNetwork) or tree.layered or tree.upper_levels == "none":
            raise InputError(
                "This network builds no pyramid over a line. Load tree or mean_fold from a run on lines."
            )
        encoded = self._tokenizer.encode_lines([clean(text)])
        require_short_enough(encoded.lengths)
        ids, found = encoded.ids.tolist(), list[PyramidNode]()
        line = Lines.of(self._rank[encoded.ids], encoded.lengths, len(self._rank))
        for level, (vectors, masses) in enumerate(self._network.pyramid(line) if ids else ()):
            for start, vector, mass in zip(
                range(0, len(ids) + 2, 2**level), vectors, masses.tolist(), strict=True
            ):
                end = min(start + 2**level, len(ids) + 2)
                span = self._tokenizer.decode(ids[max(start - 1, 0) : end - 1]).strip()
                found.append(
                    PyramidNode(level=level, start=start, end=end, span=span, mass=mass, vector=vector)
                )
        return found

    def each(self, texts: Iterable[str]) -> Iterator[np.ndarray | None]:
        """Yields the mean over each line's tokens, or None for a line without any."""
        return (line["vectors"].mean(0) if line["tokens"] else None for line in self.in_context(texts))

    def of_all(self, texts: list[str]) -> list[np.ndarray]:
        vectors = [vector for vector in self.each(texts) if vector is not None]
        if len(vectors) < len(texts):
            raise InputError("A text without tokens has no vector. Leave blank ones out.")
        return vectors


class Translator:
    """Translates strings, and scores given translations."""

    def __init__(
        self, model: TrainedTranslator, tokenizer: AnyTokenizer, token_ids: Int[np.ndarray, " ranks"]
    ) -> None:
        self._model, self._tokenizer, self._ids = model, tokenizer.keeping_unknown(), token_ids
        self._ranks = np.argsort(token_ids)

    def require_short_enough(self, text: str, max_tokens: int | None = None) -> None:
        """Raises an InputError if the text is too long to translate."""
        self._encoded([text], max_tokens)

    def translate(
        self, texts: Iterable[str], beam: int, length_penalty: float | int, max_tokens: int | None = None
    ) -> Iterator[str]:
        """Yields one line for each text."""
        for batch in batches(texts):
            yield from self.translate_lines(self._encoded(batch, max_tokens)[0], beam, length_penalty)

    def score_tokens(
        self, sources: Sequence[str], targets: Sequence[str], max_tokens: int | None
    ) -> TokenScores:
        """Scores each token of the targets, and their end marks. A cut target has its end mark as `cut`."""
        source, _, _ = self._encoded(sources, max_tokens)
        target, unknown, cut = self._encoded(targets, max_tokens)
        nll = np.asarray(self._model.scores(pairs.Pairs(source, target)).nll, np.float64)
        return TokenScores(target.symbols, target.line, nll * ~unknown, nll, ~unknown, unknown, cut, ~unknown)

    def translate_lines(self, sources: Lines, beam: int, length_penalty: float | int) -> list[str]:
        """Translates encoded sources. One without a token gives an empty line."""
        found, filled = [""] * len(sources.lengths), np.flatnonzero(sources.lengths > 1)
        written = self._model.translate(sources.take(filled), beam, length_penalty)
        for row, ranks in zip(filled, written, strict=True):
            found[row] = " ".join(self._tokenizer.decode(self._ids[ranks].tolist()).split())
        return found

    def _encoded(self, texts: Sequence[str], max_tokens: int | None) -> tuple[Lines, np.ndarray, np.ndarray]:
        """Returns the lines, which of their symbols are unknown, and which are the ends of cut lines."""
        whole = self._tokenizer.encode_lines([canonical(text) for text in texts])
        kept = whole.cut(max_tokens)
        pairs.require_short_enough(kept.lengths)
        lines, ends = Lines.of(self._ranks[kept.ids], kept.lengths, len(self._ranks)), np.cumsum(kept.lengths)
        cut = np.insert(np.zeros_like(kept.unknown), ends, kept.lengths < whole.lengths)
        return lines, np.insert(kept.unknown, ends, False), cut
