"""Seeded properties of a document's windows, and of their scores."""

from collections import Counter
from functools import cache

import jax
import numpy as np
import pytest
from scipy import special

from treeheap_jax.data.corpus import Corpus
from treeheap_jax.data.events import HIDDEN
from treeheap_jax.evaluation.stretches import BLOCK, StretchSums, range_of
from treeheap_jax.reference import sentence as reference
from treeheap_jax.sentence import TreeNetwork
from treeheap_jax.sentence.batches import CorpusLines
from treeheap_jax.sentence.catalogue import NETWORKS, Template, weight_shapes
from treeheap_jax.sentence.cells import WeightedCell
from treeheap_jax.sentence.loss import Candidates, Shared, window_loss
from treeheap_jax.sentence.trained import TrainedNetwork
from treeheap_jax.sentence.window_scores import WindowScorer
from treeheap_jax.sentence.windows import WindowBatches, WindowSample, cut

SYMBOLS, CONTEXT = 6, 22
END_MARK, UNKNOWN = SYMBOLS - 1, SYMBOLS - 2
OTHERS = "transformer", "nearest_leaves", "mean_fold", "scan", "lstm"
every_network = pytest.mark.parametrize(
    "name", ["tree", *(pytest.param(n, marks=pytest.mark.slow) for n in OTHERS)]
)


@cache
def trained(name):
    sizes = dict(dim=8, hidden=24, layers=2, heads=2, reach=2, fold_hidden=16, dropout=0.0, cell=WeightedCell)
    tree, rng = (
        TreeNetwork(SYMBOLS, "next", **sizes, layered=True, copying=True, topic=1024),
        np.random.default_rng(0),
    )
    network = NETWORKS[name].build(Template(tree, np.array([CONTEXT - 2])))
    variables = jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape).astype(np.float32), weight_shapes(network))
    return TrainedNetwork(network, variables, SYMBOLS, UNKNOWN)


def nlls(scorer, *documents):
    windows = (window for number, tokens in enumerate(documents) for window in scorer.cut(number, [tokens]))
    scored = list(scorer.scored(windows))
    return [
        np.concatenate([x.scores.nll for x in scored if x.window.document == n])
        for n in range(len(documents))
    ]


def repetitive(rng, length):
    return np.resize(rng.integers(3, size=15), length).astype(np.int32)


@pytest.mark.parametrize("context", [4, 5, 8, 13])
def test_windows_score_each_token_once_after_half_the_context_at_every_length(context, rng):
    for length in range(5 * context):
        tokens = np.arange(1, length + 1)  # Each token is its position, and the opening mark is 0.
        passages = np.split(tokens, np.sort(rng.integers(length + 1, size=3)))
        windows = list(cut(0, passages, 0, context, context // 2))
        assert [token for window in windows for token in window.scored] == tokens.tolist()
        for window in windows:
            assert len(window.symbols) <= context
            assert window.symbols.tolist() == [*range(window.position, window.position + len(window.symbols))]
            assert window.position == 0 or 2 * window.first >= context
            for shorter in range(2, context):
                parts = list(window.within(shorter))
                assert [p for part in parts for p in part.known_positions] == window.scored.tolist()
                assert [token for part in parts for token in part.scored] == window.scored.tolist()
                assert all(len(part.symbols) <= shorter for part in parts)
                assert all(part.position == 0 or 2 * part.first >= shorter for part in parts)


def test_any_stride_scores_each_token_once():
    for stride in range(1, 8):
        windows = cut(0, [np.arange(1, 40)], 0, 8, stride)
        assert [token for window in windows for token in window.scored] == [*range(1, 40)]


def test_a_sample_is_evenly_spaced_and_of_the_size_asked_for():
    sample = WindowSample(100)
    assert len(list(sample.passing(cut(0, [np.arange(1, 9000)], 0, 8, 4)))) == 2249
    assert 50 <= sum(len(window.scored) for window in sample.windows) <= 100
    assert len(set(np.diff([window.position for window in sample.windows]))) == 1
    assert sample.windows[-1].position > 8000


def test_an_epoch_predicts_every_training_token_within_its_document_and_cuts_anew(rng):
    lengths = np.array([*range(1, 40), 500, 7 * 40])
    ends, mark = np.cumsum(lengths), int(lengths.sum())
    lines = CorpusLines(Corpus(np.arange(mark), lengths, mark), np.arange(mark))
    training = np.delete(np.arange(len(lengths)), 20)
    batches = WindowBatches(lines, training, 64, 1, 8, mark, 0)
    stream, starts = batches(3, 0), []
    for _ in range(2):
        steps = [next(stream) for _ in range(batches.steps_per_epoch)]
        rows = [
            t[p]
            for step in steps
            for t, p in zip(*(x.reshape(-1, x.shape[-1]) for x in step), strict=True)
            if p.any()
        ]
        assert {token for row in rows for token in row[1:]} == {*range(mark)} - {*range(ends[19], ends[20])}
        for row in rows:
            tokens = row[row != mark]
            assert len(row) <= 8 and (np.diff(tokens) == 1).all()
            assert len(set(np.searchsorted(ends, tokens, "right"))) == 1
            assert row[0] != mark or row[1] in ends - lengths
        starts.append(Counter(row[1] for row in rows))
    assert starts[0] != starts[1]
    resumed = next(batches(3, 2 * batches.steps_per_epoch))
    assert all(map(np.array_equal, resumed, next(stream)))


@every_network
def test_a_score_depends_on_no_later_token_and_on_no_other_document(name, rng):
    scorer, tokens = WindowScorer.of(trained(name), CONTEXT), repetitive(rng, 50)
    (alone,) = nlls(scorer, tokens)
    assert np.array_equal(nlls(scorer, repetitive(rng, 9), tokens, repetitive(rng, 31))[1], alone)
    for place in range(1, len(tokens), 3):
        changed = np.append(tokens[:place], (tokens[place:] + rng.integers(1, 4, 50 - place)) % 4)
        other, shorter = nlls(scorer, changed, tokens[:place])
        np.testing.assert_allclose(other[:place], alone[:place], rtol=1e-5)
        np.testing.assert_allclose(shorter, alone[:place], rtol=1e-5)
        assert other[place] != alone[place]


@every_network
def test_a_posterior_sums_to_one_so_no_token_sees_itself(name, rng):
    scorer, before = WindowScorer.of(trained(name), CONTEXT), repetitive(rng, 18)
    of_last = [nll[-1] for nll in nlls(scorer, *(np.append(before, symbol) for symbol in range(SYMBOLS)))]
    assert np.exp(-np.array(of_last)).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "context"),
    [("tree", CONTEXT), *(pytest.param(n, 75, marks=pytest.mark.slow) for n in ("tree", *OTHERS[1:3]))],
)
def test_scoring_writing_and_training_agree_with_plain_loops(name, context, rng, monkeypatch):
    network, tokens = trained(name), repetitive(rng, context - 2)
    module, line = network.module, [END_MARK, *tokens.tolist()]
    weights = jax.tree.map(np.float64, network.variables["params"])
    with monkeypatch.context() as patch:  # The reference stops at the states.
        patch.setattr(reference, "_logits", lambda weights, x: reference._norm(weights["last_norm"], x))
        states = reference.layered_tree_logits(weights, line, module.heads, module.reach, module.upper_levels)
    log_p = reference.copied_log_posteriors(
        weights, line, states + reference.topics(weights, line, module.topic)
    )[1:]
    expected, scorer = -log_p[np.arange(len(tokens)), tokens], WindowScorer.of(network, context)

    (scored,) = scorer.scored(scorer.cut(0, [tokens]))
    np.testing.assert_allclose(scored.scores.nll, expected, atol=2e-4)
    np.testing.assert_allclose(scored.highest_nll, -log_p.min(1), rtol=1e-3)
    np.testing.assert_allclose(scored.scores.entropy, special.entr(np.exp(log_p)).sum(1), atol=2e-4)
    if context > CONTEXT:
        return
    np.testing.assert_allclose(scorer.next_log_posterior(line[:-1]), log_p[-1], atol=1e-3)
    monkeypatch.setattr("treeheap_jax.sentence.loss.HIDDEN_IN_DOCUMENTS", 0.0)
    shared = Shared(Candidates.for_counts(np.ones(SYMBOLS, int), SYMBOLS), np.array(UNKNOWN))
    batch = np.array([[*line, 0]], np.int32), np.arange(context)[None] < len(line)
    loss = jax.jit(window_loss, static_argnums=0)(module, network.variables, batch, shared, jax.random.key(0))
    assert (loss.total, loss.weight) == (pytest.approx(expected.sum(), rel=1e-4), len(tokens))


def test_an_unknown_token_keeps_its_place_and_is_not_scored(rng):
    scorer, tokens = WindowScorer.of(trained("tree"), CONTEXT), repetitive(rng, 30)
    (nll,) = nlls(scorer, np.insert(tokens, 4, UNKNOWN))
    stretches = scorer.stretches(scorer.cut(0, [np.insert(tokens, 4, HIDDEN)]))
    assert stretches.tokens.tolist() == [15, 15]
    assert stretches.tokens @ stretches.nll == pytest.approx(np.delete(nll, 4).sum())


@pytest.mark.parametrize(("documents", "unit", "units"), [(3, "block", 9), (10, "document", 10)])
def test_intervals_go_by_document_or_where_those_are_few_by_block(documents, unit, units, rng):
    sums, nll = StretchSums(), rng.random((documents, 2 * BLOCK + 5))
    for document, values in enumerate(nll):
        for places in np.array_split(np.arange(len(values)), 7):
            sums.add(document, places + 1, values[places])
    stretches = sums.stretches()
    assert (len(set(stretches.units[0])), stretches.units[1]) == (units, unit)
    mean, low, high = stretches.interval(stretches.nll, 0, 200)
    assert low < mean < high and mean == pytest.approx(nll.mean())
    inside = range_of(stretches.position) == 33
    assert stretches.interval(stretches.nll, 0, 200, inside)[0] == pytest.approx(nll[:, 32:64].mean())
