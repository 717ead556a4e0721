import jax
import numpy as np
import pytest
from scipy import sparse

from treeheap_jax import readers
from treeheap_jax.data.events import collect_events
from treeheap_jax.readers import base, lookup, ngrams
from treeheap_jax.readers.chain import chain
from treeheap_jax.readers.lookup import Lookup, Rows
from treeheap_jax.readers.ngrams import count_ngrams
from treeheap_jax.readers.positional import offset_counts
from treeheap_jax.trees import Tree


def random_table(rng, rows, width):
    """Rows from empty to full."""
    return (
        rng.normal(size=(rows, width)) * (rng.random((rows, width)) < np.linspace(0, 1, rows)[:, None] ** 3)
    ).astype(np.float32)


@pytest.mark.parametrize("width", [5, 1000, 3000, 70_000])
def test_rows_on_the_device_are_those_of_the_tables(rng, dense_rows, width):
    plain, terms = random_table(rng, 9, width), random_table(rng, 12, width)
    parts = np.stack([rng.permutation(13)[:4] - 1 for _ in range(7)])
    tables = [Rows.of(sparse.csr_array(plain)), Rows.of_sums(sparse.csr_array(terms), parts)]
    assert all(table.bases.any() == (width > 1024) for table in tables)
    index = rng.integers(-1, 16, (6, 8))
    sums = np.vstack([terms, np.zeros(width)])[parts].sum(1)
    expected = np.vstack([plain, sums, np.zeros(width)])[index]
    for _ in range(2):  # The second time, the tables are views of the first pool.
        np.testing.assert_allclose(dense_rows(Lookup(tables, index, width)), expected, atol=1e-5)


@pytest.fixture
def chain_and_events(text, vocabulary):
    everything = vocabulary._replace(contexts=text.corpus.pieces)
    words = count_ngrams(text.corpus.chunks([1, 2]), vocabulary.ranks, 3)
    tree = Tree(np.arange(text.corpus.pieces) % 16, 4)
    reader = chain(words, offset_counts(text.corpus, everything), tree, depths=(3,), cuts=(2,))
    return reader.with_params(far=0.2, bins=0.1), collect_events(text.corpus, vocabulary, 200)[0]


@pytest.mark.slow
def test_a_fit_uploads_its_tables_once_and_then_only_addresses(chain_and_events, monkeypatch):
    (reader, events), sent, device_put = chain_and_events, [], jax.device_put

    def counting(arrays, *where):
        sent.append(sum(leaf.nbytes for leaf in jax.tree.leaves(arrays) if isinstance(leaf, np.ndarray)))
        return device_put(arrays, *where)

    dense_bytes = 4 * lookup.place(reader.inputs(events)).numbers_per_event
    monkeypatch.setattr(jax, "device_put", counting)
    readers.fit(reader, events)
    tables, *steps = sent
    assert tables > 1e6 and len(steps) >= 40
    assert max(steps) < 512 * dense_bytes / 10


def test_a_gpus_chunks_give_what_single_events_do(chain_and_events, monkeypatch):
    reader, events = chain_and_events
    expected = reader.log_posteriors_one_by_one(events.take(np.arange(30)))
    monkeypatch.setattr(lookup.choices, "_on_cpu", lambda: False)
    monkeypatch.setattr(lookup.choices, "avoids_float_scatters", lambda: True)
    monkeypatch.setattr(base, "_on_event", base._on_event.__wrapped__)  # So that it is traced anew.
    np.testing.assert_allclose(reader.log_posteriors(events)[:30], expected, atol=2e-5)


def test_keys_too_long_to_carry_their_places_count_the_same(text, vocabulary, monkeypatch):
    def trie():
        return count_ngrams(text.corpus.chunks([1]), vocabulary.ranks, 4).trie.arrays()

    expected = trie()
    monkeypatch.setattr(ngrams, "_KEY_BITS", 0)
    np.testing.assert_equal(trie(), expected)
