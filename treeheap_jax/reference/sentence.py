"""Computes the sentence networks' logits for one line, position by position, from their Flax weights.

A line is its symbols with both end marks, and has no padding. With a `source`, the logits are a translator's.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

Weights = Mapping[str, Any]
Pyramid = list[list[tuple[np.ndarray, int]]]

_TOP_LEVEL = 7  # All higher levels share this level's weights.


class Source(NamedTuple):
    """Holds the encoded source line that a translator's decoder reads."""

    weights: Weights
    nodes: list[tuple[int, float | int, np.ndarray]]  # Each one's level, centre and state.


def fold(weights: Weights | None, leaves: Sequence[np.ndarray]) -> Pyramid:
    """Returns each level's nodes as (state, mass). Without weights, a parent is the mean of its leaves."""
    pyramid = [[(leaf, 1) for leaf in leaves]]
    while len(below := pyramid[-1]) > 1:
        level = [_parent(weights, *pair, len(pyramid)) for pair in zip(below[::2], below[1::2], strict=False)]
        pyramid.append(level + below[2 * len(level) :])
    return pyramid


def tree_logits(
    weights: Weights,
    line: Sequence[int],
    task: str,
    heads: int,
    reach: int,
    upper_levels: str = "cell",
    source: Source | None = None,
) -> Float[np.ndarray, "positions symbols"]:
    """Returns the tree network's logits at each position of a line."""
    leaves, nearest = _leaves(weights, line), (-2, -1, 1, 2) if task == "gap" else (-2, -1)
    pyramid = _pyramid(weights.get("fold"), leaves, upper_levels)
    starts = [_linear(weights["read"]["start"], _nearest(leaves, at, nearest)) for at in range(len(line))]
    return _logits(weights, _read(weights["read"], pyramid, starts, task == "gap", heads, reach, source))


def tree_source(
    weights: Weights,
    line: Sequence[int],
    heads: int,
    reach: int,
    upper_levels: str = "cell",
    only: int | None = None,
) -> Source:
    """Encodes a line that has one end mark. Returns each node once, or just the nodes of the level `only`."""
    states = _first_states(weights, line)
    pyramid = _pyramid(
        weights.get("first_fold"), [_norm(weights["first_norm"], x) for x in states], upper_levels
    )
    states = _read(weights["encoder"], pyramid, states, True, heads, reach)
    pyramid = _pyramid(
        weights.get("second_fold"), [_norm(weights["source_norm"], x) for x in states], upper_levels
    )
    # By span. An only child keeps the level and the centre with which it was made.
    nodes: dict[tuple[int, int], Any] = {}
    for level, states_of_level in enumerate(pyramid):
        for node, (h, mass) in enumerate(states_of_level):
            nodes.setdefault((node * 2**level, mass), (level, _centre(level, node), h))
    if only is not None:
        return Source(weights, [nodes[node * 2**only, mass] for node, (_, mass) in enumerate(pyramid[only])])
    return Source(weights, list(nodes.values()))


def transformer_source(weights: Weights, line: Sequence[int], heads: int) -> Source:
    """Encodes a source line with the Transformer. All its nodes are leaves."""
    layers = _layers(weights, "encoder")
    states = _self_attention(layers, _first_states(weights, line), heads, both_sides=True)
    return Source(weights, [(0, at, _norm(weights["source_norm"], x)) for at, x in enumerate(states)])


def _first_states(weights: Weights, line: Sequence[int]) -> list[np.ndarray]:
    leaves = _leaves(weights, line)
    return [
        leaf + _linear(weights["source_start"], _nearest(leaves, at, (-1, 1)))
        for at, leaf in enumerate(leaves)
    ]


def _pyramid(weights: Weights | None, leaves: Sequence[np.ndarray], upper_levels: str) -> Pyramid:
    return fold(weights if upper_levels == "cell" else None, leaves)[: 1 if upper_levels == "none" else None]


def _centre(level: int, node: int) -> float:
    return float(np.mean(range(node * 2**level, (node + 1) * 2**level)))


def _read(
    read: Weights,
    pyramid: Pyramid,
    starts: Sequence[np.ndarray],
    both_sides: bool,
    heads: int,
    reach: int,
    source: Source | None = None,
) -> list[np.ndarray]:
    offsets = [offset for offset in range(-reach, reach + 1 if both_sides else 0) if offset]
    states = []
    for position, x in enumerate(starts):
        frontier = [
            (level, offset, node, nodes[node][0])
            for level, nodes in enumerate(pyramid)
            for offset in offsets
            if 0 <= (node := position // 2**level + offset) < len(nodes)
        ]
        keys = [
            _rotate(_linear(read["key"], h), _centre(level, node), heads) for level, _, node, h in frontier
        ]
        values = [_linear(read["value"], h) for *_, h in frontier]
        for number, layer in enumerate(_layers(read)):
            biases = [
                _bias(layer["biases"][:, level, offset + reach], level + _bucket(abs(offset) - 1))
                for level, offset in ((min(level, _TOP_LEVEL), offset) for level, offset, *_ in frontier)
            ]
            query = _rotate(_linear(layer["query"], _norm(layer["read_norm"], x)), position, heads)
            x = _refined(layer, x, _attention(query, keys, values, biases), source, number, position)
        states.append(x)
    return states


def transformer_logits(
    weights: Weights, line: Sequence[int], task: str, heads: int, source: Source | None = None
) -> Float[np.ndarray, "positions symbols"]:
    """Returns the Transformer's logits at each position of a line."""
    leaves = _leaves(weights, line)
    lefts = _tower(weights["left"], leaves, heads, source)
    if task == "next":
        return _logits(weights, lefts)
    states = []
    for left, right in zip(lefts, _tower(weights["right"], leaves[::-1], heads)[::-1], strict=True):
        both = np.concatenate([_norm(weights["left_norm"], left), _norm(weights["right_norm"], right)])
        joined = left + right + _glu(weights["join"], both)
        states.append(joined + _glu(weights["glu"], _norm(weights["glu_norm"], joined)))
    return _logits(weights, states)


def lstm_logits(weights: Weights, line: Sequence[int], task: str) -> Float[np.ndarray, "positions symbols"]:
    """Returns the LSTM's logits at each position of a line."""
    leaves = _leaves(weights, line)
    sides = [_lstm(_layers(weights, "left"), leaves)]
    if task == "gap":
        sides.append(_lstm(_layers(weights, "right"), leaves[::-1])[::-1])
    states = [_linear(weights["project"], x) + _glu(weights["glu"], x) for x in np.hstack(sides)]
    return _logits(weights, states)


def _lstm(layers: Sequence[Weights], inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Returns the top layer's output just before each input."""
    for layer in layers:
        h = c = np.zeros(len(layer["recurrent"]))
        outputs = []
        for x in inputs:
            gates = _linear(layer["gates"], x) + layer["gates"]["bias"] + h @ layer["recurrent"]
            write, forget, new, output = np.split(gates, 4)
            c = c / (1 + np.exp(-forget - 1)) + np.tanh(new) / (1 + np.exp(-write))
            h = np.tanh(c) / (1 + np.exp(-output))
            outputs.append(h)
        inputs = outputs
    return [np.zeros_like(inputs[0]), *inputs[:-1]]


def _parent(
    weights: Weights | None, left: tuple[np.ndarray, int], right: tuple[np.ndarray, int], level: int
) -> tuple[np.ndarray, int]:
    mass = left[1] + right[1]
    common = (left[1] * left[0] + right[1] * right[0]) / mass
    if weights is None:
        return common, mass
    detail = np.sqrt(left[1] * right[1]) / mass * (left[0] - right[0])
    mixed = _glu(weights["glu"], np.concatenate([common, detail]), weights["shifts"][min(level, _TOP_LEVEL)])
    return _norm(weights["norm"], common + _linear(weights["detail"], detail) + mixed), mass


def _tower(
    weights: Weights, leaves: Sequence[np.ndarray], heads: int, source: Source | None = None
) -> list[np.ndarray]:
    """Returns each position's state, computed from the leaves before it."""
    states = [
        _linear(weights["start"], _nearest(leaves, position, (-1, 0))) for position in range(len(leaves))
    ]
    states = _self_attention(_layers(weights), states, heads, False, source)
    return [np.zeros_like(states[0]), *states[:-1]]


def _self_attention(
    layers: Sequence[Weights],
    states: list[np.ndarray],
    heads: int,
    both_sides: bool,
    source: Source | None = None,
) -> list[np.ndarray]:
    for number, layer in enumerate(layers):
        normed = [_norm(layer["read_norm"], x) for x in states]
        queries, keys = (
            [_rotate(_linear(layer[name], x), at, heads) for at, x in enumerate(normed)]
            for name in ("query", "key")
        )
        values = [_linear(layer["value"], x) for x in normed]
        biases = [_bias(layer["biases"][:, bucket], bucket) for bucket in map(_bucket, range(len(states)))]
        refined = []
        for at, x in enumerate(states):
            seen = len(states) if both_sides else at + 1
            read = _attention(
                queries[at], keys[:seen], values[:seen], [biases[abs(at - n)] for n in range(seen)]
            )
            refined.append(_refined(layer, x, read, source, number, at))
        states = refined
    return states


def _leaves(weights: Weights, line: Sequence[int]) -> list[np.ndarray]:
    return [row * np.sqrt(len(row)) for row in weights["embedding"][list(line)]]


def _layers(weights: Weights, stem: str = "layer") -> list[Weights]:
    return [
        weights[f"{stem}_{number}"] for number in range(sum(name.startswith(f"{stem}_") for name in weights))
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
    """Attends over the keys and one more node, of score 0 and value 0, which is the 1 in the total."""
    total, read = np.ones(len(query)), np.zeros_like(query)
    for key, value, bias in zip(keys, values, biases, strict=True):
        weight = np.exp((query * key).sum(1) / np.sqrt(query.shape[1]) + bias)
        total, read = total + weight, read + weight[:, None] * value.reshape(query.shape)
    return (read / total[:, None]).ravel()


def _refined(
    layer: Weights, x: np.ndarray, read: np.ndarray, source: Source | None, number: int, position: int
) -> np.ndarray:
    x = x + _linear(layer["out"], read)
    if source:
        x = x + _read_source(layer["source"], x, source, number, position)
    return x + _glu(layer["glu"], _norm(layer["glu_norm"], x))


def _read_source(weights: Weights, x: np.ndarray, source: Source, layer: int, position: int) -> np.ndarray:
    (heads, levels), nodes = weights["biases"].shape, source.nodes
    key, value = (source.weights[f"source_{name}_{layer}"] for name in ("key", "value"))
    read = _attention(
        _rotate(_linear(weights["query"], _norm(weights["norm"], x)), position, heads),
        [_rotate(_linear(key, h), centre, heads) for _, centre, h in nodes],
        [_linear(value, h) for *_, h in nodes],
        [
            _bias(weights["biases"][:, level], level)
            for level in (min(level, levels - 1) for level, *_ in nodes)
        ],
    )
    return _linear(weights["out"], read)


def _rotate(x: np.ndarray, position: float | int, heads: int) -> Float[np.ndarray, "heads features"]:
    """Applies rotary position encoding. A head's two halves are the real and the imaginary parts."""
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
