"""What a `sentence` run shows of its models on dev lines: samples from each, and the tree's example."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from ...evaluation.measures import Scores
from ...models import StoredModel
from ...models.networks import SentenceFiller
from ...readers import Reader
from ...sentence.audits import coarse_to_fine
from ...sentence.frontier import level_sizes
from ...sentence.layers import NEAREST
from ...sentence.lines import END_MARK, Lines
from ...sentence.trained import TrainedNetwork
from ...text.gaps import with_gap
from ..example import (
    Example,
    ExampleToken,
    best_gap,
    candidates_by_depth,
    places_around,
    preferred,
    token_names,
)
from ..results import RunContext
from .counted import events_of
from .sentence_data import HeldOut, SentenceData

_SAMPLES = 8
_SAMPLE_LINES = range(8, 31)  # In tokens.
_PROMPT_WORDS = 3
_WRITING: dict[str, Any] = {"count": 1, "max_tokens": 30, "temperature": 0.8, "top_p": 1.0}


@dataclass(frozen=True)
class Sample:
    """What one model makes of one dev line. No model's output has a part in choosing the lines."""

    line: int  # In its file, from 0.
    prompt: str  # For `gap` the line with a gap, and for `next` its start.
    reference: str  # The hidden token, or the whole line.
    model: str
    seed: int | None
    output: str  # Its likeliest token, or the whole line as it goes on with it.
    probability: float | None  # Of its likeliest token.


def samples_of(data: SentenceData, dev: HeldOut, models: Sequence[StoredModel]) -> list[Sample]:
    """For evenly spaced lines, preferring short ones that training lacks. A gap is a line's middle event."""
    line_of_gap = dev.lines.line[dev.lines.scored]
    rows, first, count = np.unique(line_of_gap, return_index=True, return_counts=True)
    fitting = preferred(np.isin(dev.lines.lengths[rows] - 1, _SAMPLE_LINES), dev.is_new[first])
    chosen = fitting[np.unique(np.arange(_SAMPLES) * len(fitting) // _SAMPLES)]
    gaps = (first + count // 2)[chosen]
    lines, numbers = _with_only(dev.lines, gaps), data.text.corpus.line_in_source(dev.line[gaps]).tolist()
    answer = _filled if data.config.task == "gap" else _written
    by_model = [list(answer(data, lines, numbers, stored)) for stored in models]
    return [sample for of_line in zip(*by_model, strict=True) for sample in of_line]


def _filled(data: SentenceData, lines: Lines, numbers: list[int], stored: StoredModel) -> Iterator[Sample]:
    model, name, seed = stored.model, stored.labels["model"], stored.labels["seed"]
    log_posteriors = model.log_posteriors(events_of(data, lines) if isinstance(model, Reader) else lines)
    places = np.flatnonzero(lines.scored) - lines.starts
    for number, ids, place, log_q in zip(numbers, _ids(data, lines), places, log_posteriors, strict=True):
        prompt, hidden = (
            with_gap(data.text.tokenizer, ids, int(place)),
            data.text.tokenizer.pieces[ids[place]],
        )
        likeliest = stored.tokens[log_q.argmax()]
        yield Sample(number, prompt, hidden, name, seed, likeliest, float(np.exp(log_q.max())))


def _written(data: SentenceData, lines: Lines, numbers: list[int], stored: StoredModel) -> Iterator[Sample]:
    tokenizer, name, seed = data.text.tokenizer, stored.labels["model"], stored.labels["seed"]
    texts, prompts = [], []
    for ids in _ids(data, lines):
        texts.append(tokenizer.decode(ids))
        words = texts[-1].split()
        has_words = len(words) > 2 * _PROMPT_WORDS  # Chinese has none, and gives its first tokens.
        prompts.append(
            " ".join(words[:_PROMPT_WORDS]) if has_words else tokenizer.decode(ids[:_PROMPT_WORDS])
        )
    outputs = SentenceFiller(stored, tokenizer).generate(prompts, seed=data.config.seed, **_WRITING)
    for number, prompt, text, output in zip(numbers, prompts, texts, outputs, strict=True):
        yield Sample(number, prompt, text, name, seed, output, None)


def tree_example(
    data: SentenceData, basis: RunContext, dev: HeldOut, tree: TrainedNetwork, scores: Scores
) -> Example:
    """A line's pyramid, and a gap's posterior as ever finer levels are read. `scores` are those on dev."""
    names, gold = [*token_names(basis), END_MARK], dev.lines.gold
    frequencies = data.vocabulary.frequencies[: data.targets]
    log_prior = np.log(frequencies / frequencies.sum())
    line_tokens = dev.lines.lengths[dev.lines.line[dev.lines.scored]] - 1
    row, chosen_from = best_gap(names, gold, line_tokens, log_prior, scores)
    line = _with_only(dev.lines, np.array([row]))
    leaves, gap = [line.symbols[-1], *line.symbols], int(line.scored.argmax()) + 1  # Between two end marks.
    root = len(level_sizes(len(leaves))) - 1  # Its level.

    def token(place: int) -> ExampleToken:
        read = [root - level for level in range(root) if _is_read(place, gap, level, data.config.reach)]
        path = f"{place:0{root}b}"
        return ExampleToken(place, names[leaves[place]], place == gap, path, max(read, default=None))

    log_posteriors = {0: log_prior} | {root - level: q[0] for level, q in coarse_to_fine(tree, line)}
    number = int(data.text.corpus.line_in_source(dev.line[[row]])[0])
    return Example(
        candidates_by_depth(names, log_posteriors, int(gold[row]), number, chosen_from),
        [token(place) for place in places_around(gap, len(leaves))],
    )


def _is_read(place: int, gap: int, level: int, reach: int) -> bool:
    """Whether a gap reads the node above a place. Its first state takes the nearest leaves at any reach."""
    return 0 < abs((place >> level) - (gap >> level)) <= (reach if level else max(reach, NEAREST))


def _with_only(lines: Lines, gaps: Int[np.ndarray, " gaps"]) -> Lines:
    """The lines of some of the positions that are scored, with only those scored."""
    positions, scored = np.flatnonzero(lines.scored)[gaps], np.zeros_like(lines.scored)
    scored[positions] = True
    return lines._replace(scored=scored).take(lines.line[positions])


def _ids(data: SentenceData, lines: Lines) -> list[list[int]]:
    return [data.vocabulary.ids[line[:-1]].tolist() for line in np.split(lines.symbols, lines.starts[1:])]
