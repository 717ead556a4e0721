from collections import Counter

import numpy as np
import pytest
from scipy import optimize, special

from treeheap_jax import readers
from treeheap_jax.data.corpus import rank_tokens
from treeheap_jax.data.events import collect_events, offsets
from treeheap_jax.readers.positional import offset_counts, positional
from treeheap_jax.trees import Tree


def test_each_split_is_smoothed_toward_its_target_free_value(random_lines, rows_kept_dense, rng):
    lines, corpus = random_lines(0)
    vocabulary, tree = rank_tokens(corpus, 12, 10), Tree(rng.integers(16, size=10), 4)
    n = Counter()
    for line in (vocabulary.ranks[line] for number, line in enumerate(lines) if number % 5):
        for i, target in enumerate(line):
            n.update((o, line[i + o], target) for o in offsets(4) if 0 <= i + o < len(line))

    def under(offset, context, depth):
        """By target, and over all targets with half a count for each member."""
        members = np.flatnonzero(tree.bins(depth) == tree.bins(depth)[context])
        counts = np.array([sum(n[offset, c, t] for c in members) for t in range(12)])
        return counts, counts.sum() + len(members) / 2

    events, _ = collect_events(corpus, vocabulary, 15)
    weight, totals = rng.random((2, 8)), sum(under(o, 0, 0)[0] for o in offsets(4))
    expected = np.tile(np.log(totals / totals.sum()), (15, 1))
    for total, contexts, slots in zip(expected, events.contexts, events.slots, strict=True):
        for context, slot in zip(contexts, slots, strict=True):
            for depth in range(4):
                (node, mass), (child, part) = (
                    under(offsets(4)[slot], context, d) for d in (depth, depth + 1)
                )
                total += weight[int(depth >= 1), slot] * np.log((child + part / mass) / (node + 1))
    reader = positional("backoff", offset_counts(corpus, vocabulary), tree, [1])
    found = reader.with_params(weight=weight).log_posteriors(events)
    np.testing.assert_allclose(found, special.log_softmax(expected, 1), atol=2e-5)


def test_the_fit_is_as_good_as_scipys(text, vocabulary, dense_rows):
    events = collect_events(text.corpus, vocabulary)[0].nearest(2)
    counts = offset_counts(text.corpus, vocabulary)
    reader = positional("positional", counts, Tree(np.arange(64) % 16, 4))
    log_prior, (slots, lookup) = reader.prepare(events)
    evidence = dense_rows(lookup).astype(float)

    def nll(x):
        logits = x[8] * log_prior + np.einsum("es,est->et", x[slots], evidence)
        return -special.log_softmax(logits, 1)[np.arange(len(slots)), events.gold].mean()

    best = optimize.minimize(nll, np.full(9, 0.5), tol=1e-3).fun
    assert reader.score(events).nll.mean() > best + 0.02
    assert readers.fit(reader, events).score(events).nll.mean() == pytest.approx(best, abs=2e-3)
