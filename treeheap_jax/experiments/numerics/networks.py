"""What `numerics` compares of the sentence networks and translators: logits, gradients and decoders."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...evaluation.numerics import directional_derivative
from ...reference import sentence as reference
from ...reference.posterior import log_softmax
from ...sentence.base import TASKS, SentenceNetwork
from ...sentence.catalogue import NETWORKS, Template
from ...sentence.lines import Lines
from ...sentence.lstm import LstmNetwork
from ...sentence.tree import TreeNetwork
from ...translation.networks import PairNetwork, TreeTranslator
from ..prepare import Prepared
from .cases import DIFFERENCE_ERROR, Case

_SYMBOLS, _DIM = 256, 16
_TOKENS, _PADDED = 69, 80  # Long enough for a gathered frontier, and no power of two.
_SOURCE_TOKENS = 20
_ROUNDINGS = 64
_DIRECTIONS = 3


def sentence_cases(data: Prepared, seed: int) -> Iterator[Case]:
    """Yields each network's cases on the corpus's first tokens, with its initial weights plus noise."""
    ranks = data.basis.vocabulary.ranks[np.asarray(data.corpus.tokens[:_TOKENS])] % (_SYMBOLS - 1)
    tokens, present = Lines.of(ranks, np.array([len(ranks)]), _SYMBOLS - 1).padded(1, _PADDED)
    for task in TASKS:
        tree = TreeNetwork(_SYMBOLS, task, _DIM, hidden=3 * _DIM, layers=2, reach=5, fold_hidden=2 * _DIM)
        template = Template(tree, np.zeros(0, int), transformer_layers=1)
        for name in ("tree", "transformer", "lstm"):
            yield from _cases(f"{name}, {task}", NETWORKS[name].build(template), tokens, present, seed)
    pair = TreeTranslator(_SYMBOLS, dim=_DIM, hidden=3 * _DIM, layers=2, reach=5, fold_hidden=2 * _DIM)
    source = np.concatenate([ranks[-_SOURCE_TOKENS:], [_SYMBOLS - 1]])
    yield from _cases("tree, translation", pair, tokens, present, seed, source)


def _cases(
    name: str,
    network: SentenceNetwork,
    tokens: np.ndarray,
    present: np.ndarray,
    seed: int,
    source: np.ndarray | None = None,
) -> Iterator[Case]:
    line, rng = tokens[present], np.random.default_rng(seed)
    start = jax.jit(network.init)(jax.random.key(seed), *network.example())["params"]
    weights = jax.tree.map(lambda x: np.asarray(x) + rng.normal(0, 0.05, x.shape), start)
    directions = [
        jax.tree.map(lambda x: rng.normal(0, 0.1 * x.size**-0.5, x.shape), weights)
        for _ in range(_DIRECTIONS)
    ]
    scored, gold = slice(1, len(line)), (np.arange(len(line) - 1, dtype=np.int32), line[1:])

    padded_source: tuple[np.ndarray, ...] = ()
    if source is not None:
        in_source = np.arange(_PADDED)[None] < len(source)
        padded_source = np.where(in_source, np.resize(source, in_source.shape), 0).astype(np.int32), in_source

    def slow_logits(weights: Any) -> np.ndarray:
        if isinstance(network, TreeNetwork):
            design = network.heads, network.reach
            nodes = None if source is None else reference.tree_source(weights, source.tolist(), *design)
            return reference.tree_logits(weights, line.tolist(), network.task, *design, source=nodes)[scored]
        if isinstance(network, LstmNetwork):
            return reference.lstm_logits(weights, line.tolist(), network.task)[scored]
        return reference.transformer_logits(weights, line.tolist(), network.task, network.heads)[scored]

    def slow_loss(weights: Any) -> float:
        return -log_softmax(slow_logits(weights))[gold].mean()

    @jax.jit
    def fast(weights: Any) -> tuple[Any, Any]:
        def loss(weights: Any) -> tuple[Any, Any]:
            logits = network.bind({"params": weights})(*map(jnp.asarray, (*padded_source, tokens, present)))[
                0, scored
            ]
            return -jax.nn.log_softmax(logits)[gold].mean(), logits

        return jax.grad(loss, has_aux=True)(weights)

    def slopes(weights: Any) -> list[float]:
        gradient = jax.tree.map(np.asarray, fast(weights)[0])
        return [sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, way))) for way in directions]

    @jax.jit
    def decoded(weights: Any) -> Any:
        whole = network.bind({"params": weights})
        nodes = whole.encode(*map(jnp.asarray, padded_source)) if isinstance(whole, PairNetwork) else ()

        def step(memory: Any, symbol: Any) -> tuple[Any, Any]:
            bound = network.bind({"params": weights})
            memory, state = bound.step(memory, symbol[None], nodes)
            return memory, bound.logits(state)[0]

        return jax.lax.scan(step, whole.empty_memory(1, _PADDED), line[:-1])[1]

    yield Case(f"{name}: logits", lambda weights: fast(weights)[1], slow_logits, [weights], _ROUNDINGS)
    yield Case(
        f"{name}: gradient",
        slopes,
        lambda weights: [directional_derivative(slow_loss, weights, way) for way in directions],
        [weights],
        _ROUNDINGS,
        DIFFERENCE_ERROR,
    )
    if network.task == "next":
        yield Case(f"{name}: decoder", decoded, slow_logits, [weights], _ROUNDINGS)
