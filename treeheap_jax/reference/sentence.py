"""The sentence networks' logits for one line, position by position, from their Flax weights.

A line is its symbols with both end marks, and has no padding.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

Weights = Mapping[str, Any]

_LAST_OWN_LEVEL = 7


def fold(weights: Weights | None, leaves: Sequence[np.ndarray]) -> list[list[tuple[np.ndarray, int]]]:
    """Each level's nodes as (state, mass). Without weights, a parent is the mean of its leaves."""
    pyramid = [[(leaf, 1) for leaf in leaves]]
    while len(below := pyramid[-1]) > 1:
        level = [_parent(weights, *pair, len(pyramid)) for pair in zip(below[::2], below[1::2], strict=False)]
        pyramid.append(level + below[2 * len(level) :])
    return pyramid


def tree_logits(
    weights: Weights, line: Sequence[int], task: str, heads: int, reach: int, upper_levels: str = "cell"
) -> Float[np.ndarray, "positions symbols"]:
    read, leaves = weights["read"], _leaves(weights, line)
    pyramid = fold(weights["fold"] if upper_levels == "cell" else None, leaves)
    offsets = [offset for offset in range(-reach, reach + 1 if task == "gap" else 0) if offset]
    states = []
    for position in range(len(line)):
        frontier = [
            (level, offset, node, nodes[node][0])
            for level, nodes in enumerate(pyramid[: 1 if upper_levels == "none" else None])
            for offset in offsets
            if 0 <= (node := position // 2**level + offset) < len(nodes)
        ]
        keys = [
            _rotate(
                _linear(read["key"], h), float(np.mean(range(node * 2**level, (node + 1) * 2**level))), heads
            )
            for level, _, node, h in frontier
        ]
        values = [_linear(read["value"], h) for *_, h in frontier]
        x = _linear(read["start"], _nearest(leaves, position, (-2, -1, 1, 2) if task == "gap" else (-2, -1)))
        for layer in _layers(read):
            biases = [
                _bias(layer["biases"][:, level, offset + reach], level + _bucket(abs(offset) - 1))
                for level, offset in ((min(level, _LAST_OWN_LEVEL), offset) for level, offset, *_ in frontier)
            ]
            query = _rotate(_linear(layer["query"], _norm(layer["read_norm"], x)), position, heads)
            x = _refined(layer, x, _attention(query, keys, values, biases))
        states.append(x)
    return _logits(weights, states)


def transformer_logits(
    weights: Weights, line: Sequence[int], task: str, heads: int
) -> Float[np.ndarray, "positions symbols"]:
    leaves = _leaves(weights, line)
    lefts = _tower(weights["left"], leaves, heads)
    if task == "next":
        return _logits(weights, lefts)
    states = []
    for left, right in zip(lefts, _tower(weights["right"], leaves[::-1], heads)[::-1], strict=True):
        both = np.concatenate([_norm(weights["left_norm"], left), _norm(weights["right_norm"], right)])
        joined = left + right + _glu(weights["join"], both)
        states.append(joined + _glu(weights["glu"], _norm(weights["glu_norm"], joined)))
    return _logits(weights, states)


def _parent(
    weights: Weights | None, left: tuple[np.ndarray, int], right: tuple[np.ndarray, int], level: int
) -> tuple[np.ndarray, int]:
    mass = left[1] + right[1]
    common = (left[1] * left[0] + right[1] * right[0]) / mass
    if weights is None:
        return common, mass
    detail = np.sqrt(left[1] * right[1]) / mass * (left[0] - right[0])
    mixed = _glu(
        weights["glu"], np.concatenate([common, detail]), weights["shifts"][min(level, _LAST_OWN_LEVEL)]
    )
    return _norm(weights["norm"], common + _linear(weights["detail"], detail) + mixed), mass


def _tower(weights: Weights, leaves: Sequence[np.ndarray], heads: int) -> list[np.ndarray]:
    """Each position's state from the leaves before it."""
    states = [
        _linear(weights["start"], _nearest(leaves, position, (-1, 0))) for position in range(len(leaves))
    ]
    for layer in _layers(weights):
        normed = [_norm(layer["read_norm"], x) for x in states]
        queries, keys = (
            [_rotate(_linear(layer[name], x), at, heads) for at, x in enumerate(normed)]
            for name in ("query", "key")
        )
        values = [_linear(layer["value"], x) for x in normed]
        biases = [_bias(layer["biases"][:, own], own) for own in map(_bucket, range(len(states)))]
        states = [
            _refined(layer, x, _attention(queries[at], keys[: at + 1], values[: at + 1], biases[at::-1]))
            for at, x in enumerate(states)
        ]
    return [np.zeros_like(states[0]), *states[:-1]]


def _leaves(weights: Weights, line: Sequence[int]) -> list[np.ndarray]:
    return [row * np.sqrt(len(row)) for row in weights["embedding"][list(line)]]


def _layers(weights: Weights) -> list[Weights]:
    return [
        weights[f"layer_{number}"] for number in range(sum(name.startswith("layer_") for name in weights))
    ]


def _nearest(leaves: Sequence[np.ndarray], position: int, offsets: Sequence[int]) -> np.ndarray:
    places = [position + offset for offset in offsets]
    return np.concatenate([leaves[place] if 0 <= place < len(leaves) else 0 * leaves[0] for place in places])


def _bucket(distance: int) -> int:
    return distance if distance < 4 else min(distance.bit_length() + 1, 7)


def _bias(learned: Float[np.ndarray, " heads"], remoteness: int) -> Float[np.ndarray, " heads"]:
    return 8 * learned - remoteness * np.linspace(1, 0, len(learned))


def _attention(
    query: Float[np.ndarray, "heads features"],
    keys: list[np.ndarray],
    values: list[np.ndarray],
    biases: list[np.ndarray],
) -> np.ndarray:
    """The 1 in the total is the node of score 0 and value 0."""
    total, read = np.ones(len(query)), np.zeros_like(query)
    for key, value, bias in zip(keys, values, biases, strict=True):
        weight = np.exp((query * key).sum(1) / np.sqrt(query.shape[1]) + bias)
        total, read = total + weight, read + weight[:, None] * value.reshape(query.shape)
    return (read / total[:, None]).ravel()


def _refined(layer: Weights, x: np.ndarray, read: np.ndarray) -> np.ndarray:
    x = x + _linear(layer["out"], read)
    return x + _glu(layer["glu"], _norm(layer["glu_norm"], x))


def _rotate(x: np.ndarray, position: float | int, heads: int) -> Float[np.ndarray, "heads features"]:
    """A head's two halves are the real and imaginary parts of the numbers that turn."""
    real, imaginary = np.split(x.reshape(heads, -1), 2, axis=1)
    turned = (real + 1j * imaginary) * np.exp(
        1j * position / 1000 ** np.linspace(0, 1, real.shape[1], endpoint=False)
    )
    return np.hstack([turned.real, turned.imag])


def _logits(weights: Weights, states: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([weights["embedding"] @ _norm(weights["last_norm"], x) + weights["bias"] for x in states])


def _linear(weights: Weights, x: np.ndarray) -> np.ndarray:
    return x @ weights["kernel"]


def _norm(weights: Weights, x: np.ndarray) -> np.ndarray:
    return weights["scale"] * x / np.sqrt(np.mean(x**2) + 1e-6)


def _glu(weights: Weights, x: np.ndarray, shift: Any = 0) -> np.ndarray:
    gate = _linear(weights["gate"], x) + shift
    return _linear(weights["out"], gate / (1 + np.exp(-gate)) * _linear(weights["value"], x))
