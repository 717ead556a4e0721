"""Computes the sentence networks' logits for one line from their Flax weights.

A line is its symbols with both end marks, and has no padding. With a `source`, the logits are a translator's.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

Weights = Mapping[str, Any]
States = Float[np.ndarray, "positions _"]
Logits = Float[np.ndarray, "positions symbols"]

_TOP_LEVEL = 7  # All higher levels share this level's weights.
_BUCKETS = 1, 2, 3, 4, 8, 16, 32  # The distances from which a new bias applies.


class Node(NamedTuple):
    """Holds a node of a line's tree. `number` counts along its level, and `mass` counts its leaves."""

    level: int
    number: int
    mass: int
    state: np.ndarray

    @property
    def centre(self) -> float:
        return (self.number + 0.5) * 2**self.level - 0.5


class Source(NamedTuple):
    """Holds the encoded source line that a translator's decoder reads."""

    weights: Weights
    nodes: list[Node]


def tree_logits(
    weights: Weights,
    line: Sequence[int],
    task: str,
    heads: int,
    reach: int,
    upper_levels: str = "cell",
    source: Source | None = None,
) -> Logits:
    """Returns the tree network's logits at each position of a line."""
    leaves, nearest = _leaves(weights, line), (-2, -1, 1, 2) if task == "gap" else (-2, -1)
    nodes = _fold(weights.get("fold"), leaves, upper_levels)
    x = _linear(weights["read"]["start"], _nearest(leaves, nearest))
    return _logits(weights, _read(weights["read"], nodes, x, task == "gap", heads, reach, source))


def layered_tree_logits(
    weights: Weights, line: Sequence[int], heads: int, reach: int, upper_levels: str = "cell"
) -> Logits:
    """Returns the logits of the tree for documents. A leaf is the state of the position after it."""
    read, window = weights["layered_read"], reach if upper_levels == "none" else 8 * reach
    x = _linear(read["start"], _nearest(_leaves(weights, line), (-2, -1)))
    for depth, layer in enumerate(_layers(read)):
        pyramid = _fold(
            weights.get("fold"), _norm(read[f"leaf_norm_{depth}"], _nearest(x, [1])), upper_levels
        )
        nodes = [node for node in pyramid if node.level not in (1, 2, 3)]
        projected = [
            _linear(read[f"{part}_{depth}"], np.array([node.state for node in nodes]))
            for part in ("key", "value")
        ]
        reaches = np.array([reach if node.level else window for node in nodes])
        x = _refined(layer, x, _read_frontier(layer, x, nodes, projected, False, heads, reaches), None, depth)
    return _logits(weights, x)


def topics(weights: Weights, line: Sequence[int], longest: int) -> States:
    """Returns what the means of the embeddings before each position add to its state."""
    leaves = _leaves(weights, line)
    found = np.zeros_like(leaves)
    for at in range(len(line)):
        for span, gain in zip((16, 64, 256, 1024), weights["topic_gains"], strict=True):
            before = leaves[max(at - min(span, longest), 0) : at]
            found[at] += 8 * gain * before.sum(0) / (len(before) + 32)
    return found


def copied_log_posteriors(weights: Weights, line: Sequence[int], states: States) -> Logits:
    """Smooths the counts of what followed the same tokens earlier towards the network's posterior."""
    orders, found = (0, 1, 2, 3, 5, 8, 12), []
    for at, state in enumerate(states):
        logits = weights["embedding"] @ state + weights["bias"]
        p = np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
        counts = np.zeros((len(orders), len(p)))
        for row, k in enumerate(orders):
            for earlier in range(k, at):
                counts[row, line[earlier]] += list(line[earlier - k : earlier]) == list(line[at - k : at])
        sizes = np.log1p(totals := counts.sum(1))
        log_alphas = np.concatenate([state, 2 * sizes, 2 * (totals > 0), [4]]) @ weights["copy_gates"]
        for followers, alpha in zip(counts, np.exp(log_alphas + 0.7 * sizes + 3), strict=True):
            p = (followers + alpha * p) / (followers.sum() + alpha)
        found.append(np.log(p))
    return np.array(found)


def tree_source(
    weights: Weights,
    line: Sequence[int],
    heads: int,
    reach: int,
    upper_levels: str = "cell",
    only: int | None = None,
) -> Source:
    """Encodes a line that has one end mark. Returns each node once, or just the nodes of the level `only`."""
    x = _first_states(weights, line)
    nodes = _fold(weights.get("first_fold"), _norm(weights["first_norm"], x), upper_levels)
    x = _read(weights["encoder"], nodes, x, True, heads, reach)
    nodes = _fold(weights.get("second_fold"), _norm(weights["source_norm"], x), upper_levels)
    # A parent has the span of its only child, which keeps the level and the centre with which it was made.
    spans = [(node.number << node.level, node.mass) for node in nodes]
    kept = {spans.index(span) for span, node in zip(spans, nodes, strict=True) if only in (None, node.level)}
    return Source(weights, [nodes[at] for at in sorted(kept)])


def _fold(weights: Weights | None, leaves: States, upper_levels: str) -> list[Node]:
    """Returns the nodes of all levels. Without a cell's weights, a parent is the mean of its leaves."""
    level = nodes = [Node(0, at, 1, leaf) for at, leaf in enumerate(leaves)]
    cell = weights if upper_levels == "cell" else None
    while len(level) > 1 and upper_levels != "none":
        level = [_parent(cell, *level[at : at + 2]) for at in range(0, len(level), 2)]
        nodes = nodes + level
    return nodes


def _parent(cell: Weights | None, left: Node, right: Node | None = None) -> Node:
    level, number = left.level + 1, left.number // 2
    if right is None:
        return Node(level, number, left.mass, left.state)
    mass = left.mass + right.mass
    common = (left.mass * left.state + right.mass * right.state) / mass
    if cell is None:
        return Node(level, number, mass, common)
    detail = np.sqrt(left.mass * right.mass) / mass * (left.state - right.state)
    if "lean" in cell:
        return Node(level, number, mass, common + cell["lean"] * detail)
    mixed = _glu(cell["glu"], np.concatenate([common, detail]), cell["shifts"][min(level, _TOP_LEVEL)])
    return Node(level, number, mass, _norm(cell["norm"], common + _linear(cell["detail"], detail) + mixed))


def _read(
    read: Weights,
    nodes: list[Node],
    x: States,
    both_sides: bool,
    heads: int,
    reach: int,
    source: Source | None = None,
) -> States:
    """Passes the states through the layers, which share their keys and values."""
    projected = [_linear(read[part], np.array([node.state for node in nodes])) for part in ("key", "value")]
    for depth, layer in enumerate(_layers(read)):
        x = _refined(
            layer, x, _read_frontier(layer, x, nodes, projected, both_sides, heads, reach), source, depth
        )
    return x


def _read_frontier(
    layer: Weights,
    x: States,
    nodes: list[Node],
    projected: list[np.ndarray],
    both_sides: bool,
    heads: int,
    reach: Any,
) -> States:
    """Lets each position attend, at each level, to the other nodes within `reach` of its ancestor."""
    level, number, *_ = map(np.array, zip(*nodes, strict=True))
    offset = number - (np.arange(len(x))[:, None] >> level)
    seen = (abs(offset) <= reach) & (offset != 0 if both_sides else offset < 0)
    level, (keys, values) = np.minimum(level, _TOP_LEVEL), projected
    keys, learned = (
        _rotate(keys, heads, [node.centre for node in nodes]),
        layer["biases"][:, level, (offset + np.max(reach)) * seen],
    )
    return _attention(layer, x, keys, values, learned, level + np.digitize(abs(offset) - 1, _BUCKETS), seen)


def scan_logits(weights: Weights, line: Sequence[int]) -> Logits:
    """Returns the scan's logits at each position of a line. Each prefix is folded by itself."""
    leaves = _leaves(weights, line)

    def folded(span: States) -> np.ndarray:
        """Splits a span into halves, or else before the shortest power of two in its length."""
        if len(span) == 1:
            return span[0]
        last = min(len(span) & -len(span), len(span) // 2)
        return _tied_parent(weights["fold"], folded(span[:-last]), folded(span[-last:]))

    x = np.array([0 * leaves[0], leaves[0], *(folded(leaves[1:end]) for end in range(2, len(line)))])
    return _logits(weights, x + _glu(weights["glu"], x) if "glu" in weights else x)


def _tied_parent(cell: Weights, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Applies the gated, the linear or the bilinear cell, whichever these are the weights of."""
    if "shifts" in cell:
        return _parent(cell, Node(-1, 0, 1, left), Node(-1, 1, 1, right)).state
    if "mix" in cell:
        return _linear(cell["mix"], np.concatenate([left, right]))
    a, b = (_linear(cell[side], h) + cell[side]["bias"] for side, h in (("left", left), ("right", right)))
    product = _norm(cell["product_norm"], (left + right) / 2 + _linear(cell["out"], a * b))
    return _norm(cell["norm"], product + _glu(cell["glu"], product))


def transformer_logits(
    weights: Weights, line: Sequence[int], task: str, heads: int, source: Source | None = None
) -> Logits:
    """Returns the Transformer's logits at each position of a line."""

    def tower(weights: Weights, leaves: States) -> States:
        x = _linear(weights["start"], _nearest(leaves, (-1, 0)))
        return _nearest(_self_attention(_layers(weights), x, heads, False, source), [-1])

    left = tower(weights["left"], _leaves(weights, line))
    if task == "next":
        return _logits(weights, left)
    right = tower(weights["right"], _leaves(weights, line[::-1]))[::-1]
    both = np.hstack([_norm(weights["left_norm"], left), _norm(weights["right_norm"], right)])
    joined = left + right + _glu(weights["join"], both)
    return _logits(weights, joined + _glu(weights["glu"], _norm(weights["glu_norm"], joined)))


def transformer_source(weights: Weights, line: Sequence[int], heads: int) -> Source:
    """Encodes a source line with the Transformer. All its nodes are leaves."""
    x = _self_attention(_layers(weights, "encoder"), _first_states(weights, line), heads, both_sides=True)
    return Source(weights, _fold(None, _norm(weights["source_norm"], x), "none"))


def _self_attention(
    layers: Sequence[Weights], x: States, heads: int, both_sides: bool, source: Source | None = None
) -> States:
    distance = np.arange(len(x))[:, None] - np.arange(len(x))
    bucket, seen = np.digitize(abs(distance), _BUCKETS), both_sides | (distance >= 0)
    for depth, layer in enumerate(layers):
        normed = _norm(layer["read_norm"], x)
        keys, values = _rotate(_linear(layer["key"], normed), heads), _linear(layer["value"], normed)
        read = _attention(layer, x, keys, values, layer["biases"][:, bucket], bucket, seen)
        x = _refined(layer, x, read, source, depth)
    return x


def lstm_logits(weights: Weights, line: Sequence[int], task: str) -> Logits:
    """Returns the LSTM's logits at each position of a line."""
    x = _lstm(_layers(weights, "left"), _leaves(weights, line))
    if task == "gap":
        x = np.hstack([x, _lstm(_layers(weights, "right"), _leaves(weights, line[::-1]))[::-1]])
    return _logits(weights, _linear(weights["project"], x) + _glu(weights["glu"], x))


def _lstm(layers: Sequence[Weights], inputs: States) -> States:
    """Returns the top layer's output just before each input."""
    for layer in layers:
        h = c = np.zeros(len(layer["recurrent"]))
        outputs = []
        for gates in _linear(layer["gates"], inputs) + layer["gates"]["bias"]:
            write, forget, new, output = np.split(gates + h @ layer["recurrent"], 4)
            c = c / (1 + np.exp(-forget - 1)) + np.tanh(new) / (1 + np.exp(-write))
            h = np.tanh(c) / (1 + np.exp(-output))
            outputs.append(h)
        inputs = np.array(outputs)
    return _nearest(inputs, [-1])


def _attention(
    layer: Weights,
    x: States,
    keys: Float[np.ndarray, "nodes heads width"],
    values: Float[np.ndarray, "nodes features"],
    learned: Float[np.ndarray, "heads #positions nodes"],
    remoteness: np.ndarray,
    seen: np.ndarray | bool = True,
) -> States:
    """Attends over the `seen` nodes and one more, of score 0 and value 0, which is the 1 in the total."""
    heads, norm = keys.shape[1], layer["read_norm" if "read_norm" in layer else "norm"]
    queries = _rotate(_linear(layer["query"], _norm(norm, x)), heads)
    bias = 8 * learned - remoteness * np.linspace(1, 0, heads)[:, None, None]
    scores = np.einsum("phw,nhw->hpn", queries, keys) / np.sqrt(keys.shape[2]) + bias
    weights = np.exp(np.where(seen, scores, -np.inf))
    read = np.einsum("hpn,nhw->phw", weights / (1 + weights.sum(2)[..., None]), values.reshape(keys.shape))
    return _linear(layer["out"], read.reshape(len(x), -1))


def _refined(layer: Weights, x: States, read: States, source: Source | None, depth: int) -> States:
    """Finishes a layer: it adds what was read of the line, then of any source, and then the GLU."""
    x = x + read
    if source:
        biases, (level, *_, h) = layer["source"]["biases"], map(np.array, zip(*source.nodes, strict=True))
        keys, values = (_linear(source.weights[f"source_{name}_{depth}"], h) for name in ("key", "value"))
        keys = _rotate(keys, len(biases), [node.centre for node in source.nodes])
        level = np.minimum(level, biases.shape[1] - 1)
        x = x + _attention(layer["source"], x, keys, values, biases[:, None, level], level)
    return x + _glu(layer["glu"], _norm(layer["glu_norm"], x))


def _rotate(x: np.ndarray, heads: int, places: Sequence[float] = ()) -> Float[np.ndarray, "rows heads width"]:
    """Applies rotary position encoding, by default at 0, 1, …. A head's halves are real and imaginary."""
    real, imaginary = np.split(x.reshape(len(x), heads, -1), 2, axis=2)
    wavelengths = 1000 ** np.linspace(0, 1, real.shape[2], endpoint=False)
    angles = np.reshape(places or range(len(x)), (-1, 1, 1)) / wavelengths
    turned = (real + 1j * imaginary) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], 2)


def _leaves(weights: Weights, line: Sequence[int]) -> States:
    return weights["embedding"][list(line)] * np.sqrt(weights["embedding"].shape[1])


def _first_states(weights: Weights, line: Sequence[int]) -> States:
    leaves = _leaves(weights, line)
    return leaves + _linear(weights["source_start"], _nearest(leaves, (-1, 1)))


def _nearest(x: States, offsets: Sequence[int]) -> np.ndarray:
    """Joins, for each position, the states at these offsets of up to 2. Outside the line they are zero."""
    padded = np.pad(x, ((2, 2), (0, 0)))
    return np.hstack([padded[2 + offset :][: len(x)] for offset in offsets])


def _layers(weights: Weights, stem: str = "layer") -> list[Weights]:
    return [weights[f"{stem}_{n}"] for n in range(sum(name.startswith(f"{stem}_") for name in weights))]


def _logits(weights: Weights, x: States) -> Logits:
    return _norm(weights["last_norm"], x) @ weights["embedding"].T + weights["bias"]


def _linear(weights: Weights, x: np.ndarray) -> np.ndarray:
    return x @ weights["kernel"]


def _norm(weights: Weights, x: np.ndarray) -> np.ndarray:
    return weights["scale"] * x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-6)


def _glu(weights: Weights, x: np.ndarray, shift: Any = 0) -> np.ndarray:
    gate = _linear(weights["gate"], x) + shift
    return _linear(weights["out"], gate / (1 + np.exp(-gate)) * _linear(weights["value"], x))
