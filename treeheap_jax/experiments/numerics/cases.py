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
from ...sentence.base import TASKS, SentenceNetwork
from ...sentence.catalogue import NETWORKS, Template
from ...sentence.lines import Lines
from ...sentence.lstm import LstmNetwork
from ...sentence.tree import TreeNetwork
from ...translation.networks import PairNetwork, TreeTranslator
from ..prepare import Prepared

_FEW = 8
_LINES, _EVENTS, _ROWS = 5_000, 512, 512  # The reference is slow, so it gets a sample.
_CODEC_ROWS, _CODEC_DIM = 4, 16
_PER_LEVEL = 16  # Roundings in one FOLD or READ, with the growth of those before it.
_SYMBOLS, _DIM = 256, 16
_TOKENS, _PADDED = 69, 80  # Long enough for a gathered frontier, and no power of two.
_SOURCE_TOKENS = 20
_ROUNDINGS = 64  # Of a whole network.
_DIRECTIONS = 3  # Along which a network's gradient is checked.
_DIFFERENCE_ERROR = 1e-9  # The error of a finite difference itself.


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
    lines = [
        line.tolist() for line in np.split(data.basis.vocabulary.ranks[head.tokens], np.cumsum(lengths)[:-1])
    ]

    def cells(table: np.ndarray) -> tuple[np.ndarray, ...]:
        return *table.nonzero(), table[table != 0]

    yield Case(
        "count_pairs",
        lambda: cells(count_pairs(head.chunks(range(10)), data.basis.vocabulary, window)),
        lambda: cells(slow.count_pairs(lines, targets, contexts, window)),
        [],
        roundings=0,
    )
    yield Case("pool_counts", pool_counts, slow.bin_counts, [data.counts[:_ROWS], tree.leaves, size], 0)
    yield Case(
        "bin_counts", posterior.bin_counts, slow.bin_counts, [data.counts[:_ROWS] * 1.0, tree.leaves, size]
    )
    counts = pool_counts(data.counts, tree.leaves, size) * 1.0
    yield Case("log_prior", posterior.log_prior, slow.log_prior, [counts])
    for smoothing in posterior.SMOOTHINGS:
        ours, theirs = (
            partial(_scales, side.log_conditionals, alpha, smoothing) for side in (posterior, slow)
        )
        yield Case(f"log_conditionals, {smoothing}", ours, theirs, [counts])

    events = data.events.take(np.linspace(0, len(data.events.gold) - 1, _EVENTS).astype(int))
    # These functions take no missing contexts, so the first context of the vocabulary stands in for one.
    prior, bins = slow.log_prior(counts), tree.leaves[events.contexts.clip(min=0)]
    *_, coarse, fine = _scales(slow.log_conditionals, alpha, "leaf", counts)
    yield Case(
        "log_posterior",
        jax.vmap(posterior.log_posterior, (None, None, 0)),
        slow.log_posterior,
        [prior, fine, bins],
    )
    before = slow.log_posterior(prior, coarse, bins // 2)
    yield Case(
        "refine", jax.vmap(recursion.refine, (0, None, None, 0)), slow.refine, [before, coarse, fine, bins]
    )
    yield Case(
        "add_context",
        lambda log_q, table: jax.vmap(recursion.add_context, (0, None, 0))(log_q, table, bins[:, -1]),
        lambda _, table: slow.log_posterior(prior, table, bins),
        [slow.log_posterior(prior, fine, bins[:, :-1]), fine],
    )
    log_q = slow.log_posterior(prior, fine, bins)
    for name, fields, roundings in (
        ("score", ("nll", "entropy", "confidence"), _sum_of(targets)),
        ("rank", ("rank",), 0),
    ):
        fast = partial(_fields, fields, lambda *inputs: jax.vmap(measures.score)(*inputs)._asdict())
        yield Case(name, fast, partial(_fields, fields, slow.scores), [log_q, events.gold], roundings)
    yield Case(
        "score_events",
        lambda prior, table: scoring.score_events(prior, table, bins, events.gold)[:3],
        lambda prior, table: [*slow.scores(slow.log_posterior(prior, table, bins), events.gold).values()][:3],
        [prior, fine],
        _sum_of(targets),
    )
    scores = slow.scores(log_q, events.gold)
    summarize = lambda scores: measures.summarize(measures.Scores(**scores))._asdict()  # noqa: E731
    yield Case("summarize", summarize, slow.summary, [scores], _sum_of(_EVENTS))
    labels, groups = np.unique(events.line, return_inverse=True)

    def means(values: np.ndarray, groups: np.ndarray, drawn: np.ndarray) -> jax.Array:
        return jax.vmap(bootstrap.resampled_mean, (None, 0))(
            bootstrap.make_units(values, groups, len(labels)), drawn
        )

    drawn = np.random.default_rng(seed).integers(len(labels), size=(50, len(labels)))
    values = np.column_stack([scores["nll"], scores["entropy"]])
    yield Case("bootstrap", means, slow.bootstrap_means, [values, groups, drawn], _sum_of(_EVENTS))


def _scales(
    log_conditionals: Callable[..., Any], alpha: float, smoothing: str, counts: np.ndarray
) -> list[Any]:
    return [
        log_conditionals(counts, 2**d, alpha, smoothing=smoothing)
        for d in range(counts.shape[1].bit_length())
    ]


def _fields(names: Sequence[str], function: Callable[..., Any], *inputs: Any) -> list[Any]:
    found = function(*inputs)
    return [found[name] for name in names]


def pyramid_cases(data: Prepared, alpha: float) -> Iterator[Case]:
    assert data.heldout is not None
    slow, tree = reference.pyramid, data.basis.tree
    counts, heldout = (
        pool_counts(table[:_ROWS], tree.leaves, 2**tree.depth) for table in (data.counts, data.heldout)
    )
    # On a grid of 2⁻²⁰ the masses add up exactly, so that both sides rank near ties alike.
    fields = (
        np.ceil(np.exp(reference.posterior.log_conditionals(counts, 2**tree.depth, alpha).T) * 2**20) / 2**20
    )
    heldout, splits = heldout / np.maximum(heldout.sum(1, keepdims=True), 1), slow.to_splits(fields)
    for name, arguments in (
        ("to_splits", [heldout]),
        ("from_splits", [splits]),
        ("detail_energy", [heldout]),
        ("cross_entropy_by_depth", [heldout, fields]),
        ("jensen_shannon", [heldout, fields]),
    ):
        yield Case(name, getattr(pyramid, name), getattr(slow, name), arguments, _sum_of(2**tree.depth))
    leaves = np.arange(len(fields)) % 2**tree.depth
    by_row = lambda splits, leaves: np.array([*map(slow.path_loss, splits, leaves.tolist())])  # noqa: E731
    yield Case("path_loss", jax.vmap(pyramid.path_loss), by_row, [splits, leaves])
    yield Case(
        "top_k_field",
        pyramid.top_k_field,
        lambda rows, k: np.array([slow.top_k_field(r, k) for r in rows]),
        [fields, 4],
    )
    for quadratic in (False, True):
        name = f"edge_r2, {'quadratic' if quadratic else 'linear'}"
        yield Case(name, pyramid.edge_r2, slow.edge_r2, [fields, quadratic], _FEW * _sum_of(len(fields)))


def _noisy_weights(rng: np.random.Generator, seed: int, module: nn.Module, *example: Any) -> Any:
    """Returns the initial weights plus noise, since a layer of zeros would hide all others."""
    start = jax.jit(module.init)(jax.random.key(seed), *example)["params"]
    return jax.tree.map(lambda x: np.asarray(x) + rng.normal(0, 0.05, x.shape), start)


def codec_cases(data: Prepared, arm: codecs.Arm, seed: int) -> Iterator[Case]:
    """Yields the cases of an arm's logits, its loss and its gradient."""
    levels = min(data.counts.shape[1].bit_length() - 1, 10)
    fit = data.counts[:_ROWS, : 2**levels].astype(np.float32)
    module = codecs.make_codec(arm.name, _CODEC_DIM, 2**levels)
    frame, rng = codecs.make_frame(fit), np.random.default_rng(seed)
    architecture = arm.reference
    assert architecture is not None
    counts = fit[np.linspace(0, len(fit) - 1, _CODEC_ROWS).astype(int)]
    p = codecs.smooth(counts)
    weights = _noisy_weights(rng, seed, module, p, frame)
    units, structure = jax.tree.flatten(jax.tree.map(lambda x: rng.normal(0, x.size**-0.5, x.shape), weights))
    # One direction for each weight array: a unit vector for it, and zero for all the others.
    directions = [
        jax.tree.unflatten(structure, [unit * (unit is moved) for unit in units]) for moved in units
    ]

    @jax.jit
    def fast(weights: Any, p: jax.Array, frame: Frame, counts: jax.Array) -> tuple[Any, Any]:
        def loss(weights: Any) -> tuple[Any, Any]:
            bound = module.bind({"params": weights})
            logits = bound.read_levels(bound.fold(p, frame), frame)
            return bound.loss(logits, counts), logits

        return jax.value_and_grad(loss, has_aux=True)(weights)

    def slow_logits(weights: Any, p: np.ndarray, frame: Frame, _: Any) -> np.ndarray:
        return architecture.read_levels(weights, p, *map(np.asarray, frame))

    def slow_loss(weights: Any, *inputs: Any) -> float:
        return architecture.loss(slow_logits(weights, *inputs), inputs[-1])

    def slopes(*inputs: Any) -> list[float]:
        return [
            (np.asarray(g) * unit).sum()
            for g, unit in zip(jax.tree.leaves(fast(*inputs)[1]), units, strict=True)
        ]

    def differences(weights: Any, *inputs: Any) -> list[float]:
        return [directional_derivative(lambda w: slow_loss(w, *inputs), weights, way) for way in directions]

    # Each pass of a projecting FOLD runs READ once more, and feeds its errors back.
    roundings = _PER_LEVEL * levels * (1 + getattr(module, "passes", 0))
    arguments = [weights, p, frame, counts]
    yield Case(
        f"{arm.name}: logits", lambda *given: np.stack(fast(*given)[0][1]), slow_logits, arguments, roundings
    )
    yield Case(
        f"{arm.name}: loss", lambda *inputs: fast(*inputs)[0][0], slow_loss, arguments, _sum_of(counts.size)
    )
    yield Case(f"{arm.name}: gradient", slopes, differences, arguments, roundings, _DIFFERENCE_ERROR)


def sentence_cases(data: Prepared, seed: int) -> Iterator[Case]:
    """Yields each network's cases on the corpus's first tokens, taken as one line."""
    ranks = data.basis.vocabulary.ranks[np.asarray(data.corpus.tokens[:_TOKENS])] % (_SYMBOLS - 1)
    tokens, present = Lines.of(ranks, np.array([len(ranks)]), _SYMBOLS - 1).padded(1, _PADDED)
    for task in TASKS:
        tree = TreeNetwork(_SYMBOLS, task, _DIM, hidden=3 * _DIM, layers=2, reach=5, fold_hidden=2 * _DIM)
        template = Template(tree, np.zeros(0, int), transformer_layers=1)
        for name in ("tree", "transformer", "lstm"):
            yield from _network_cases(
                f"{name}, {task}", NETWORKS[name].build(template), tokens, present, seed
            )
    pair = TreeTranslator(_SYMBOLS, dim=_DIM, hidden=3 * _DIM, layers=2, reach=5, fold_hidden=2 * _DIM)
    source = np.concatenate([ranks[-_SOURCE_TOKENS:], [_SYMBOLS - 1]])
    yield from _network_cases("tree, translation", pair, tokens, present, seed, source)


def _network_cases(
    name: str,
    network: SentenceNetwork,
    tokens: np.ndarray,
    present: np.ndarray,
    seed: int,
    source: np.ndarray | None = None,
) -> Iterator[Case]:
    line, rng = tokens[present], np.random.default_rng(seed)
    weights = _noisy_weights(rng, seed, network, *network.example())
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
            nodes = None if source is None else slow_networks.tree_source(weights, source.tolist(), *design)
            return slow_networks.tree_logits(weights, line.tolist(), network.task, *design, source=nodes)[
                scored
            ]
        if isinstance(network, LstmNetwork):
            return slow_networks.lstm_logits(weights, line.tolist(), network.task)[scored]
        return slow_networks.transformer_logits(weights, line.tolist(), network.task, network.heads)[scored]

    def slow_loss(weights: Any) -> float:
        return -log_softmax(slow_logits(weights))[gold].mean()

    @jax.jit
    def fast(weights: Any) -> tuple[Any, Any]:
        def loss(weights: Any) -> tuple[Any, Any]:
            inputs = map(jnp.asarray, (*padded_source, tokens, present))
            logits = network.bind({"params": weights})(*inputs)[0, scored]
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
        _DIFFERENCE_ERROR,
    )
    if network.task == "next":
        yield Case(f"{name}: decoder", decoded, slow_logits, [weights], _ROUNDINGS)
