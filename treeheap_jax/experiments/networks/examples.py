"""What a `sentence` run shows of its models on dev lines: samples from each, and the tree's example."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.events import HIDDEN
from ...models import StoredModel
from ...models.documents import DocumentFiller
from ...models.networks import SentenceFiller
from ...readers import Reader
from ...sentence.audits import coarse_to_fine
from ...sentence.frontier import level_sizes
from ...sentence.layers import NEAREST
from ...sentence.lines import END_MARK, Lines
from ...text.document_tokens import decode_document
from ...text.gaps import with_gap
from .. import example
from ..results import RunContext
from .document_task import DocumentTask
from .line_task import LineTask
from .task import Scored, evenly_spaced

_SAMPLES = 8
_SAMPLE_LINES = range(8, 31)  # In tokens.
_PROMPT_WORDS = 3
_DOCUMENTS, _PROMPT_TOKENS = 4, 24
_WRITING: dict[str, Any] = {"count": 1, "max_tokens": 30, "temperature": 0.8, "top_p": 1.0}

_Answer = tuple[str, str, str, float | None]  # A sample's prompt, reference, output and probability.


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


def samples_of(task: LineTask, models: Sequence[StoredModel]) -> list[Sample]:
    """Returns each model's answer on evenly spaced dev lines, preferring short ones that training lacks."""
    dev = task.splits["dev"]
    rows, first, count = np.unique(dev.inputs.scored_rows, return_index=True, return_counts=True)
    fitting = example.preferred(np.isin(dev.inputs.lengths[rows] - 1, _SAMPLE_LINES), task.is_new(dev)[first])
    chosen = fitting[np.unique(np.arange(_SAMPLES) * len(fitting) // _SAMPLES)]
    gaps = (first + count // 2)[chosen]  # Each line's middle event.
    lines, numbers = dev.inputs.only(gaps), task.text.corpus.line_in_source(dev.example_of_tokens[gaps])
    answer = _filled if task.config.task == "gap" else _written
    by_model = [answer(task, lines, stored) for stored in models]
    return [
        Sample(number, prompt, reference, stored.labels["model"], stored.labels["seed"], output, probability)
        for number, *answers in zip(numbers.tolist(), *by_model, strict=True)
        for stored, (prompt, reference, output, probability) in zip(models, answers, strict=True)
    ]


def _filled(task: LineTask, lines: Lines, stored: StoredModel) -> Iterator[_Answer]:
    tokenizer, model = task.text.tokenizer, stored.model
    log_posteriors = model.log_posteriors(task.events(lines) if isinstance(model, Reader) else lines)
    places = (np.flatnonzero(lines.scored) - lines.starts).tolist()
    for ids, place, log_q in zip(_ids(task, lines), places, log_posteriors, strict=True):
        prompt, hidden = with_gap(tokenizer, ids, place), tokenizer.pieces[ids[place]]
        yield prompt, hidden, stored.tokens[log_q.argmax()], float(np.exp(log_q.max()))


def _written(task: LineTask, lines: Lines, stored: StoredModel) -> Iterator[_Answer]:
    tokenizer, texts, prompts = task.text.tokenizer, [], []
    for ids in _ids(task, lines):
        texts.append(tokenizer.decode(ids))
        words, start = texts[-1].split(), slice(_PROMPT_WORDS)
        has_words = len(words) > 2 * _PROMPT_WORDS  # Chinese has none, and gives its first tokens.
        prompts.append(" ".join(words[start]) if has_words else tokenizer.decode(ids[start]))
    outputs = SentenceFiller(stored, tokenizer).generate(prompts, seed=task.config.seed, **_WRITING)
    return ((*answer, None) for answer in zip(prompts, texts, outputs, strict=True))


def continued_documents(task: DocumentTask, models: Sequence[StoredModel]) -> list[Sample]:
    """Returns how each model goes on from the first tokens of evenly spaced dev documents."""
    tokenizer, lines, samples = task.text.tokenizer, task.corpus_lines, []
    ids, numbers = np.append(task.vocabulary.ids, task.symbols - 1), task.splits["dev"].numbers
    for number in numbers[evenly_spaced(len(numbers), _DOCUMENTS)]:
        start, length = int(lines.starts[number]), int(lines.lengths[number])
        ranks = lines.symbols(start, start + min(length, _PROMPT_TOKENS + _WRITING["max_tokens"]))
        first = ids[np.where(ranks == HIDDEN, task.unknown, ranks)].tolist()
        prompt, reference = (
            decode_document(tokenizer, first[:end]) for end in (min(_PROMPT_TOKENS, length // 2), None)
        )
        document = int(task.text.corpus.line_in_source(number[None])[0])
        for stored in models:
            (output,) = DocumentFiller(stored, tokenizer).generate(
                [prompt], seed=task.config.seed, **_WRITING
            )
            samples.append(
                Sample(
                    document, prompt, reference, stored.labels["model"], stored.labels["seed"], output, None
                )
            )
    return samples


def tree_example(task: LineTask, run_context: RunContext, tree: Scored) -> example.Example:
    """Returns one dev line's pyramid, and a gap's posterior as the tree reads ever finer levels."""
    dev = task.splits["dev"]
    names, gold = [*example.token_names(run_context), END_MARK], dev.inputs.gold
    frequencies = task.vocabulary.frequencies[: task.targets]
    log_prior = np.log(frequencies / frequencies.sum())
    line_tokens = dev.inputs.lengths[dev.inputs.scored_rows] - 1
    row, chosen_from = example.best_gap(names, gold, line_tokens, log_prior, tree.tokens)
    line = dev.inputs.only(np.array([row]))
    leaves, gap = [line.symbols[-1], *line.symbols], int(line.scored.argmax()) + 1  # Between two end marks.
    root = len(level_sizes(len(leaves))) - 1  # Its level.

    def token(place: int) -> example.ExampleToken:
        read = [root - level for level in range(root) if _is_read(place, gap, level, task.config.reach)]
        path = f"{place:0{root}b}"
        return example.ExampleToken(place, names[leaves[place]], place == gap, path, max(read, default=None))

    stages = {root - level: log_q[0] for level, log_q in coarse_to_fine(tree.model.model, line)}
    number = int(task.text.corpus.line_in_source(dev.example_of_tokens[[row]])[0])
    return example.Example(
        example.candidates_by_depth(names, {0: log_prior} | stages, int(gold[row]), number, chosen_from),
        [token(place) for place in example.places_around(gap, len(leaves))],
    )


def _is_read(place: int, gap: int, level: int, reach: int) -> bool:
    """Says whether a gap reads the node above a place. It takes the nearest leaves at any reach."""
    return 0 < abs((place >> level) - (gap >> level)) <= (reach if level else max(reach, NEAREST))


def _ids(task: LineTask, lines: Lines) -> list[list[int]]:
    return [task.vocabulary.ids[line[:-1]].tolist() for line in np.split(lines.symbols, lines.starts[1:])]
