"""Beam search under a random table, in which the next symbol depends on the source and the whole prefix."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from treeheap_jax.translation.beam import beam_search

END, SYMBOLS, LONGEST = 3, 4, 4
LIMITS = np.tile(np.array([4, 4, 3, 1], np.int32), 10)


@pytest.fixture(scope="module")
def table():
    logits = np.random.default_rng(0).normal(0, 1.5, (len(LIMITS), SYMBOLS ** (LONGEST + 1), SYMBOLS))
    return special.log_softmax(logits - [0, 0, 0, 1], -1).astype(np.float32)


def next_symbol(table, source, prefix):
    return table[source, np.polyval([END, *prefix], SYMBOLS)].astype(np.float64)


def search(table, beam, penalty):
    def step(memory, latest):
        source, prefix = memory[0], memory[1] * SYMBOLS + latest
        return (source, prefix), jnp.asarray(table)[source, prefix]

    sources = np.arange(len(LIMITS), dtype=np.int32).repeat(beam)
    run = jax.jit(lambda memory, limits: beam_search(step, memory, END, limits, LONGEST + 1, beam, penalty))
    best = jax.device_get(run((sources, 0 * sources), LIMITS))
    return [tuple(own[:length]) for own, length in zip(best.symbols, best.lengths, strict=True)], best.scores


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_beam_of_one_is_greedy_search(table, penalty):
    def greedy(source, prefix=()):
        symbol = next_symbol(table, source, prefix).argmax()
        return prefix if symbol == END or len(prefix) == LIMITS[source] else greedy(source, (*prefix, symbol))

    assert search(table, 1, penalty)[0] == [greedy(source) for source in range(len(LIMITS))]


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_finds_the_best_of_all_sequences(table, penalty):
    def score(source, tokens):
        steps = [next_symbol(table, source, tokens[:at])[symbol] for at, symbol in enumerate((*tokens, END))]
        return sum(steps) / len(steps) ** penalty

    best = [
        max((score(source, own), own) for n in range(limit + 1) for own in product(range(END), repeat=n))
        for source, limit in enumerate(LIMITS)
    ]
    found, scores = search(table, 128, penalty)
    assert found == [tokens for _, tokens in best] != search(table, 1, penalty)[0]
    np.testing.assert_allclose(scores, [own for own, _ in best], rtol=1e-5)


@pytest.mark.parametrize("beam", [2, 5])
def test_a_narrow_beam_follows_its_rule_for_each_source_alone(table, beam):
    def alone(source):
        going, finished = [(0, ())], []
        while going and len(finished) < beam:
            extensions = [
                (log_p + next_symbol(table, source, prefix)[symbol], (*prefix, symbol))
                for log_p, prefix in going
                for symbol in (range(SYMBOLS) if len(prefix) < LIMITS[source] else [END])
            ]
            extensions.sort(reverse=True)
            finished += [(log_p / len(own), own[:-1]) for log_p, own in extensions[:beam] if own[-1] == END]
            going = [one for one in extensions if one[1][-1] != END][:beam]
        return max(finished)[1]

    assert search(table, beam, 1.0)[0] == [alone(source) for source in range(len(LIMITS))]
