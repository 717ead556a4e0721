"""The stages that are timed: this project's call, and each peer as a competent user would write it."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse, stats

from treeheap_jax import codec as codecs
from treeheap_jax import trees
from treeheap_jax.data.corpus import TRAINING, Chunk, Corpus, Vocabulary, rank_tokens
from treeheap_jax.data.counts import count_pairs, pool_counts
from treeheap_jax.data.events import collect_events
from treeheap_jax.evaluation import measures
from treeheap_jax.evaluation.bootstrap import sharded_bootstrap
from treeheap_jax.probability import posterior
from treeheap_jax.probability.scoring import score_events

_STEPS = 8


class Stage(NamedTuple):
    name: str
    ours: Callable[[], np.ndarray]
    peers: dict[str, Callable[[], Any]]
    tolerance: float
    repeats: int = 1  # How many times one call does the stage.
    peer_devices: Mapping[str, str] = MappingProxyType({})  # Of the peers that may leave the CPU.


class Data(NamedTuple):
    chunks: list[Chunk]
    vocabulary: Vocabulary
    counts: np.ndarray
    leaf_counts: np.ndarray
    bins: np.ndarray
    gold: np.ndarray


def prepare(corpus: Corpus, targets: int, contexts: int) -> Data:
    vocabulary, chunks = rank_tokens(corpus, targets, contexts), list(corpus.chunks(TRAINING))
    counts, (events, _) = count_pairs(chunks, vocabulary), collect_events(corpus, vocabulary)
    leaves = trees.spectral_tree(counts).leaves
    leaf_counts = pool_counts(counts, leaves, 16).astype(np.float32)
    jax.clear_caches()
    return Data(chunks, vocabulary, counts, leaf_counts, leaves[events.contexts], events.gold)


def counting(data: Data) -> Stage:
    targets, contexts = shape = data.counts.shape
    text = Chunk(*map(np.concatenate, zip(*data.chunks, strict=True)))

    def pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        ranks, lines = text.known_ranks(data.vocabulary), text.lines
        for offset in range(1, 5):
            early, late, same = ranks[:-offset], ranks[offset:], lines[:-offset] == lines[offset:]
            for target, context in ((early, late), (late, early)):
                kept = same & (target < targets) & (context < contexts)
                yield target[kept], context[kept]

    def with_scipy() -> sparse.csr_array:
        rows, columns = map(np.concatenate, zip(*pairs(), strict=True))
        return sparse.csr_array((np.ones(len(rows), np.int64), (rows, columns)), shape)

    def with_numpy() -> np.ndarray:
        cells = np.concatenate([target * contexts + context for target, context in pairs()])
        return np.bincount(cells, minlength=targets * contexts).reshape(shape)

    peers = {"SciPy sparse": with_scipy, "NumPy bincount": with_numpy}
    return Stage(f"{data.counts.sum():,} pairs", lambda: count_pairs(data.chunks, data.vocabulary), peers, 0)


def posteriors(data: Data) -> Stage:
    """Every side computes each distinct posterior once."""
    import torch_peers
    from sklearn.naive_bayes import MultinomialNB

    def ours() -> np.ndarray:
        tables = posterior.log_prior(data.leaf_counts), posterior.log_conditionals(data.leaf_counts)
        return np.array(measures.summarize(score_events(*tables, data.bins, data.gold)))

    candidates, totals = np.arange(len(data.leaf_counts)), np.maximum(data.leaf_counts.sum(1), 1)
    bayes = MultinomialNB(alpha=0.05, class_prior=totals / totals.sum()).fit(data.leaf_counts, candidates)

    def with_scikit_learn() -> np.ndarray:
        codes = np.sort(data.bins, axis=1) @ 16 ** np.arange(data.bins.shape[1])
        _, example, distinct = np.unique(codes, return_index=True, return_inverse=True)
        log_q = bayes.predict_log_proba(np.eye(16, dtype=np.float32)[data.bins[example]].sum(1))
        q, own = np.exp(log_q), log_q[distinct, data.gold]
        ranks = [
            1 + np.count_nonzero(log_q[row, :gold] >= bar) + np.count_nonzero(log_q[row, gold:] > bar)
            for row, gold, bar in zip(distinct, data.gold, own, strict=True)
        ]
        return _summary(-own, -(q * log_q).sum(1)[distinct], q.max(1)[distinct], np.array(ranks))

    def with_torch() -> np.ndarray:
        return _summary(*torch_peers.scores(data.leaf_counts, data.bins, data.gold))

    peers = {"scikit-learn": with_scikit_learn, "eager PyTorch": with_torch}
    devices = {"eager PyTorch": torch_peers.DEVICE_NAME}
    return Stage(f"{len(data.gold):,} posteriors", ours, peers, 1e-3, peer_devices=devices)


def _summary(nll: np.ndarray, entropy: np.ndarray, confidence: np.ndarray, rank: np.ndarray) -> np.ndarray:
    gaps = np.bincount(np.ceil(15 * confidence).astype(int), confidence - (rank == 1))
    means = [values.mean() for values in (nll, entropy, rank == 1, rank <= 5, 1 / rank)]
    return np.array([*means, np.abs(gaps).sum() / len(rank)])


def bootstrap(data: Data) -> Stage:
    """The sides draw different resamples, so their bounds agree only to half a standard error."""
    log_prior, scales = posterior.log_prior(data.leaf_counts), posterior.all_scales(data.leaf_counts)
    nlls = [
        score_events(log_prior, table, data.bins[:, :m] * len(table) // 16, data.gold).nll
        for table in scales
        for m in (1, 2, 4)
    ]
    by_statistic = np.stack(nlls)
    by_event, error = np.stack(nlls, 1), stats.sem(by_statistic, axis=1)
    jax.clear_caches()

    def with_scipy() -> np.ndarray:
        options = {"n_resamples": 1000, "batch": 20, "axis": -1, "method": "percentile", "vectorized": True}
        found = stats.bootstrap((by_statistic,), np.mean, rng=np.random.default_rng(0), **options)
        return np.array(found.confidence_interval) / error

    def ours() -> np.ndarray:
        return np.array(sharded_bootstrap(jax.random.key(0), by_event)[1:]) / error

    return Stage(f"1,000 resamples of {len(nlls)} means", ours, {"scipy.stats.bootstrap": with_scipy}, 0.5)


def codec_step(data: Data) -> Stage:
    """Each call trains from the same weights. The head is not zero, so the losses depend on every layer."""
    import torch_peers

    counts = data.counts[:64, :1024].astype(np.float32)
    module, recipe = codecs.make_codec("evidence_fold", 16, counts.shape[1]), codecs.Recipe(epochs=_STEPS)
    p, frame = codecs.smooth(counts), codecs.make_frame(counts)
    state = codecs.init_state(module, recipe, [1], p, frame)
    state.params["params"]["head"]["kernel"] += np.linspace(-0.3, 0.3, 16, dtype=np.float32)
    weights = jax.tree.map(lambda x: x[0], state.params["params"])
    peers = {
        name: torch_peers.trainer(weights, *map(np.array, (p, counts, *frame)), _STEPS, compiled)
        for name, compiled in (("eager PyTorch", False), ("torch.compile", True))
    }

    def ours() -> np.ndarray:
        return np.array([losses[0] for _, losses in codecs.train(module, recipe, state, p, frame, counts)])

    return Stage("codec step", ours, peers, 1e-4, _STEPS, dict.fromkeys(peers, torch_peers.DEVICE_NAME))


STAGES = {"counting": counting, "posteriors": posteriors, "bootstrap": bootstrap, "codec": codec_step}
