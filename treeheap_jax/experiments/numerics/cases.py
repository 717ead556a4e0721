"""Lists what `numerics` compares: each JAX function, its reference, real inputs, and the roundings allowed.

A few elementwise operations get 8 roundings. A sum of n terms gets √n more.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ... import codec as codecs
from ... import reference
from ...codec.base import Frame
from ...data.corpus import Corpus
from ...data.counts import count_pairs, pool_counts
from ...evaluation import bootstrap, measures
from ...evaluation.numerics import directional_derivative
from ...probability import posterior, pyramid, recursion, scoring
from ...reference import sentence as slow_networks
from ...reference.posterior import log_softmax
from ...sentence import copying, topic
from ...sentence.base import TASKS, SentenceNetwork
from ...sentence.catalogue import NETWORKS, Template
from ...sentence.cells import CELLS, DOCUMENT_CELL
from ...sentence.lines import Lines
from ...sentence.lstm import LstmNetwork
from ...sentence.output_layers import FlatOutput
from ...sentence.scan import ScanNetwork
from ...sentence.tree import TreeNetwork
from ...translation.networks import PairNetwork, TreeTranslator
from ..prepare import Prepared

_FEW = 8
_LINES, _EVENTS, _ROWS = 5_000, 512, 512  # The reference is slow, so it gets a sample.
_CODEC_ROWS, _CODEC_DIM = 4, 16
_PER_LEVEL = 16  # Roundings in one FOLD or READ, with the growth of those before it.
_SYMBOLS = 256
_SIZES: dict[str, Any] = {"dim": 16, "hidden": 48, "layers": 2, "reach": 5, "fold_hidden": 32}
_TOKENS, _PADDED = 69, 80  # Long enough for a gathered frontier, and no power of two.
_SOURCE_TOKENS = 20
_ROUNDINGS = 64  # Of a whole network.
_DIRECTIONS = 3  # Along which a network's gradient is checked.
_DIFFERENCE_ERROR = 1e-9  # The error of a finite difference itself.

Model = Callable[..., tuple[Any, Any]]  # Maps weights and any inputs to a loss and its logits.


class Case(NamedTuple):
    """A case holds the arguments of one call of `compare`."""

    name: str
    fast: Callable[..., Any]
    reference: Callable[..., Any]
    arguments: Sequence[Any]
    roundings: float = _FEW
    floor: float = 0.0
    # An output below 1 is made of logs, probabilities or their differences, and inherits their errors.
    least_scale: float = 1.0


def _sum_of(terms: int) -> float:
    return _FEW + terms**0.5


def posterior_cases(data: Prepared, seed: int, alpha: float) -> Iterator[Case]:
    slow, tree, (targets, contexts) = reference.posterior, data.basis.tree, data.counts.shape
    lengths, size, window = data.corpus.lengths[:_LINES], 2**tree.depth, data.basis.config.window
    head = Corpus(data.corpus.tokens[: lengths.sum()], lengths, data.corpus.pieces)
    ranks, rows = data.basis.vocabulary.ranks[head.tokens], data.counts[:_ROWS]
    lines = [line.tolist() for line in np.split(ranks, np.cumsum(lengths)[:-1])]

    def cells(table: np.ndarray) -> tuple[np.ndarray, ...]:
        return *table.nonzero(), table[table != 0]

    yield Case(
        "count_pairs",
        lambda: cells(count_pairs(head.chunks(range(10)), data.basis.vocabulary, window)),
        lambda: cells(slow.count_pairs(lines, targets, contexts, window)),
        [],
        roundings=0,
    )
    yield Case("pool_counts", pool_counts, slow.bin_counts, [rows, tree.leaves, size], 0)
    yield Case("bin_counts", posterior.bin_counts, slow.bin_counts, [rows * 1.0, tree.leaves, size])
    counts = pool_counts(data.counts, tree.leaves, size) * 1.0
    yield Case("log_prior", posterior.log_prior, slow.log_prior, [counts])

    def scales(counts: np.ndarray, smoothing: str, alpha: float) -> list[np.ndarray]:
        return [
            slow.log_conditionals(counts, 2**d, alpha, smoothing=smoothing) for d in range(tree.depth + 1)
        ]

    for smoothing in posterior.SMOOTHINGS:
        yield Case(f"log_conditionals, {smoothing}", posterior.all_scales, scales, [counts, smoothing, alpha])

    events = data.events.take(np.linspace(0, len(data.events.gold) - 1, _EVENTS).astype(int))
    # These functions take no missing contexts, so the first context of the vocabulary stands in for one.
    prior, bins = slow.log_prior(counts), tree.leaves[events.contexts.clip(min=0)]
    *_, coarse, fine = scales(counts, "leaf", alpha)
    fast = jax.vmap(posterior.log_posterior, (None, None, 0))
    yield Case("log_posterior", fast, slow.log_posterior, [prior, fine, bins])
    fast, before = (
        jax.vmap(recursion.refine, (0, None, None, 0)),
        slow.log_posterior(prior, coarse, bins // 2),
    )
    yield Case("refine", fast, slow.refine, [before, coarse, fine, bins])
    yield Case(
        "add_context",
        jax.vmap(recursion.add_context, (0, None, 0)),
        lambda _, table, last: slow.log_posterior(prior, table, bins),
        [slow.log_posterior(prior, fine, bins[:, :-1]), fine, bins[:, -1]],
    )

    def slow_scores(log_q: np.ndarray) -> list[np.ndarray]:
        return [*slow.scores(log_q, events.gold).values()]

    log_q, score = slow.log_posterior(prior, fine, bins), partial(jax.vmap(measures.score), gold=events.gold)
    yield Case("score", lambda q: score(q)[:3], lambda q: slow_scores(q)[:3], [log_q], _sum_of(targets))
    yield Case("rank", lambda q: score(q).rank, lambda q: slow_scores(q)[3], [log_q], roundings=0)
    yield Case(
        "score_events",
        lambda prior, table: scoring.score_events(prior, table, bins, events.gold)[:3],
        lambda prior, table: slow_scores(slow.log_posterior(prior, table, bins))[:3],
        [prior, fine],
        _sum_of(targets),
    )
    scores = slow.scores(log_q, events.gold)
    summarize = lambda scores: measures.summarize(measures.Scores(**scores))._asdict()  # noqa: E731
    yield Case("summarize", summarize, slow.summary, [scores], _sum_of(_EVENTS))
    labels, groups = np.unique(events.line, return_inverse=True)

    def means(values: np.ndarray, groups: np.ndarray, drawn: np.ndarray) -> jax.Array:
        return jax.vmap(bootstrap.resampled_mean, (None, 0))(bootstrap.make_units(values, groups), drawn)

    drawn = np.random.default_rng(seed).integers(len(labels), size=(50, len(labels)))
    values = np.column_stack([scores["nll"], scores["entropy"]])
    yield Case("bootstrap", means, slow.bootstrap_means, [values, groups, drawn], _sum_of(_EVENTS))


def pyramid_cases(data: Prepared, alpha: float) -> Iterator[Case]:
    assert data.heldout is not None
    slow, tree = reference.pyramid, data.basis.tree
    pairs, size = (data.counts, data.heldout), 2**tree.depth
    counts, heldout = (pool_counts(table[:_ROWS], tree.leaves, size) for table in pairs)
    # On a grid of 2⁻²⁰ the masses add up exactly, so that both sides rank near ties alike.
    fields = np.ceil(np.exp(reference.posterior.log_conditionals(counts, size, alpha).T) * 2**20) / 2**20
    heldout, splits = heldout / np.maximum(heldout.sum(1, keepdims=True), 1), slow.to_splits(fields)
    for name, arguments in (
        ("to_splits", [heldout]),
        ("from_splits", [splits]),
        ("detail_energy", [heldout]),
        ("cross_entropy_by_depth", [heldout, fields]),
        ("jensen_shannon", [heldout, fields]),
    ):
        yield Case(name, getattr(pyramid, name), getattr(slow, name), arguments, _sum_of(size))
    losses = np.vectorize(lambda row, leaf: slow.path_loss(row, int(leaf)), signature="(n),()->()")
    yield Case("path_loss", jax.vmap(pyramid.path_loss), losses, [splits, np.arange(len(fields)) % size])
    top_k = np.vectorize(slow.top_k_field, signature="(n)->(n)", excluded=[1])
    yield Case("top_k_field", pyramid.top_k_field, top_k, [fields, 4])
    for quadratic in (False, True):
        name = f"edge_r2, {'quadratic' if quadratic else 'linear'}"
        yield Case(name, pyramid.edge_r2, slow.edge_r2, [fields, quadratic], _FEW * _sum_of(len(fields)))


def _noisy_weights(rng: np.random.Generator, seed: int, module: nn.Module, *example: Any) -> Any:
    """Returns the initial weights plus noise, since a layer of zeros would hide all others."""
    start = jax.jit(module.init)(jax.random.key(seed), *example)["params"]
    return jax.tree.map(lambda x: np.asarray(x) + rng.normal(0, 0.05, x.shape), start)


def _model_cases(
    name: str, fast: Model, slow: Model, arguments: list[Any], directions: list[Any], roundings: int
) -> list[Case]:
    """Returns the cases of a model's logits, its loss, and its gradient along these directions."""
    both = jax.jit(jax.value_and_grad(fast, has_aux=True))

    def slopes(*given: Any) -> list[float]:
        gradient = jax.tree.map(np.asarray, both(*given)[1])
        return [sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, way))) for way in directions]

    def differences(weights: Any, *inputs: Any) -> list[float]:
        return [directional_derivative(lambda w: slow(w, *inputs)[0], weights, way) for way in directions]

    return [
        Case(f"{name}: logits", lambda *x: both(*x)[0][1], lambda *x: slow(*x)[1], arguments, roundings),
        Case(f"{name}: loss", lambda *x: both(*x)[0][0], lambda *x: slow(*x)[0], arguments, roundings),
        Case(f"{name}: gradient", slopes, differences, arguments, roundings, _DIFFERENCE_ERROR),
    ]


def codec_cases(data: Prepared, arm: codecs.Arm, seed: int) -> Iterator[Case]:
    """Yields the cases of an arm's logits, its loss and its gradient."""
    levels = min(data.counts.shape[1].bit_length() - 1, 10)
    fit = data.counts[:_ROWS, : 2**levels].astype(np.float32)
    module = codecs.make_codec(arm.name, _CODEC_DIM, 2**levels)
    frame, rng = codecs.make_frame(fit), np.random.default_rng(seed)
    counts = fit[np.linspace(0, len(fit) - 1, _CODEC_ROWS).astype(int)]
    p = codecs.smooth(counts)
    weights = _noisy_weights(rng, seed, module, p, frame)
    units, structure = jax.tree.flatten(jax.tree.map(lambda x: rng.normal(0, x.size**-0.5, x.shape), weights))
    # One direction for each weight array: a unit vector for it, and zero for all the others.
    ways = [jax.tree.unflatten(structure, [unit * (unit is moved) for unit in units]) for moved in units]

    def fast(weights: Any, p: jax.Array, frame: Frame, counts: jax.Array) -> tuple[Any, Any]:
        bound = module.bind({"params": weights})
        logits = bound.read_levels(bound.fold(p, frame), frame)
        return bound.loss(logits, counts), jnp.stack(logits)

    def slow(weights: Any, p: np.ndarray, frame: Frame, counts: np.ndarray) -> tuple[Any, Any]:
        assert arm.reference is not None
        logits = arm.reference.read_levels(weights, p, *map(np.asarray, frame))
        return arm.reference.loss(logits, counts), logits

    # Each pass of a projecting FOLD runs READ once more, and feeds its errors back.
    roundings = _PER_LEVEL * levels * (1 + getattr(module, "passes", 0))
    logits, loss, gradient = _model_cases(arm.name, fast, slow, [weights, p, frame, counts], ways, roundings)
    yield from (logits, loss._replace(roundings=_sum_of(counts.size)), gradient)


def sentence_cases(data: Prepared, seed: int) -> Iterator[Case]:
    """Yields each network's cases on the corpus's first tokens, taken as one line."""
    ranks = data.basis.vocabulary.ranks[np.asarray(data.corpus.tokens[:_TOKENS])] % (_SYMBOLS - 1)
    line = Lines.of(ranks, np.array([len(ranks)]), _SYMBOLS - 1).padded(1, _PADDED)
    for task in TASKS:
        template = Template(TreeNetwork(_SYMBOLS, task, **_SIZES), np.zeros(0, int), transformer_layers=1)
        for name in ("tree", "transformer", "lstm"):
            yield from _network_cases(f"{name}, {task}", NETWORKS[name].build(template), seed, line)
    for cell in ("gated", "bilinear"):
        scan = ScanNetwork(_SYMBOLS, "next", _SIZES["dim"], _SIZES["hidden"], cell=CELLS[cell])
        yield from _network_cases(f"scan, {cell}", scan, seed, line)
    layered = TreeNetwork(_SYMBOLS, "next", **_SIZES, cell=CELLS[DOCUMENT_CELL], layered=True).clone(reach=2)
    yield from _network_cases("tree, documents", layered, seed, line)
    yield from _copying_cases(line[0][line[1]], seed)
    symbols = np.append(ranks[-_SOURCE_TOKENS:], _SYMBOLS - 1).astype(np.int32)
    source = np.pad(symbols, (0, _PADDED - len(symbols)))[None], np.arange(_PADDED)[None] < len(symbols)
    yield from _network_cases("tree, translation", TreeTranslator(_SYMBOLS, **_SIZES), seed, line, source)


def _copying_cases(line: np.ndarray, seed: int) -> list[Case]:
    """Returns the cases of the posteriors with topic and copying, and of training's loss and gradient."""
    tokens, rng, dim = (
        np.concatenate([line[:30], line[:20], line[5:25]]),
        np.random.default_rng(seed),
        _SIZES["dim"],
    )
    shapes = {"embedding": (_SYMBOLS, dim), "bias": (_SYMBOLS,), "copy_gates": copying.gates_shape(dim)}
    shapes["topic_gains"] = len(topic.SPANS), dim
    shapes["states"], positions = (len(tokens), dim), np.arange(len(tokens), dtype=np.int32)
    weights, *directions = (
        {name: rng.normal(0, scale, shape) for name, shape in shapes.items()}
        for scale in (0.2, *[0.01] * _DIRECTIONS)
    )

    def fast(weights: Any) -> tuple[Any, Any]:
        window, leaves = jnp.asarray(tokens), weights["embedding"][tokens][None] * dim**0.5
        states = weights["states"] + topic.topic_of(leaves, weights["topic_gains"], topic.SPANS[-1])[0]
        log_p = jax.nn.log_softmax(jax.vmap(FlatOutput(weights["embedding"], weights["bias"]).logits)(states))
        shares = copying.mixture(weights["copy_gates"], states, found := copying.ngrams(window))
        posteriors = jax.vmap(copying.copied_posterior, (0, 0, None, None, 0))(
            log_p, shares, found, window, jnp.asarray(positions)
        )
        return copying.copied_nll(-log_p[positions, tokens], shares, found).mean(), posteriors

    def slow(weights: Any) -> tuple[Any, Any]:
        states = weights["states"] + slow_networks.topics(weights, tokens.tolist(), topic.SPANS[-1])
        posteriors = slow_networks.copied_log_posteriors(weights, tokens.tolist(), states)
        return -posteriors[positions, tokens].mean(), posteriors

    return _model_cases("topic and copying", fast, slow, [weights], directions, _ROUNDINGS)


def _network_cases(
    name: str, network: SentenceNetwork, seed: int, padded: Sequence[Any], source: Sequence[Any] = ()
) -> Iterator[Case]:
    """Yields the cases of a network's logits, gradient and decoder. A line is its tokens and their mask."""
    line, rng = padded[0][padded[1]], np.random.default_rng(seed)
    weights = _noisy_weights(rng, seed, network, *network.example())
    directions = [
        jax.tree.map(lambda x: rng.normal(0, 0.1 * x.size**-0.5, x.shape), weights)
        for _ in range(_DIRECTIONS)
    ]
    symbols = source[0][source[1]].tolist() if source else []
    gold = np.arange(len(line) - 1, dtype=np.int32), line[1:]

    def fast(weights: Any) -> tuple[Any, Any]:
        logits = network.bind({"params": weights})(*map(jnp.asarray, (*source, *padded)))[0, 1 : len(line)]
        return -jax.nn.log_softmax(logits)[gold].mean(), logits

    def slow(weights: Any) -> tuple[Any, Any]:
        given = weights, line.tolist(), network.task
        if isinstance(network, TreeNetwork) and network.layered:
            logits = slow_networks.layered_tree_logits(weights, line.tolist(), network.heads, network.reach)
        elif isinstance(network, TreeNetwork):
            design = network.heads, network.reach
            nodes = slow_networks.tree_source(weights, symbols, *design) if source else None
            logits = slow_networks.tree_logits(*given, *design, source=nodes)
        elif isinstance(network, ScanNetwork):
            logits = slow_networks.scan_logits(weights, line.tolist())
        elif isinstance(network, LstmNetwork):
            logits = slow_networks.lstm_logits(*given)
        else:
            logits = slow_networks.transformer_logits(*given, network.heads)
        return -log_softmax(logits[1:])[gold].mean(), logits[1:]

    @jax.jit
    def decoded(weights: Any) -> Any:
        whole = network.bind({"params": weights})
        nodes = whole.encode(*map(jnp.asarray, source)) if isinstance(whole, PairNetwork) else ()

        def step(memory: Any, symbol: Any) -> tuple[Any, Any]:
            bound = network.bind({"params": weights})
            memory, state = bound.step(memory, symbol[None], nodes)
            return memory, bound.logits(state)[0]

        return jax.lax.scan(step, whole.empty_memory(1, _PADDED), line[:-1])[1]

    logits, _, gradient = _model_cases(name, fast, slow, [weights], directions, _ROUNDINGS)
    yield from (logits, gradient)
    if network.task == "next" and not getattr(network, "layered", False):  # That has no decoder of its own.
        yield logits._replace(name=f"{name}: decoder", fast=decoded)
