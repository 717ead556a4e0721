import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from treeheap_jax.errors import InputError
from treeheap_jax.text import Source, cache, load_corpus
from treeheap_jax.text.tokenizer_training import train_lossy_tokenizer


@pytest.fixture
def load(tmp_path, sentences):
    (tmp_path / "model").write_bytes(train_lossy_tokenizer(sentences[:200], 300, for_pairs=False))

    def load(lines, name="a.txt", **options):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return load_corpus(Source((tmp_path / name,)), tmp_path / "cache", tmp_path / "model", **options)

    return load


def test_a_given_models_unknown_ids_are_dropped_before_a_line_is_cut(load):
    lines = ["☃of" + " the" * 100, "the union"]
    found = load(lines, max_tokens=96)
    expected = [found.tokenizer.encode(line) for line in lines]
    assert found.corpus.tokens.tolist() == expected[0][:96] + expected[1]
    assert found.corpus.lengths.tolist() == [96, len(expected[1])]
    assert (found.facts["unknown_tokens"], found.facts["cut_tokens"]) == (1, len(expected[0]) - 96)


def test_share_of_heldout_lines_that_stand_in_training(load, sentences):
    assert load([sentences[1], *sentences[1:20]]).facts["heldout_in_training"] == 0.5


def test_the_cache_goes_by_content(load, monkeypatch):
    first = load(["the union"]).corpus.tokens.tolist()
    assert load(["the state"]).corpus.tokens.tolist() != first
    monkeypatch.setattr(cache, "_write", None)
    assert load(["the union"], "renamed.txt").corpus.tokens.tolist() == first


@pytest.mark.parametrize("name", ["tokens", "lengths", "tokenizer.model", "facts.json", "seal"])
def test_a_damaged_entry_is_made_again(load, tmp_path, sentences, name):
    expected = load(sentences[:50]).corpus.tokens.tolist()
    (file,) = tmp_path.glob(f"cache/tokens/*/{name}")
    for damage in (lambda: file.write_bytes(b"\xff" + file.read_bytes()[1:]), file.unlink):
        damage()
        assert load(sentences[:50]).corpus.tokens.tolist() == expected


def test_several_runs_may_fill_one_cache(tmp_path, corpus_file, text):
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: load_corpus(Source((corpus_file,)), tmp_path, pieces=600), range(3)))
    for loaded in found:
        assert loaded.facts == text.facts
        np.testing.assert_array_equal(loaded.corpus.tokens, text.corpus.tokens)


def test_chinese_text(tmp_path, rng):
    words = ["我们", "今天", "学习", "语言", "模型", "非常", "有趣", "研究"]
    lines = ["".join(rng.choice(words, 9)) + "。" for _ in range(200)]
    (tmp_path / "a.txt").write_text("\n".join(lines), encoding="utf-8")
    found = load_corpus(Source((tmp_path / "a.txt",)), tmp_path, pieces=40)
    assert (
        found.tokenizer.processor.decode(found.corpus.tokens[: found.corpus.lengths[0]].tolist()) == lines[0]
    )
    assert set(words) <= set(found.tokenizer.pieces)


def test_unusable_tokenizers_are_named(tmp_path, corpus_file):
    with pytest.raises(InputError, match="`pieces`"):
        load_corpus(Source((corpus_file,)), tmp_path, pieces=10)
    shutil.copy(corpus_file, tmp_path / "wrong.model")
    with pytest.raises(InputError, match="wrong.model is not a SentencePiece model"):
        load_corpus(Source((corpus_file,)), tmp_path, tmp_path / "wrong.model")
