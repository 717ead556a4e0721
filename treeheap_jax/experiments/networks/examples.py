"""What a `sentence` run shows of its models on dev lines: samples from each, and the tree's example."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from ...models import StoredModel
from ...models.networks import SentenceFiller
from ...readers import Reader
from ...sentence.audits import coarse_to_fine
from ...sentence.frontier import level_sizes
from ...sentence.layers import NEAREST
from ...sentence.lines import END_MARK, Lines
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
from .line_task import HeldOutLines, LineTask
from .task import Scored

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


def samples_of(task: LineTask, dev: HeldOutLines, models: Sequence[StoredModel]) -> list[Sample]:
    """Returns each model's answer on evenly spaced dev lines, preferring short ones that training lacks."""
    line_of_gap = dev.inputs.scored_rows
    rows, first, count = np.unique(line_of_gap, return_index=True, return_counts=True)
    fitting = preferred(np.isin(dev.inputs.lengths[rows] - 1, _SAMPLE_LINES), dev.is_new[first])
    chosen = fitting[np.unique(np.arange(_SAMPLES) * len(fitting) // _SAMPLES)]
    gaps = (first + count // 2)[chosen]  # Each line's middle event.
    lines, numbers = (
        _with_only(dev.inputs, gaps),
        task.text.corpus.line_in_source(dev.example_of_tokens[gaps]).tolist(),
    )
    answer = _filled if task.config.task == "gap" else _written
    by_model = [list(answer(task, lines, numbers, stored)) for stored in models]
    return [sample for of_line in zip(*by_model, strict=True) for sample in of_line]


def _filled(task: LineTask, lines: Lines, numbers: list[int], stored: StoredModel) -> Iterator[Sample]:
    model, name, seed = stored.model, stored.labels["model"], stored.labels["seed"]
    log_posteriors = model.log_posteriors(task.events(lines) if isinstance(model, Reader) else lines)
    places = np.flatnonzero(lines.scored) - lines.starts
    for number, ids, place, log_q in zip(numbers, _ids(task, lines), places, log_posteriors, strict=True):
        prompt, hidden = (
            with_gap(task.text.tokenizer, ids, int(place)),
            task.text.tokenizer.pieces[ids[place]],
        )
        likeliest = stored.tokens[log_q.argmax()]
        yield Sample(number, prompt, hidden, name, seed, likeliest, float(np.exp(log_q.max())))


def _written(task: LineTask, lines: Lines, numbers: list[int], stored: StoredModel) -> Iterator[Sample]:
    tokenizer, name, seed = task.text.tokenizer, stored.labels["model"], stored.labels["seed"]
    texts, prompts = [], []
    for ids in _ids(task, lines):
        texts.append(tokenizer.decode(ids))
        words = texts[-1].split()
        has_words = len(words) > 2 * _PROMPT_WORDS  # Chinese has none, and gives its first tokens.
        prompts.append(
            " ".join(words[:_PROMPT_WORDS]) if has_words else tokenizer.decode(ids[:_PROMPT_WORDS])
        )
    outputs = SentenceFiller(stored, tokenizer).generate(prompts, seed=task.config.seed, **_WRITING)
    for number, prompt, text, output in zip(numbers, prompts, texts, outputs, strict=True):
        yield Sample(number, prompt, text, name, seed, output, None)


def tree_example(task: LineTask, run_context: RunContext, dev: HeldOutLines, tree: Scored) -> Example:
    """Returns one dev line's pyramid, and a gap's posterior as the tree reads ever finer levels."""
    names, gold = [*token_names(run_context), END_MARK], dev.inputs.gold
    frequencies = task.vocabulary.frequencies[: task.targets]
    log_prior = np.log(frequencies / frequencies.sum())
    line_tokens = dev.inputs.lengths[dev.inputs.scored_rows] - 1
    row, chosen_from = best_gap(names, gold, line_tokens, log_prior, tree.tokens)
    line = _with_only(dev.inputs, np.array([row]))
    leaves, gap = [line.symbols[-1], *line.symbols], int(line.scored.argmax()) + 1  # Between two end marks.
    root = len(level_sizes(len(leaves))) - 1  # Its level.

    def token(place: int) -> ExampleToken:
        read = [root - level for level in range(root) if _is_read(place, gap, level, task.config.reach)]
        path = f"{place:0{root}b}"
        return ExampleToken(place, names[leaves[place]], place == gap, path, max(read, default=None))

    log_posteriors = {0: log_prior} | {
        root - level: q[0] for level, q in coarse_to_fine(tree.model.model, line)
    }
    number = int(task.text.corpus.line_in_source(dev.example_of_tokens[[row]])[0])
    return Example(
        candidates_by_depth(names, log_posteriors, int(gold[row]), number, chosen_from),
        [token(place) for place in places_around(gap, len(leaves))],
    )


def _is_read(place: int, gap: int, level: int, reach: int) -> bool:
    """Says whether a gap reads the node above a place. It takes the nearest leaves at any reach."""
    return 0 < abs((place >> level) - (gap >> level)) <= (reach if level else max(reach, NEAREST))


def _with_only(lines: Lines, gaps: Int[np.ndarray, " gaps"]) -> Lines:
    """Returns the lines of these scored positions, with no other position scored."""
    positions = np.flatnonzero(lines.scored)[gaps]
    return lines.with_scored(positions).take(lines.line[positions])


def _ids(task: LineTask, lines: Lines) -> list[list[int]]:
    return [task.vocabulary.ids[line[:-1]].tolist() for line in np.split(lines.symbols, lines.starts[1:])]
