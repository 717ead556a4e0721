"""Any amount of text that does not repeat: `python benchmarks/growing_text.py` compares its n-grams' growth.

A line starts as one of the default corpus. After each word it goes on as the corpus does, or jumps to a
random place that ends in the same two words, in the same word, or in any word. The chances of the jumps are
set so that it has about as many distinct n-grams as the corpus has at the same size.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from treeheap_experiments.output import terminal
from treeheap_jax.text import Source, read_texts

JUMPS = (0.14, 0.1, 0.3)  # The chance of a jump that keeps 0, 1 and 2 words.
TOKENS_PER_WORD = 1.14  # Of the default corpus, under the default tokenizer.
END = 0
_LINES_AT_ONCE = 10_000
_LONGEST_LINE = 80


def real_words() -> tuple[np.ndarray, np.ndarray]:
    """The default corpus's distinct words, and its text as their numbers with `END` around each line."""
    numbers = {"": END}
    lines = (line.split() for line in read_texts(Source()))
    text = [numbers.setdefault(word, len(numbers)) for line in lines for word in (*line, "")]
    return np.array(list(numbers), object), np.array([END, *text])


class Jump:
    """To a random place of the text that ends in the same `kept` words."""

    def __init__(self, text: np.ndarray, kept: int) -> None:
        key = (text == END).astype(np.int64)
        for back in range(kept):
            key = key * (text.max() + 1) + np.roll(text, back)
        _, self._group, self._sizes = np.unique(key, return_inverse=True, return_counts=True)
        self._places, self._starts = np.argsort(key, kind="stable"), np.cumsum(self._sizes) - self._sizes

    def __call__(self, draw: np.random.Generator, places: np.ndarray) -> np.ndarray:
        group = self._group[places]
        return self._places[self._starts[group] + draw.integers(self._sizes[group])]


def generated_lines(text: np.ndarray, seed: int = 0) -> Iterator[np.ndarray]:
    draw, starts = np.random.default_rng(seed), np.flatnonzero(text[:-1] == END)
    jumps = [Jump(text, kept) for kept in range(len(JUMPS))]
    while True:
        places, columns = draw.choice(starts, _LINES_AT_ONCE), []
        for _ in range(_LONGEST_LINE):
            places = (places + 1) % len(text)
            columns.append(text[places])
            kinds = np.searchsorted(np.cumsum(JUMPS), draw.random(len(places)))
            for kind, jump in enumerate(jumps):
                places[kinds == kind] = jump(draw, places[kinds == kind])
        yield from (line[np.cumprod(line != END, dtype=bool)] for line in np.stack(columns, 1))


def write_text(path: Path, tokens: int) -> None:
    """Writes about this many tokens of the default tokenizer. A smaller file is the start of a larger."""
    words, text = real_words()
    left = tokens / TOKENS_PER_WORD
    with path.open("w", encoding="utf-8") as stream:
        for line in generated_lines(text):
            stream.write(" ".join(words[line]) + "\n")
            if (left := left - len(line)) <= 0:
                return


def distinct_ngrams(text: np.ndarray) -> dict[str, int]:
    found, gram = {}, text
    for order in range(2, 6):
        distinct, gram = np.unique(gram[:-1] * (text.max() + 1) + text[order - 1 :], return_inverse=True)
        found[f"{order}-grams"] = len(distinct)
    return found


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    _, text = real_words()
    real = np.split(text[1:], np.flatnonzero(text[1:] == END)[:-1] + 1)
    order = np.random.default_rng(0).permutation(len(real))
    ours = (
        np.append(line, END) for line, _ in zip(generated_lines(text), range(2 * len(real)), strict=False)
    )
    texts = {"real": np.concatenate([real[at] for at in order]), "generated": np.concatenate(list(ours))}
    rows = [
        {"words": size, "text": name, **distinct_ngrams(own[:size])}
        for size in (len(text) // 16, len(text) // 4, len(text) - 1)
        for name, own in texts.items()
    ]
    terminal.print_table("distinct n-grams of words", rows)


if __name__ == "__main__":
    main()
