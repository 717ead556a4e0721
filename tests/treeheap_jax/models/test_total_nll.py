"""`total_nll` against the whole posterior of each place, as `fill` lists it."""

import math

import numpy as np
import pytest

import treeheap_jax
from treeheap_jax import readers
from treeheap_jax.models import filler, networks

slow = pytest.mark.slow
every_kind = pytest.mark.parametrize(
    ("name", "task"),
    [
        ("chain", "gap"),
        ("kneser_ney", "next"),
        ("transformer", "gap"),
        pytest.param("tree", "next", marks=slow),
        pytest.param("tree_chain", "gap", marks=slow),
    ],
)


def nlls_in_gap(model, text):
    (gap,) = model.fill(text, top=10_000)["gaps"]
    return {candidate["token"]: -math.log(candidate["probability"]) for candidate in gap}


def highest(model, text):
    return max(nlls_in_gap(model, text).values())


def charges(record):
    return [token["total_nll"] for token in record["per_token"]]


def surcharge(record):
    return record["total_nll"] - record["nll"]


@every_kind
def test_each_word_costs_its_nll_or_that_of_the_least_likely_target(text_model, name, task):
    model = text_model(name, task, "words")
    for line in ("a dog is running .", "a dog is xqzzy .", "a jay was flying", "xqzzy"):
        words, expected = line.split(), []
        for at, word in enumerate(words + ["</s>"] * (task == "next")):
            nlls = nlls_in_gap(model, " ".join([*words[:at], "____", *words[at + 1 :]]))
            expected.append(nlls.get(word, max(nlls.values())))
        record = model.score(line, per_token=True)
        assert charges(record) == pytest.approx(expected, abs=1e-4)
        assert record["total_nll"] == pytest.approx(sum(expected), abs=1e-3)
    assert model.score("a jay was flying")["rare"] == (2 if task == "gap" else 0)


@pytest.mark.parametrize(("name", "task"), [("chain", "gap"), ("kneser_ney", "next")])
@pytest.mark.parametrize("tokenizer", ["words", "trained"])
def test_sense_beats_nonsense(text_model, name, task, tokenizer):
    lines = ["a dog is running .", "a dog is xqzzy .", "a dog is ☃ .", "a dog is <unk> .", "☃" * 18]
    sense, *nonsense = text_model(name, task, tokenizer).score(lines[: 4 if tokenizer == "words" else 5])
    assert sense["total_nll"] < min(record["total_nll"] for record in nonsense)


@every_kind
def test_each_unknown_character_is_charged_in_its_place_whether_kept_or_left_out(text_model, name, task):
    model = text_model(name, task, "characters")
    record, price = model.score("a☃♞☃s a", per_token=True), highest(model, "a____s a")
    unknown = [price] * 3 if name == "chain" else [3 * price]  # A reader's lines leave them out.
    assert charges(record)[2 : 2 + len(unknown)] == pytest.approx(unknown, rel=1e-4)
    assert surcharge(record) == pytest.approx(3 * price, rel=1e-4) and record["unknown"] == len(unknown)

    record = model.score("a <UNK> <unk> s", per_token=True)
    assert [token["token"] for token in record["per_token"]][:6] == ["▁", "a", "<unk>", "<unk>", "▁", "s"]
    assert charges(record)[2:4] == pytest.approx([highest(model, "a____ s")] * 2, rel=1e-4)
    assert record["nll"] == model.score("a s")["nll"]
    assert model.score("<unk>")["total_nll"] == pytest.approx(highest(model, "____"), rel=1e-4)


def test_unknown_characters_are_counted_as_the_tokenizer_normalises_them(text_model):
    model = text_model("chain", "gap", "trained")
    record = model.score("a\u00a0doge\u0301☃ is", per_token=True)
    assert [token["token"] for token in record["per_token"]] == ["▁a", "▁dog", "<unk>", "▁is"]
    assert charges(record)[2] == pytest.approx(2 * highest(model, "a dog____ is"), rel=1e-4)


@every_kind
def test_each_cut_token_costs_what_an_unknown_one_would_at_the_cut(text_model, name, task):
    model = text_model(name, task, "words")
    record = model.score("a dog is xqzzy .", max_tokens=2, per_token=True)
    assert (record["cut"], record["unknown"], record["nll"]) == (3, 0, model.score("a dog")["nll"])
    assert charges(record)[2:5] == pytest.approx([highest(model, "a dog ____")] * 3, rel=1e-4)


@pytest.mark.parametrize(("name", "task"), [("chain", "gap"), ("kneser_ney", "next")])
@pytest.mark.parametrize("max_tokens", [None, 3])
def test_tokens_add_up_to_their_line_whatever_else_is_in_the_batch(
    text_model, monkeypatch, rng, name, task, max_tokens
):
    model = text_model(name, task, "characters")
    lines = ["".join(rng.choice([*"adj ☃", "<unk>"], rng.integers(9))) for _ in range(16)]
    alone = [model.score(line, max_tokens)["total_nll"] for line in lines]
    monkeypatch.setattr(filler, "_SCORED_AT_ONCE", 7)
    monkeypatch.setattr(networks, "_FILLED_AT_ONCE", 7)
    for record, total in zip(model.score(lines, max_tokens, per_token=True), alone, strict=True):
        assert record["total_nll"] == pytest.approx(total) == sum(charges(record))
        assert len(record["per_token"]) == record["tokens"] and min(charges(record), default=1) > 0
        assert record["tokens"] == sum(record[key] for key in ("scored", "rare", "unknown", "cut"))


@pytest.mark.parametrize(
    "name", ["posterior", *(pytest.param(name, marks=slow) for name in readers.base.READERS)]
)
def test_a_released_model_charges_the_most_that_any_target_costs_when_put_in_the_place(release, name):
    model = treeheap_jax.load(
        release.workdirs / ("posterior" if name == "posterior" else "calibration"), name
    )
    of, the = (model.stored.tokens.index(piece) for piece in ("▁of", "▁the"))
    lines = np.array([[of, the, target, of] for target in range(model.stored.targets)], np.int32)
    tokens = filler.Tokens(lines.ravel(), np.repeat(np.arange(len(lines)), 4))
    nll = model.filler._nlls(tokens, np.tile(np.arange(4) == 2, len(lines)))
    assert surcharge(model.score("of the☃ of")) == pytest.approx(nll.max(), rel=1e-4)


@slow
@pytest.mark.parametrize("run", ["posterior", "calibration", "unbroken"])
def test_a_model_of_the_second_release_charges_for_a_character_that_it_lacks(second_release, run):
    model = treeheap_jax.load(second_release.workdirs / run)
    record = model.score("of the☃ of", per_token=True)
    (charge,) = (token["total_nll"] for token in record["per_token"] if token["token"] == "<unk>")
    assert charge == pytest.approx(highest(model, "of the____ of"), rel=1e-4)
