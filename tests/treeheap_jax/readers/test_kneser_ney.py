from collections import Counter, defaultdict

import numpy as np
import pytest
from scipy import special

from treeheap_jax import corpus as corpora
from treeheap_jax import readers
from treeheap_jax.corpus import UNSEALED, rank_tokens
from treeheap_jax.events import collect_events
from treeheap_jax.trees import Tree

PIECES, TARGETS, END = 20, 12, 20


def textbook(lines, order):
    """p(word | history) of interpolated modified Kneser-Ney, in plain loops."""
    seen = Counter(
        tuple(line[i : i + n])
        for line in lines
        for n in range(1, order + 1)
        for i in range(len(line) - n + 1)
    )
    predecessors = Counter(gram[1:] for gram in seen)
    after, rare = defaultdict(dict), Counter()
    for gram, times in seen.items():
        count = predecessors[gram] or times
        after[gram[:-1]][gram[-1]] = count
        rare[len(gram), count] += 1

    def discount(n, count):
        k = min(count, 3)
        if not (k and rare[n, 1] and rare[n, k]):
            return k / 2
        d = k - (k + 1) * rare[n, 1] / (rare[n, 1] + 2 * rare[n, 2]) * rare[n, k + 1] / rare[n, k]
        return d if 0 < d < k else k / 2

    def p(word, history):
        lower = p(word, history[1:]) if history else 1 / (PIECES + 1)
        counts, n = after[history], len(history) + 1
        if not counts:
            return lower
        own, taken = counts.get(word, 0), sum(discount(n, count) for count in counts.values())
        return (own - discount(n, own) + taken * lower) / sum(counts.values())

    return p


@pytest.fixture
def data(monkeypatch, random_lines):
    monkeypatch.setattr(corpora, "_CHUNK_LINES", 33)
    lines, corpus = random_lines(0, 300, PIECES)
    vocabulary = rank_tokens(corpus, TARGETS, PIECES)
    ranked = [vocabulary.ranks[line].tolist() for line in lines]
    training = [line for number, line in enumerate(ranked) if number % 5 and line]
    words = readers.count_ngrams(corpus.chunks(UNSEALED), vocabulary.ranks, 5)
    return (
        training,
        words,
        collect_events(corpus, vocabulary, 40)[0],
        readers.offset_counts(corpus, vocabulary),
    )


def covering(p, order, window, candidate):
    """The log product of the n-grams that cover the gap."""
    left, right = ([token for token in side if token >= 0] for side in (window[:4], window[5:]))
    left = [END] * (len(left) < 4) + left
    line = [*left, candidate, *right] + [END] * (len(right) < 4)
    places = range(len(left), min(len(left) + order, len(line)))
    return sum(np.log(p(line[i], tuple(line[max(i - order + 1, 0) : i]))) for i in places)


@pytest.mark.parametrize("order", [3, 5])
def test_kneser_ney_matches_plain_loops(data, order):
    training, words, events, counts = data
    p = textbook([[END, *line, END] for line in training], order)
    assert sum(p(word, (0, 1)) for word in range(PIECES + 1)) == pytest.approx(1)
    expected = [[covering(p, order, window, t) for t in range(TARGETS)] for window in events.window.tolist()]
    found = readers.kneser_ney(words.cut(order), counts["log_prior"]).log_posteriors(events)
    np.testing.assert_allclose(found, special.log_softmax(expected, 1), atol=2e-5)


def test_counts_of_classes_are_those_of_the_relabelled_text(data):
    training, words, _, _ = data
    classes = corpora.Corpus.from_lines([[token % 3 for token in line] for line in training], 3)
    expected = readers.count_ngrams(classes.chunks(range(10)), np.arange(3), 5).arrays()
    for name, array in words.relabel(np.arange(PIECES) % 3, 3).arrays().items():
        np.testing.assert_array_equal(array, expected[name], err_msg=name)


def test_chain_holds_both_the_word_model_and_a_class_model(data):
    training, words, events, counts = data
    chain, baseline = readers.chain(words.cut(3), counts, Tree(np.arange(PIECES) % 4, 2)), words.cut(3)
    expected = readers.kneser_ney(baseline, counts["log_prior"]).log_posteriors(events)
    np.testing.assert_allclose(chain.with_params(mix=-50).log_posteriors(events), expected, atol=2e-5)
    assert np.abs(chain.log_posteriors(events) - expected).max() > 0.01

    # With a bin for every token, the class model alone is the word model again.
    single = readers.chain(baseline, counts, Tree(np.arange(PIECES), 5))
    alone = single.with_params(temperature=0, bins=1, within=1).log_posteriors(events)
    np.testing.assert_allclose(alone, expected, atol=0.1)
