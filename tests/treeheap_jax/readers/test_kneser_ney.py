from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product

import jax
import numpy as np
import pytest
from scipy import special

from treeheap_jax.data import corpus as corpora
from treeheap_jax.data.corpus import UNSEALED, rank_tokens
from treeheap_jax.data.events import collect_events, offsets
from treeheap_jax.errors import InputError
from treeheap_jax.readers import trie
from treeheap_jax.readers.base import ONE_BY_ONE
from treeheap_jax.readers.chain import chain, flat_chain
from treeheap_jax.readers.kneser_ney import kneser_ney
from treeheap_jax.readers.ngrams import count_ngrams
from treeheap_jax.readers.positional import counts_from_the_left, offset_counts, path_evidence
from treeheap_jax.sentence.counted import NextChain, NextNgrams
from treeheap_jax.sentence.lines import Lines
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
    monkeypatch.setattr(trie, "_CHILDREN_AT_ONCE", 50)
    lines, corpus = random_lines(0, 300, PIECES)
    vocabulary = rank_tokens(corpus, TARGETS, PIECES)
    ranked = [vocabulary.ranks[line].tolist() for line in lines]
    training = [line for number, line in enumerate(ranked) if number % 5 and line]
    words = count_ngrams(corpus.chunks(UNSEALED), vocabulary.ranks, 5)
    return (
        training,
        words,
        collect_events(corpus, vocabulary, 40)[0],
        offset_counts(corpus, vocabulary),
    )


def covering(p, order, window, candidate):
    """The log product of the n-grams that cover the gap."""
    left, right = ([token for token in side if token >= 0] for side in (window[:4], window[5:]))
    left = [END] * (len(left) < 4) + left
    line = [*left, candidate, *right] + [END] * (len(right) < 4)
    places = range(len(left), min(len(left) + order, len(line)))
    return sum(np.log(p(line[i], tuple(line[max(i - order + 1, 0) : i]))) for i in places)


@pytest.mark.parametrize(("order", "rows_kept_dense"), [(3, 3), (5, 1024)], indirect=["rows_kept_dense"])
def test_kneser_ney_matches_plain_loops(data, rows_kept_dense, order):
    training, words, events, counts = data
    p = textbook([[END, *line, END] for line in training], order)
    assert sum(p(word, (0, 1)) for word in range(PIECES + 1)) == pytest.approx(1)
    expected = [[covering(p, order, window, t) for t in range(TARGETS)] for window in events.window.tolist()]
    reader = kneser_ney(words.cut(order), counts["log_prior"])
    np.testing.assert_allclose(reader.log_posteriors(events), special.log_softmax(expected, 1), atol=2e-5)
    singly = reader.log_posteriors_one_by_one(events.take(np.arange(20)))
    np.testing.assert_allclose(singly, special.log_softmax(expected[:20], 1), atol=2e-5)


def test_the_next_tokens_model_is_the_textbook_one(data, rng):
    training, words, *_ = data
    p = textbook([[END, *line, END] for line in training], 5)
    lines = [*training[:4], *(rng.integers(PIECES, size=size).tolist() for size in (1, 2, 9))]
    histories = [(END, *line[:at])[-4:] for line in lines for at in range(len(line) + 1)]
    asked = Lines.of(np.concatenate(lines), np.array([*map(len, lines)]), END)
    expected = np.log([[p(word, history) for word in range(END + 1)] for history in histories])
    np.testing.assert_allclose(NextNgrams.from_counts(words).log_posteriors(asked), expected, atol=2e-5)


def test_chain_from_the_left_matches_plain_loops_in_every_term(data, rng):
    training, words, *_ = data
    corpus = corpora.Corpus.from_lines(training, PIECES)
    corpus = replace(corpus, parts=np.ones(len(training), int))
    times = np.bincount(corpus.tokens, minlength=PIECES)
    counts = counts_from_the_left(corpus, corpora.Vocabulary(np.arange(PIECES), times, PIECES, PIECES), 3)
    tree = Tree(rng.permutation(PIECES) % 4, 2)
    start = chain(words.cut(3), counts, tree, depths=(2,), cuts=())
    w = {name: rng.uniform(-0.7, 0.7, value.shape) for name, value in start.params.items()}
    assert sum(value.size for value in w.values()) == 11

    marked, bins = [[END, *line, END] for line in training], np.append(tree.leaves, 4)
    of_words, of_bins = textbook(marked, 3), textbook([bins[line].tolist() for line in marked], 3, 5)
    within = np.append((times + 0.5) / np.bincount(tree.leaves, times + 0.5)[tree.leaves], 1)
    prior = np.append(times, len(training)) / (times.sum() + len(training))
    pairs = np.zeros((3, PIECES, PIECES + 1))
    for line, back in product(training, range(3)):
        for context, word in zip(line, line[back + 1 :], strict=False):
            pairs[back, context, word] += 1

    def logit(before, word):
        history, total = (END, *before)[-2:], w["prior"] * np.log(prior[word])

        def mix(history, lower):
            by_class = of_bins(bins[word], (bins[history[-1]],)) * within[word] if len(history) == 1 else None
            return lower if by_class is None else special.softmax([0, *w["mix"][0]]) @ [lower, by_class]

        total += w["temperature"][0] * np.log(
            of_words(word, history, mix, lambda h: np.exp(w["gain"][len(h)]))
        )
        total += w["bins"][0, 0] * np.log(of_bins(bins[word], tuple(bins[list(history)])))
        for (back, context), depth in product(enumerate(before[::-1][:3]), range(2)):
            node, child = (pairs[back, tree.bins(d) == tree.bins(d)[context]] for d in (depth, depth + 1))
            share = (child.sum() + len(child) / 2) / (node.sum() + len(node) / 2)
            total += w["far"][0, back] * np.log(
                (child[:, word].sum() + share) / (node[:, word].sum() + 1) / share
            )
        return total + w["within"][0] * np.log(within[word])

    lines = [*training[:5], *(rng.integers(PIECES, size=size).tolist() for size in (1, 2, 9))]
    logits = [
        [logit(line[:at], word) for word in range(END + 1)] for line in lines for at in range(len(line) + 1)
    ]
    expected, model = special.log_softmax(logits, 1), NextChain(start.with_params(**w))
    asked = Lines.of(np.concatenate(lines), np.array([*map(len, lines)]), END)
    assert len(expected) > ONE_BY_ONE
    np.testing.assert_allclose(model.log_posteriors(asked), expected, atol=5e-5)
    take = model.decoder(1, 16)  # It goes one event at a time.
    decoded = [take(np.array([symbol]))[0] for symbol in (END, *lines[-1])]
    np.testing.assert_allclose(decoded, expected[-10:], atol=5e-5)


@pytest.mark.parametrize(("window", "order"), [(1, 2), (6, 3)])
def test_kneser_ney_reads_any_window_that_holds_its_order(data, window, order):
    training, words, _, counts = data
    corpus = corpora.Corpus.from_lines(training[:30], PIECES)
    vocabulary = corpora.Vocabulary(np.arange(PIECES), np.ones(PIECES, int), TARGETS, PIECES)
    usual, other = (collect_events(corpus, vocabulary, 40, (0,), w, 4, 4, 4)[0] for w in (4, window))
    reader = kneser_ney(words.cut(order), counts["log_prior"])
    np.testing.assert_array_equal(reader.log_posteriors(other), reader.log_posteriors(usual))
    with pytest.raises(InputError, match="needs events with `window=4`"):
        kneser_ney(words, counts["log_prior"]).log_posteriors(usual.within(3))


def test_the_flat_control_matches_plain_loops(data, rng, dense_rows):
    training, words, events, counts = data
    classes = {depth: rng.permutation(PIECES) % 2**depth for depth in (1, 3)}
    reader = flat_chain(words.cut(3), counts, classes, [classes[3]], beta=0.7)
    near = events.neighbours()[:6]
    found = dense_rows(path_evidence(reader, np.broadcast_to(np.arange(8), near.shape), near))
    found = found.reshape(6, 2, 8, TARGETS)
    pairs = np.zeros((8, PIECES, PIECES))
    for line in training:
        for (i, target), (slot, offset) in product(enumerate(line), enumerate(offsets(4))):
            if 0 <= i + offset < len(line):
                pairs[slot, line[i + offset], target] += 1
    for (event, slot), token in np.ndenumerate(near):
        own, in_class = pairs[slot, :, :TARGETS], classes[3] == classes[3][token]
        steps = (np.ones(PIECES, bool), in_class, 8), (in_class, np.arange(PIECES) == token, in_class.sum())
        for band, (parent, child, children) in enumerate(steps if token >= 0 else ()):
            share = (own[child].sum() + child.sum() / 2) / (own[parent].sum() + parent.sum() / 2)
            strength = 0.7 * children / 2
            p = (own[child].sum(0) + strength * share) / (own[parent].sum(0) + strength)
            np.testing.assert_allclose(found[event, band, slot], np.log(p / share), atol=1e-5)
    assert (near < 0).any() and not found.transpose(0, 2, 1, 3)[near < 0].any()

    few, reader = events.take(np.arange(6)), reader.with_params(far=0.5)
    np.testing.assert_allclose(reader.log_posteriors_one_by_one(few), reader.log_posteriors(few), atol=1e-5)

    # Apart from that evidence, it is `chain` itself when its classes happen to nest.
    tree = Tree(classes[3], 3)
    on_tree = chain(words.cut(3), counts, tree, depths=(1, 3), cuts=(2,))
    nested = flat_chain(words.cut(3), counts, {d: tree.bins(d) for d in (1, 3)}, [tree.bins(2)])
    assert jax.tree.map(np.shape, nested.params) == jax.tree.map(np.shape, on_tree.params)
    ours, theirs = (one.with_params(bins=0.3, within=0.2).log_posteriors(events) for one in (nested, on_tree))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_counts_of_classes_are_those_of_the_relabelled_text(data):
    training, words, _, _ = data
    classes = corpora.Corpus.from_lines([[token % 3 for token in line] for line in training], 3)
    expected = count_ngrams(classes.chunks(range(10)), np.arange(3), 5).trie.arrays()
    for name, array in words.relabel(np.arange(PIECES) % 3, 3).trie.arrays().items():
        np.testing.assert_array_equal(array, expected[name], err_msg=name)


def test_chain_holds_both_the_word_model_and_a_class_model(data):
    training, words, events, counts = data
    reader, baseline = chain(words.cut(3), counts, Tree(np.arange(PIECES) % 4, 2)), words.cut(3)
    expected = kneser_ney(baseline, counts["log_prior"]).log_posteriors(events)
    np.testing.assert_allclose(reader.with_params(mix=-50).log_posteriors(events), expected, atol=2e-5)
    assert np.abs(reader.log_posteriors(events) - expected).max() > 0.01

    # With a bin for every token, the class model alone is the word model again.
    single = chain(baseline, counts, Tree(np.arange(PIECES), 5))
    alone = single.with_params(temperature=0, bins=1, within=1).log_posteriors(events)
    np.testing.assert_allclose(alone, expected, atol=0.1)


def test_chains_derivatives_by_its_parameters_and_inputs_match_a_difference(data, rng):
    _, words, events, counts = data
    reader = chain(words.cut(3), counts, Tree(np.arange(PIECES) % 4, 2), depths=(2,)).with_params(bins=0.4)
    tables, inputs = reader.prepare(events.take(np.arange(1)))
    point = jax.tree.map(np.float64, (reader.params, jax.tree.map(lambda field: field[0], inputs)))
    direction = jax.tree.map(lambda x: x * rng.normal(size=x.shape), point)

    @jax.jit
    @jax.value_and_grad
    def nll(step):
        params, row = jax.tree.map(lambda x, change: x + step * change, point, direction)
        return -jax.nn.log_softmax(reader.logits(params, tables, row))[0]

    with jax.enable_x64():
        np.testing.assert_allclose(nll(0.0)[1], (nll(1e-6)[0] - nll(-1e-6)[0]) / 2e-6, rtol=1e-6)


def test_chain_matches_plain_loops_in_every_term(data, rng):
    training, words, events, counts = data
    events, tree = events.take(np.arange(0, 40, 4)), Tree(rng.permutation(PIECES) % 8, 3)
    start = chain(words.cut(3), counts, tree, depths=(1, 3), cuts=(2,))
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
        for o in offsets(4)
        if 0 <= i + o < len(line)
    )

    def node(offset, context, depth, target):
        """The target's count in the context's node, and the node's mass with half a count for each member."""
        members = np.flatnonzero(tree.bins(depth) == tree.bins(depth)[context])
        mass = sum(pairs[offset, c, t] for c in members for t in range(TARGETS)) + len(members) / 2
        return sum(pairs[offset, c, target] for c in members), mass

    def far(window, target):
        total = 0
        for slot, offset in enumerate(offsets(4)):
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
