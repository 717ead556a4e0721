"""A trained tokenizer loses no character, in any script."""

import unicodedata

import numpy as np
import pytest

from treeheap_jax.data.corpus import UNSEALED
from treeheap_jax.errors import InputError
from treeheap_jax.text import Source, load_corpus


def span(first, last):
    return [chr(code) for code in range(first, last + 1)]


# Each script's common letters, its rare characters, and what parts its words.
SCRIPTS = {
    "latin": (span(0x61, 0x7A), [*"KQXYZ?!%()[]ßœﬁ²½™…\u0301\u0308\u00ad\u2585\ufffd😀"], " \u00a0\u2009"),
    "chinese": (span(0x4E00, 0x4E3F), [*span(0x9F80, 0x9F9F), *"，？！（）１Ａ㈱𠀋\uf900"], "。、\u3000"),
    "persian": ([*span(0x627, 0x63A), *"پچژگکی"], [*"\u200c\u200d\u200f\u064b\u0653؟،۱۲ﷲﻻ"], " \u200c"),
    "thai": (span(0xE01, 0xE2E), [*span(0xE30, 0xE3A), *span(0xE47, 0xE4D), *"ๆฯ฿๑"], " \u200b"),
}


def load(tmp_path, lines, **options):
    (tmp_path / "a.txt").write_text("\n".join(lines), encoding="utf-8")
    return load_corpus(Source(tmp_path / "a.txt"), tmp_path / "cache", **{"pieces": 300} | options)


def training_lines(text):
    lines = np.split(text.corpus.tokens, np.cumsum(text.corpus.lengths)[:-1])
    return {at: text.tokenizer.decode(lines[at].tolist()) for at in text.corpus.lines_of(UNSEALED)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("script", SCRIPTS)
def test_decoding_gives_back_the_training_text(tmp_path, script, seed):
    rng, (common, rare, breaks) = np.random.default_rng(seed), SCRIPTS[script]
    words = ["".join(rng.choice(common, rng.integers(1, 7))) + rng.choice([*breaks]) for _ in range(80)]
    # One line in twenty is a paragraph, whose end lies past the part that the merges are learned from.
    lines = ["".join(rng.choice(words, 400 if rng.random() < 0.05 else 12)) for _ in range(300)]
    for character in rare:
        at = rng.integers(len(lines))
        place = rng.integers(len(lines[at]))
        lines[at] = lines[at][:place] + character + lines[at][place:]
    lines[1] = "".join(rng.choice(words, 400)) + "Ω"
    decoded = training_lines(load(tmp_path, lines))
    assert len(decoded) == 240
    assert decoded == {at: unicodedata.normalize("NFC", " ".join(lines[at].split())) for at in decoded}


def test_a_character_outside_the_sample_of_lines_has_a_piece(tmp_path, monkeypatch):
    monkeypatch.setattr("treeheap_jax.text.tokenizer_training._SAMPLE_LINES", 5)
    lines = [f"ab {letter}" for letter in span(0x410, 0x44F)]
    assert all(text == lines[at] for at, text in training_lines(load(tmp_path, lines)).items())


def test_an_unknown_character_keeps_its_place_and_is_not_scored(tmp_path):
    text = load(tmp_path, ["New York", *["New ork", "a New fork"] * 4])
    tokenizer, (dev,) = text.tokenizer, text.corpus.chunks([0])
    assert dev.tokens.tolist() == tokenizer.encode("New York")
    assert tokenizer.decode(dev.tokens.tolist()) == "New \ufffdork"
    assert dev.tokens[dev.unknown].tolist() == [tokenizer.unknown_id]
    assert tokenizer.decode(tokenizer.encode("foXrk")) == "fo\ufffdrk"


def test_too_few_pieces_are_refused_with_the_least_that_will_do(tmp_path):
    lines = ["abc def\u2585"] * 5
    with pytest.raises(InputError, match="7 distinct characters. Raise `pieces` to at least 11"):
        load(tmp_path, lines, pieces=10)
    assert training_lines(load(tmp_path, lines, pieces=11))[1] == lines[1]


def test_no_line_is_cut_by_default(tmp_path):
    text = load(tmp_path, ["a b " * 500] * 3, tokenizer="words")
    assert text.corpus.lengths.tolist() == [1000] * 3 and text.facts["cut_tokens"] == 0


@pytest.mark.parametrize("tokenizer", [None, "words"])
def test_decomposed_accents_give_the_same_tokens(tmp_path, tokenizer):
    lines = ["un café brûlé", "le thé", "un thé brûlé"] * 4
    composed, decomposed = (
        load(tmp_path, [unicodedata.normalize(form, line) for line in lines], tokenizer=tokenizer)
        for form in ("NFC", "NFD")
    )
    assert decomposed.tokenizer.pieces == composed.tokenizer.pieces
    assert decomposed.corpus.tokens.tolist() == composed.corpus.tokens.tolist()
