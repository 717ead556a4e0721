"""The generated tasks. Each draws rows of symbols, and gives the label that is due after each symbol."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
from jaxtyping import Integer

from ..errors import InputError
from ..registry import Registry
from ..text.labelled import UNLABELLED

NO_LABEL = -1

_MODULUS = 5
_OPERATORS = _PLUS, _MINUS, _TIMES = range(_MODULUS, _MODULUS + 3)
_OPENING, _CLOSING = "([{<", ")]}>"
_KEYS, _VALUES = 32, 8

Rows = Integer[np.ndarray, "rows length"]
Generator = Callable[[np.random.Generator, int, int], tuple[Rows, Rows]]


class TaskDefinition(NamedTuple):
    generate: Generator
    symbols: tuple[str, ...]
    labels: tuple[str, ...]
    chance: float


TASKS: Registry[TaskDefinition] = Registry("task")


def register_task(
    name: str, generate: Generator, symbols: Sequence[str], labels: Sequence[str], chance: float | None = None
) -> None:
    """Makes a generator a choice of the setting `task`.

    `generate(rng, rows, length)` returns two integer arrays of the shape [rows, length]: indices into
    `symbols`, and indices into `labels` or `NO_LABEL`. A label may depend on its symbol and those before it.
    `chance` is the accuracy of the best blind guess. By default all labels count as equally likely.
    """
    for words in (list(symbols), list(labels)):
        if not words or " ".join(words).split() != words or len({*words, UNLABELLED}) <= len(words):
            raise InputError(
                f"The symbols and labels of the task {name!r} must be distinct words, and not {UNLABELLED}."
            )
    TASKS.add(name, TaskDefinition(generate, tuple(symbols), tuple(labels), chance or 1 / len(labels)))


def running_sum(
    steps: Sequence[int], modulus: int, rng: np.random.Generator, rows: int, length: int
) -> tuple[Rows, Rows]:
    """Walks round a cycle by these steps. The label is the place that has been reached."""
    symbols = rng.integers(len(steps), size=(rows, length))
    return symbols, np.array(steps)[symbols].cumsum(1) % modulus


def running_product(
    group: Sequence[tuple[int, ...]], rng: np.random.Generator, rows: int, length: int
) -> tuple[Rows, Rows]:
    """Applies one permutation after another. The label is the permutation that they make together."""
    products = np.array([[group.index(tuple(then[i] for i in first)) for then in group] for first in group])
    symbols = rng.integers(len(group), size=(rows, length))
    labels = symbols.copy()
    for at in range(1, length):
        labels[:, at] = products[labels[:, at - 1], symbols[:, at]]
    return symbols, labels


def arithmetic(rng: np.random.Generator, rows: int, length: int) -> tuple[Rows, Rows]:
    """Alternates digits and operators. A digit's label is the value so far, with products taken first."""
    symbols, labels = rng.integers(_MODULUS, size=(rows, length)), np.full((rows, length), NO_LABEL)
    symbols[:, 1::2] = rng.choice(_OPERATORS, (rows, length // 2))
    total, term = np.zeros((2, rows), int)
    for at in range(0, length, 2):
        operator, digit = symbols[:, at - 1] if at else _PLUS, symbols[:, at]
        total = np.where(operator == _TIMES, total, total + term)
        term = digit * np.select([operator == _TIMES, operator == _MINUS], [term, -1], 1) % _MODULUS
        labels[:, at] = (total + term) % _MODULUS
    return symbols, labels


def brackets(rng: np.random.Generator, rows: int, length: int) -> tuple[Rows, Rows]:
    """Opens or closes a bracket at even odds. A closing one's label is the bracket that must close next."""
    symbols = rng.integers(len(_OPENING), size=(rows, length))
    labels, stacks = np.full((rows, length), NO_LABEL), np.full((rows, length + 1), NO_LABEL)
    depths, every = np.zeros(rows, int), np.arange(rows)
    for at in range(length):
        closes, innermost = (depths > 0) & (rng.random(rows) < 0.5), stacks[every, depths]
        depths += np.where(closes, -1, 1)
        stacks[~closes, depths[~closes]] = symbols[~closes, at]
        symbols[closes, at] = len(_OPENING) + innermost[closes]
        labels[closes, at] = stacks[closes, depths[closes]]
    return symbols, labels


def recall(rng: np.random.Generator, rows: int, length: int) -> tuple[Rows, Rows]:
    """Lists keys with their values, and then some of these keys alone. Their labels are their values."""
    pairs = max(length // 4, 1)
    values, listed = rng.integers(_VALUES, size=(rows, _KEYS)), rng.integers(_KEYS, size=(rows, pairs))
    asked = np.take_along_axis(listed, rng.integers(pairs, size=(rows, length - 2 * pairs)), 1)
    listing = np.stack([listed, _KEYS + np.take_along_axis(values, listed, 1)], -1).reshape(rows, -1)
    labels = np.full_like(listing, NO_LABEL), np.take_along_axis(values, asked, 1)
    return np.hstack([listing, asked]), np.hstack(labels)


def _register_group(name: str, group: Sequence[tuple[int, ...]]) -> None:
    names = ["".join(map(str, permutation)) for permutation in group]
    register_task(name, partial(running_product, group), names, names)


def _is_even(permutation: tuple[int, ...]) -> bool:
    return sum(a > b for a, b in combinations(permutation, 2)) % 2 == 0


_DIGITS = [str(digit) for digit in range(_MODULUS)]
_VALUE_NAMES = [f"v{value}" for value in range(_VALUES)]

register_task("parity", partial(running_sum, (0, 1), 2), ["0", "1"], ["even", "odd"])
register_task("cycle", partial(running_sum, (-1, 0, 1), _MODULUS), ["back", "stay", "forward"], _DIGITS)
register_task("modular_arithmetic", arithmetic, [*_DIGITS, "+", "-", "*"], _DIGITS)
_register_group("s3", list(permutations(range(3))))
_register_group("a5", list(filter(_is_even, permutations(range(5)))))
register_task("brackets", brackets, list(_OPENING + _CLOSING), list(_CLOSING))
register_task("recall", recall, [*(f"k{key}" for key in range(_KEYS)), *_VALUE_NAMES], _VALUE_NAMES)
