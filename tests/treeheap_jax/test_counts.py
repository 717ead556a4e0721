import numpy as np
import pytest

from treeheap_jax.data import corpus as corpora
from treeheap_jax.data import counts
from treeheap_jax.data.corpus import TRAINING, Corpus, rank_tokens
from treeheap_jax.errors import InputError
from treeheap_jax.reference import posterior as slow


@pytest.mark.parametrize(("seed", "targets", "contexts"), [(0, 12, 8), (1, 5, 9), (2, 20, 20)])
def test_counts_match_loops_across_chunks_blocks_and_flushes(
    monkeypatch, random_lines, seed, targets, contexts
):
    monkeypatch.setattr(corpora, "_CHUNK_LINES", 33)
    monkeypatch.setattr(counts, "_BLOCK_TOKENS", 16)
    monkeypatch.setattr(counts, "_DEVICE_LIMIT", 200)
    lines, corpus = random_lines(seed)
    vocabulary = rank_tokens(corpus, targets, contexts)
    ranked = [vocabulary.ranks[line].tolist() for number, line in enumerate(lines) if number % 10]
    expected = slow.count_pairs(ranked, targets, contexts)
    np.testing.assert_array_equal(counts.count_pairs(corpus.chunks(TRAINING), vocabulary), expected)
    shares = [counts.count_pairs(corpus.chunks(TRAINING, (i, 3)), vocabulary) for i in range(3)]
    np.testing.assert_array_equal(sum(shares), expected)


@pytest.mark.slow
def test_one_count_stays_exact_past_int32():
    size, repeats = 1 << 22, 129
    chunk = corpora.Chunk(*np.zeros((2, size), np.int32), np.zeros(size, bool))
    found = counts.count_pairs([chunk] * repeats, corpora.Vocabulary(np.arange(2), np.ones(2, int), 2, 2))
    assert found[0, 0] == repeats * 2 * (4 * size - 10) > 2**32


def test_offsets_add_up_to_the_pair_counts_and_keep_their_direction(random_lines):
    _, corpus = random_lines(0)
    vocabulary = rank_tokens(corpus, 12, 8)
    tables = counts.count_offsets(
        corpus.chunks(TRAINING), vocabulary.ranks, (8, 12), [*range(-4, 0), 1, 2, 3, 4]
    )
    np.testing.assert_array_equal(
        sum(tables).toarray().T, counts.count_pairs(corpus.chunks(TRAINING), vocabulary)
    )
    (after,) = counts.count_offsets(Corpus.from_lines([[0, 1]], 2).chunks([0]), np.arange(2), (2, 2), [1])
    assert after.toarray().tolist() == [[0, 0], [1, 0]]


def test_pooling_is_exact_past_float64():
    pooled = counts.pool_counts(np.array([[2**60, 1, 5]]), np.array([1, 1, 0]), 3)
    assert pooled.tolist() == [[5, 2**60 + 1, 0]]


def test_ranking_ignores_dev_and_sealed_and_breaks_ties_by_id():
    corpus = Corpus.from_lines([[0] * 9, [3, 2], [1, 1, 1], [], [], [0] * 9], 4)
    assert rank_tokens(corpus, 3, 2).ids.tolist() == [1, 2, 3, 0]
    with pytest.raises(InputError, match="3 distinct tokens.*`target_vocab`"):
        rank_tokens(corpus, 4, 2)
