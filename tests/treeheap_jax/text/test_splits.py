"""The user's own splits, blocks of lines, whole words and the cut of a line."""

import json

import numpy as np
import pytest

from treeheap_jax.data import corpus as corpora
from treeheap_jax.data.corpus import HELDOUT, TRAINING, UNSEALED, rank_tokens
from treeheap_jax.data.counts import count_pairs
from treeheap_jax.data.events import collect_events
from treeheap_jax.errors import InputError
from treeheap_jax.text import Source, Splits, load_corpus
from treeheap_jax.text.tokenizer import load_tokenizer


@pytest.fixture
def load(tmp_path):
    def source(name, lines):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return Source(tmp_path / name)

    def load(lines, dev=None, sealed=None, block_lines=1, keeps_tenth=False, **options):
        splits = Splits(
            dev and source("dev.txt", dev), sealed and source("test.txt", sealed), block_lines, keeps_tenth
        )
        return load_corpus(source("a.txt", lines), tmp_path / "cache", "words", splits=splits, **options)

    return load


def words(text, split):
    return [text.tokenizer.pieces[i] for chunk in text.corpus.chunks(split) for i in chunk.tokens]


def test_blocks_of_lines_stay_together(load):
    text = load([f"w{i % 7}" for i in range(70)], block_lines=3, score_repeats=True)
    assert text.corpus.lines_of(HELDOUT).tolist() == [0, 1, 2, 30, 31, 32, 60, 61, 62]
    assert text.corpus.lines_of(text.corpus.sealed).tolist() == [15, 16, 17, 45, 46, 47]


def test_the_tokenizer_follows_the_blocks(load):
    text = load([f"w{i}" for i in range(30)], block_lines=3)
    assert set(text.tokenizer.pieces) == {"<unk>"} | {f"w{i}" for i in range(30) if i // 3 not in (0, 5)}


def test_with_a_dev_file_the_whole_corpus_is_training_text(load):
    lines = [f"w{i}" for i in range(20)]
    text = load(lines, dev=["w0 w5", "w1", "w2"], sealed=["w3 w3", "w4"])
    assert words(text, UNSEALED) == words(text, TRAINING) == lines
    assert words(text, HELDOUT) == ["w0", "w5", "w1", "w2"]
    assert words(text, text.corpus.sealed) == ["w3", "w3", "w4"]
    assert text.corpus.line_in_source(np.array([19, 20, 22, 23])).tolist() == [19, 0, 2, 0]
    overlap = [text.facts[f"{split}_lines{of}"] for split in ("dev", "sealed") for of in ("", "_in_training")]
    assert overlap == [3, 2, 2, 1]


def test_with_only_a_sealed_file_the_corpus_still_gives_dev(load):
    text = load([f"w{i}" for i in range(20)], sealed=["w5"])
    assert text.corpus.lines_of(HELDOUT).tolist() == [0, 10] and len(words(text, UNSEALED)) == 18
    assert words(text, text.corpus.sealed) == ["w5"]


def test_the_sealed_tenth_may_stay_out_of_training_beside_a_sealed_file(load):
    text = load([f"w{i}" for i in range(20)], sealed=["w7"], keeps_tenth=True)
    assert words(text, UNSEALED) == [f"w{i}" for i in range(20) if i % 5]
    assert words(text, text.corpus.sealed) == ["w7"]


def test_a_file_in_two_splits_is_refused(tmp_path):
    for name in ("train.txt", "dev.txt"):
        (tmp_path / name).write_text("a b")
    with pytest.raises(InputError, match="dev.txt is in both `corpus` and `dev_corpus`"):
        load_corpus(Source(tmp_path), tmp_path / ".cache", splits=Splits(Source(tmp_path / "dev.txt")))


def test_an_unknown_word_is_read_as_unk_and_counted_but_not_scored(load, monkeypatch):
    monkeypatch.setattr(corpora, "_CHUNK_LINES", 2)
    text = load(["a <unk>\u3000b", "a  b", "b a"], dev=["a <unk> b", "a zebra b"])
    assert words(text, HELDOUT) == ["a", "<unk>", "b"] * 2 and text.facts["unknown_tokens"] == 1
    vocabulary = rank_tokens(text.corpus, 3, 3)
    events, _ = collect_events(text.corpus, vocabulary, window=1, contexts=1)
    named = np.array(text.tokenizer.pieces)[vocabulary.ids]
    assert named[events.gold].tolist() == ["a", "<unk>", "b", "a", "b"]
    assert named[events.contexts[-2:, 0]].tolist() == ["<unk>", "<unk>"]
    assert count_pairs(text.corpus.chunks(HELDOUT), vocabulary).sum() == 6 + 2


def test_a_line_may_keep_more_than_255_tokens(load):
    text = load(["a"] + ["a b " * 200] * 2, max_tokens=300)
    assert text.corpus.lengths.tolist() == [1, 300, 300] and text.facts["cut_tokens"] == 200


def test_a_list_of_words_has_a_version(load):
    stored = json.loads(load(["a", "b c b"]).tokenizer.model)
    assert load_tokenizer(json.dumps(stored).encode()).encode("c b d") == [1, 0, 2]
    with pytest.raises(InputError, match="format 2"):
        load_tokenizer(json.dumps(stored | {"format": 2}).encode())
    with pytest.raises(InputError, match="damaged"):
        load_tokenizer(json.dumps(stored).encode()[:-3])
