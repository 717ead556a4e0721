import sys
from collections import Counter, defaultdict

import numpy as np
import pytest
from scipy import special

from treeheap_jax import readers
from treeheap_jax.data import corpus as corpora
from treeheap_jax.data.corpus import UNSEALED, rank_tokens
from treeheap_jax.data.events import OFFSETS, collect_events
from treeheap_jax.trees import Tree

PIECES, TARGETS, END = 20, 12, 20


def textbook(lines, order, symbols=PIECES + 1):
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

    def p(word, history, mix=None, gain=None):
        """`mix(history, lower)` replaces what a history backs off to. `gain(history)` scales its counts."""
        lower = p(word, history[1:], mix, gain) if history else 1 / symbols
        lower = mix(history, lower) if mix else lower
        counts, n = after[history], len(history) + 1
        if not counts:
            return lower
        own, taken = counts.get(word, 0), sum(discount(n, count) for count in counts.values())
        return ((gain(history) if gain else 1) * (own - discount(n, own)) + taken * lower) / sum(
            counts.values()
        )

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


def test_chain_matches_plain_loops_in_every_term(data, rng, monkeypatch):
    module = sys.modules["treeheap_jax.readers.chain"]
    monkeypatch.setattr(module, "DEPTHS", (1, 3))
    monkeypatch.setattr(module, "CUTS", (2,))
    training, words, events, counts = data
    events, tree = events.take(np.arange(0, 40, 4)), Tree(rng.permutation(PIECES) % 8, 3)
    start = readers.chain(words.cut(3), counts, tree)
    w = {name: rng.uniform(-0.7, 0.7, value.shape) for name, value in start.params.items()}

    lines = [[END, *line, END] for line in training]
    times = Counter(token for line in lines for token in line)
    of_words, scales = textbook(lines, 3), []
    for depth in (1, 3):
        bins = [*tree.bins(depth).tolist(), 2**depth]  # The end mark has a bin of its own.
        mass = Counter()
        for token in range(PIECES + 1):
            mass[bins[token]] += times[token] + 0.5
        within = [(times[token] + 0.5) / mass[bins[token]] for token in range(PIECES + 1)]
        scales.append((bins, within, textbook([[bins[t] for t in line] for line in lines], 3, 2**depth + 1)))

    pairs = Counter(
        (o, line[i + o], t)
        for line in training
        for i, t in enumerate(line)
        for o in OFFSETS
        if 0 <= i + o < len(line)
    )

    def node(offset, context, depth, target):
        """The target's count in the context's node, and the node's mass with half a count for each member."""
        members = np.flatnonzero(tree.bins(depth) == tree.bins(depth)[context])
        mass = sum(pairs[offset, c, t] for c in members for t in range(TARGETS)) + len(members) / 2
        return sum(pairs[offset, c, target] for c in members), mass

    def far(window, target):
        total = 0
        for slot, offset in enumerate(OFFSETS):
            for depth in range(3 if window[4 + offset] >= 0 else 0):
                (n, mass), (n_child, part) = (
                    node(offset, window[4 + offset], d, target) for d in (depth, depth + 1)
                )
                total += w["far"][int(depth >= 2), slot] * np.log(
                    (n_child + part / mass) / (n + 1) / (part / mass)
                )
        return total

    def factor(j, word, history):
        """The word model's probability of the token j places after the gap."""
        first_step = (0, 3, 5)[j]

        def gain(history):  # Only the n-grams that cover the gap have one.
            return np.exp(w["gain"][first_step + len(history) - j]) if len(history) >= j else 1

        def mix(history, lower):  # The two bigrams that cover the gap.
            if len(history) != 1 or j > 1:
                return lower
            shares = special.softmax([0, *w["mix"][j]])
            by_class = [p(bins[word], (bins[history[0]],)) * within[word] for bins, within, p in scales]
            return shares @ [lower, *by_class]

        return of_words(word, history, mix, gain)

    def logit(window, target):
        left, right = ([token for token in side if token >= 0] for side in (window[:4], window[5:]))
        left = [END] * (len(left) < 4) + left
        line = [*left, target, *right] + [END] * (len(right) < 4)
        total = w["prior"] * counts["log_prior"][target] + far(window, target)
        total += sum(
            power * np.log(within[target]) for power, (_, within, _) in zip(w["within"], scales, strict=True)
        )
        for j, place in enumerate(range(len(left), min(len(left) + 3, len(line)))):
            word, history = line[place], tuple(line[max(place - 2, 0) : place])
            total += w["temperature"][j] * np.log(factor(j, word, history))
            for powers, (bins, _, p) in zip(w["bins"], scales, strict=True):
                total += powers[j] * np.log(p(bins[word], tuple(bins[t] for t in history)))
        return total

    expected = [[logit(window, t) for t in range(TARGETS)] for window in events.window.tolist()]
    found = start.with_params(**w).log_posteriors(events)
    np.testing.assert_allclose(found, special.log_softmax(expected, 1), atol=5e-5)
