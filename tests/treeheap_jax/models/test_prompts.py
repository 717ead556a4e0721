"""A space at the end of a prompt finishes its last word."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from treeheap_experiments.queries import Choice

SAMPLING = {"count": 32, "temperature": 5.0, "max_tokens": 2}


@pytest.mark.parametrize(
    ("name", "tokenizer"),
    [
        *(
            ("kneser_ney", tokenizer)
            for tokenizer in ("trained", "characters", "unigram", "bytes", "suffix", "bare_suffix", "words")
        ),
        pytest.param("tree", "trained", marks=pytest.mark.slow),
    ],
)
def test_every_line_keeps_the_prompts_last_word(text_model, name, tokenizer):
    lines = text_model(name, "next", tokenizer).generate("the dog was a ", **SAMPLING)
    assert all(line.startswith("the dog was a ") for line in lines) and len(set(lines)) > 5


def test_the_first_token_follows_the_posterior_among_word_starts_and_the_end_mark(text_model):
    model = text_model("tree", "next", "bpe")
    (gap,) = model.fill("the dog was a ____", top=1_000)["gaps"]
    p = Counter()
    for candidate in gap:
        if candidate["token"].startswith("▁"):
            p["the dog was a " + candidate["token"][1:]] += candidate["probability"]
    end_mark = model.score("the dog was a", per_token=True)["per_token"][-1]
    p["the dog was a "] += np.exp(-end_mark["nll"])
    lines = model.generate("the dog was a ", count=800, max_tokens=1)
    expected = np.array([*p.values()]) * len(lines) / sum(p.values())
    assert set(lines) <= set(p) and stats.chisquare([*map(lines.count, p)], expected).pvalue > 0.001


def test_only_the_first_token_after_a_space_is_held_to_it(text_model):
    model = text_model("kneser_ney", "next", "characters")
    prompts = ["the dog was runn", "the dog was a\t", "the dog was a", "a jay ", " ", ""]
    open_word, finished, extended, next_word, blank, empty = model.generate(prompts, temperature=0)
    assert open_word == "the dog was running ." and blank == empty
    assert finished.split()[3] == "a" != extended.split()[3] and next_word.startswith("a jay was ")


@pytest.mark.parametrize("tokenizer", ["suffix", "bare_suffix"])
def test_a_space_that_ends_words_is_in_the_prompts_last_token(text_model, tokenizer):
    model = text_model("kneser_ney", "next", tokenizer)
    assert model.generate("a jay was ", temperature=0).strip() == "a jay was flying ."


def test_the_command_keeps_the_space(text_model, records, monkeypatch):
    model = text_model("kneser_ney", "next", "characters")
    monkeypatch.setattr(Choice, "load", lambda *_: model)
    (record,) = records("generate", "run", "--text=the dog was a ", "--temperature=0")
    assert record["text"].split()[:4] == ["the", "dog", "was", "a"]
