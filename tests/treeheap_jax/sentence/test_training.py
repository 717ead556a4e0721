"""Batches of lines, the sampled softmax, and the draws of generation."""

import tracemalloc
from collections import Counter
from itertools import combinations, islice, product

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import special, stats

from treeheap_jax.data.corpus import HELDOUT, Corpus
from treeheap_jax.experiments import SentenceConfig
from treeheap_jax.experiments.networks.line_task import LineTask
from treeheap_jax.reference import sentence as reference
from treeheap_jax.sentence import TreeNetwork, fold, loss
from treeheap_jax.sentence.batches import ROWS, CorpusLines, LineBatches
from treeheap_jax.sentence.count_vectors import count_vectors
from treeheap_jax.sentence.layers import dropout
from treeheap_jax.sentence.leaks import random_weights
from treeheap_jax.sentence.light_keys import light_key
from treeheap_jax.sentence.lines import Lines
from treeheap_jax.sentence.loss import Candidates, Shared, line_loss, sampled_nll
from treeheap_jax.sentence.lstm import LstmNetwork
from treeheap_jax.sentence.sampling import draw


@pytest.mark.parametrize("tokens_per_batch", [1, 700])
def test_an_epoch_has_every_line_once_and_whole_in_shapes_that_all_seeds_share(
    random_lines, tokens_per_batch
):
    lines, corpus = random_lines(0, size=150, longest=300)
    batches = LineBatches(CorpusLines(corpus, np.arange(20)), np.arange(150), tokens_per_batch)
    steps = batches.steps_per_epoch
    own, other = (list(islice(batches(seed, 0), 2 * steps)) for seed in (0, 1))
    for epoch in (own[:steps], own[steps:], other[:steps]):
        rows = (zip(*(field.reshape(-1, field.shape[2]) for field in batch), strict=True) for batch in epoch)
        seen = Counter(tuple(tokens[present]) for batch in rows for tokens, present in batch if present.any())
        assert seen == Counter((20, *line, 20) for line in lines)
    assert [batch[0].shape for batch in own] == [batch[0].shape for batch in other]
    assert all(len(batch[0]) == ROWS for batch in own)
    assert any((a[0] != b[0]).any() for a, b in zip(own, other, strict=True))
    assert all((a[0] == b[0]).all() for a, b in zip(own[3:], batches(0, 3), strict=False))


@pytest.mark.parametrize("worth_a_shape", [0, 300, 3_000, 10**6])
def test_the_shapes_cost_least_of_all_sets_of_lengths(rng, worth_a_shape):
    lengths = [4, 8, 12, 16, 24, 32, 48]  # Each divides a row of 96 places.
    widths = rng.choice(lengths, 800)
    corpus = Corpus(np.zeros((widths - 2).sum(), np.int32), widths - 2, 1)
    batches = LineBatches(CorpusLines(corpus, np.arange(1)), np.arange(800), ROWS * 96, worth_a_shape)

    def cost(chosen):
        return np.array(chosen)[np.searchsorted(chosen, widths)].sum() + worth_a_shape * len(chosen)

    every_set = ([*some, 48] for size in range(7) for some in combinations(lengths[:-1], size))
    assert cost(sorted(shape.length for shape in batches.shapes)) == min(map(cost, every_set))


def test_light_keys_draw_uniform_and_unrelated_numbers():
    @jax.jit
    def draws(seed):
        key = light_key(seed)
        keys = [key, *jax.random.split(key, 3), *(jax.random.fold_in(key, number) for number in range(3))]
        return [jax.random.uniform(key, (20_000,)) for key in keys]

    streams = np.concatenate([draws(0), draws(1)])
    assert min(stats.kstest(stream, "uniform").pvalue for stream in streams) > 1e-3
    with_neighbours = np.concatenate([streams[:, lag : lag - 4] for lag in range(4)])
    assert np.abs(np.corrcoef(with_neighbours) - np.eye(56)).max() < 4.5 / 20_000**0.5


def test_count_vectors_have_the_cosines_of_a_dense_svd_of_the_training_lines(random_lines):
    lines, corpus = random_lines(0, size=400, pieces=30)
    counts = np.zeros((4, 30, 30))
    for line in (line for number, line in enumerate(lines) if number % 5):  # Dev and sealed are left out.
        for (at, token), (table, offset) in product(
            enumerate(line), zip(counts, (-2, -1, 1, 2), strict=True)
        ):
            if 0 <= at + offset < len(line):
                table[token, line[at + offset]] += 1
    flat = counts.sum(1, keepdims=True) ** 0.75
    ratios = counts / counts.sum(2, keepdims=True) / (flat / flat.sum(2, keepdims=True))
    features = np.hstack(np.log(np.maximum(ratios, 1)))
    left, values, _ = np.linalg.svd(features / np.linalg.norm(features, axis=1, keepdims=True))
    wanted = left[:, 1:7] * values[1:7] ** 0.5
    wanted -= wanted.mean(0)
    wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)
    found = count_vectors(corpus, np.arange(30), 6)
    np.testing.assert_allclose(found @ found.T, wanted @ wanted.T, atol=1e-3)
    assert count_vectors(corpus, np.arange(30), 64).shape == (30, 64)


def test_a_narrow_fold_in_its_loop_gives_what_a_wide_one_does_level_by_level(rng, monkeypatch):
    module, leaves = fold.Fold(4, 4), rng.normal(size=(2, 21, 4)).astype(np.float32)
    present = np.arange(21)[None] < np.array([[21], [10]])
    weights = jax.jit(module.init)(jax.random.key(0), leaves, present)

    def results():
        def nodes(weights):
            pyramid = module.apply(weights, jax.numpy.asarray(leaves), jax.numpy.asarray(present))
            return sum(jax.numpy.sin(level.h).sum() for level in pyramid), pyramid

        traced = jax.jit(jax.grad(nodes, has_aux=True)).trace(weights)
        return "scan" in str(traced.jaxpr), jax.tree.leaves(traced.lower().compile()(weights))

    has_loop, in_a_loop = results()
    monkeypatch.setattr(fold, "_MOST_IN_A_LOOP", 0)
    still_has_loop, unrolled = results()
    assert has_loop and not still_has_loop
    for found, wanted in zip(in_a_loop, unrolled, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_narrowed_corpus_drops_a_token_and_then_cuts_each_line():
    tokens, lengths = np.array([1, 0, 2, 3, 4, 0, 5]), np.array([5, 2])
    corpus = Corpus(tokens, lengths, 6, parts=np.zeros(2, int), unknown=np.array([2, 4]))
    (chunk,) = corpus.narrowed(0, 3).chunks(HELDOUT)
    assert (chunk.tokens.tolist(), chunk.lines.tolist()) == ([1, 2, 3, 5], [0, 0, 0, 1])
    assert chunk.unknown.tolist() == [False, True, False, False]


def test_a_run_for_gaps_holds_no_copy_of_the_tokens(text, rng, monkeypatch):
    monkeypatch.setattr("treeheap_jax.data.corpus._CHUNK_LINES", 100)

    def peak_bytes(lines):
        corpus = Corpus(rng.integers(600, size=200 * lines, dtype=np.int32), np.full(lines, 200), 600)
        tracemalloc.start()
        try:
            task = LineTask.prepare(SentenceConfig(events=20), text._replace(corpus=corpus))
            task.held_out("dev")
            next(task.batches()(0, 0))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    large, small = peak_bytes(5_000), peak_bytes(500)
    assert (large - small) / (200 * 4_500) < 1, "Bytes for each further token."


@pytest.fixture
def output(rng):
    params = {"embedding": rng.normal(size=(200, 4)), "bias": -np.log(np.arange(1, 201))}
    states, gold = rng.normal(size=(6, 4)), np.array([0, 1, 5, 50, 150, 199])
    exact = -special.log_softmax(states @ params["embedding"].T + params["bias"], 1)[np.arange(6), gold]
    return jax.device_put((params, states, gold)), exact


def test_the_sampled_sum_is_unbiased_and_with_enough_candidates_exact(output):
    inputs, exact = output
    counts, keys = 5_000 // np.arange(1, 201), jax.random.split(jax.random.key(0), 4_000)

    def estimates(candidates):
        nll = jax.jit(
            jax.vmap(lambda key: sampled_nll(key, *inputs, Candidates.for_counts(counts, candidates)))
        )
        return np.asarray(nll(keys), np.float64)

    ratios = np.exp(estimates(40) - exact)
    assert ratios.std(0).min() > 0.02 and (np.abs(ratios.mean(0) - 1) < 4 * stats.sem(ratios)).all()
    for enough in (200, 1_024):
        assert np.abs(estimates(enough) - exact).max() < 1e-5


def loss_of(network, variables, lines):
    shared = Shared(Candidates.for_counts(np.ones(network.symbols, int), 99), np.array(0, np.int32))
    compiled = jax.jit(lambda *arguments: line_loss(network, *arguments))
    return compiled(variables, lines.padded(3, 8), shared, jax.random.key(0))


@pytest.mark.parametrize("task", ["gap", "next"])
def test_the_loss_of_lines_is_the_references_nll_of_their_tokens(task, rng, monkeypatch):
    monkeypatch.setattr(loss, "HIDDEN_SHARE", 0.0)
    network = TreeNetwork(
        9, task, 4, 4, layers=1, heads=1, dropout=0.0, reach=2, fold_hidden=4, coarse_share=0.0
    )
    variables, lines = random_weights(network, rng), [[3, 0, 7, 7, 1], [2, 5]]
    found = loss_of(network, variables, Lines.of(np.concatenate(lines), np.array([5, 2]), 8))
    wanted = []
    for line in ([8, *line, 8] for line in lines):
        log_q = special.log_softmax(reference.tree_logits(variables["params"], line, task, 1, 2), 1)
        wanted += [-log_q[at, line[at]] for at in range(1, len(line) - (task == "gap"))]
    assert (found.weight, found.total) == (len(wanted), pytest.approx(sum(wanted), rel=1e-5))


def test_dropout_zeroes_its_share_and_keeps_the_mean_and_only_in_training():
    class Dropping(nn.Module):
        def __call__(self, x):
            return dropout(self, x, 0.25)

    ones = jax.numpy.ones((200, 201))
    dropped = np.asarray(Dropping().apply({}, ones, rngs={"dropout": jax.random.key(0)}))
    assert np.unique(dropped) == pytest.approx([0, 4 / 3]) and (dropped == 0).mean() == pytest.approx(
        0.25, abs=0.01
    )
    assert (Dropping().apply({}, ones) == 1).all()


def test_the_loss_applies_dropout_and_hides_a_share_of_the_tokens(rng, monkeypatch):
    tokens = rng.integers(1, 9, size=(300, 200), dtype=np.int32)
    network, shared = (
        LstmNetwork(9, "next", 4, 4, layers=1, dropout=0.5),
        Shared(Candidates.for_counts(np.ones(9, int), 9), np.array(0, np.int32)),
    )
    hidden = np.asarray(loss.hide_some(jax.random.key(0), jax.numpy.asarray(tokens), network, shared)) == 0
    assert hidden[tokens < 8].mean() == pytest.approx(0.02, abs=0.003) and not hidden[tokens == 8].any()

    monkeypatch.setattr(loss, "HIDDEN_SHARE", 0.0)
    variables, lines = random_weights(network, rng), Lines.of(np.arange(6), np.array([6]), 8)
    with_dropout, without = (
        loss_of(network.clone(dropout=rate), variables, lines).total for rate in (0.5, 0.0)
    )
    assert abs(with_dropout - without) > 0.01


@pytest.mark.parametrize(
    ("temperature", "top_p", "odds"),
    [
        (1, 1, [2, 5, 0, 3]),
        (0.5, 1, [4, 25, 0, 9]),
        (1, 0.7, [0, 5, 0, 3]),
        (1, 0, [0, 1, 0, 0]),
        (0, 1, [0, 1, 0, 0]),
    ],
)
def test_draws_follow_the_temperature_and_top_p(temperature, top_p, odds):
    logits = np.array([np.log(2), np.log(5), -np.inf, np.log(3)], np.float32)
    drawn = [draw(logits, float(uniform), temperature, top_p) for uniform in np.arange(1_000) / 1_000]
    np.testing.assert_allclose(np.bincount(drawn, minlength=4) / 1_000, np.divide(odds, sum(odds)), atol=2e-3)
