"""Writes lines and documents with a model of the next token."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from .counted import SentenceModel
from .window_scores import WindowScorer

_SHORTEST = 64


def draw(
    logits: Float[np.ndarray, " symbols"], uniform: float, temperature: float | int, top_p: float | int
) -> int:
    """Draws a symbol from the fewest likeliest whose probabilities reach `top_p`."""
    if temperature == 0:
        return int(logits.argmax())
    p = special.softmax((logits.astype(np.float64) - logits.max()) / temperature)
    if top_p < 1:
        descending = np.sort(p)[::-1]
        p[p < descending[np.searchsorted(np.cumsum(descending)[:-1], top_p)]] = 0
    ends = np.cumsum(p)
    return int(np.searchsorted(ends, uniform * ends[-1], "right"))


def continue_lines(
    model: SentenceModel,
    prompts: Sequence[Sequence[int]],
    generators: Sequence[np.random.Generator],
    banned: Int[np.ndarray, " banned"],
    banned_first: Sequence[np.ndarray],
    max_tokens: int,
    temperature: float | int,
    top_p: float | int,
) -> list[list[int]]:
    """Returns the ranks that follow each prompt, up to the end mark.

    Each line has its own random generator, and its own ranks that may not come first.
    """
    end_mark, lines = model.targets - 1, [[model.targets - 1, *prompt] for prompt in prompts]
    longest = max(map(len, lines)) + max_tokens
    take = model.decoder(len(lines), max(1 << (longest - 1).bit_length(), _SHORTEST))
    writing = set(range(len(lines)))
    for position in range(longest):
        logits = np.array(
            take(np.array([line[position] if position < len(line) else 0 for line in lines], np.int32))
        )
        logits[:, banned] = -np.inf
        for row in [row for row in writing if len(lines[row]) == position + 1]:
            if position == len(prompts[row]):
                logits[row, banned_first[row]] = -np.inf
            symbol = draw(logits[row], generators[row].random(), temperature, top_p)
            if symbol != end_mark:
                lines[row].append(symbol)
            if symbol == end_mark or len(lines[row]) > len(prompts[row]) + max_tokens:
                writing.remove(row)
        if not writing:
            break
    return [line[1 + len(prompt) :] for line, prompt in zip(lines, prompts, strict=True)]


def continue_document(
    scorer: WindowScorer,
    prompt: Sequence[int],
    generator: np.random.Generator,
    banned: Int[np.ndarray, " banned"],
    banned_first: Int[np.ndarray, " banned_first"],
    max_tokens: int,
    temperature: float | int,
    top_p: float | int,
) -> list[int]:
    """Returns `max_tokens` ranks that follow the prompt. For each, the network reads its window again."""
    symbols = [scorer.network.module.symbols - 1, *prompt]
    for written in range(max_tokens):
        logits = np.array(scorer.next_log_posterior(symbols))
        logits[banned if written else np.append(banned, banned_first)] = -np.inf
        symbols.append(draw(logits, generator.random(), temperature, top_p))
    return symbols[1 + len(prompt) :]
