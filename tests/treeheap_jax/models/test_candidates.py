"""`fill` with candidates gives the figures of the whole list, or refuses."""

import pytest

from treeheap_experiments.queries import Choice
from treeheap_jax.errors import InputError


def listed(gap):
    return {entry["token"]: entry["probability"] for entry in gap}


@pytest.mark.parametrize(
    ("name", "task", "tokenizer", "tokens"),
    [
        ("chain", "gap", "words", ["is", "was"]),
        ("chain", "gap", "trained", ["▁is", "▁was"]),
        ("kneser_ney", "next", "trained", ["▁is", "▁was"]),
        ("kneser_ney", "next", "suffix", ["is▁", "was▁"]),
    ],
)
def test_each_gap_lists_the_candidates_as_the_whole_list_has_them(text_model, name, task, tokenizer, tokens):
    model, text = text_model(name, task, tokenizer), "a dog ____ ____ asleep"
    chosen = model.fill(text, top=1, candidates=["is", "was", "is"])["gaps"]
    for gap, whole in zip(chosen, model.fill(text, top=1_000)["gaps"], strict=True):
        expected = [entry for entry in whole if entry["token"] in tokens]
        assert gap == [entry | {"candidate": entry["token"].strip("▁")} for entry in expected]
        assert len(gap) == 2


def test_a_candidate_is_the_token_that_it_becomes_in_its_place(text_model):
    model = text_model("kneser_ney", "next", "characters")
    (whole,) = model.fill("a do____ is", top=1_000)["gaps"]
    (gap,) = model.fill("a do____ is", candidates=["g", "▁", "</s>"])["gaps"]
    assert listed(gap) == {token: listed(whole)[token] for token in ("g", "▁", "</s>")}
    (gap,) = text_model("chain", "gap", "words").fill("a dog ____", candidates="was")["gaps"]
    assert list(listed(gap)) == ["was"]


@pytest.mark.parametrize(
    ("tokenizer", "text", "candidate", "message"),
    [
        ("words", "a dog ____ .", "is asleep", "not: the text would be cut into dog is asleep"),
        ("characters", "a dog ____", "is", "A gap is one token"),
        ("trained", "a dog is runn____", "ing", "A gap is one token"),
        ("words", "a ____ is", "jay", "not among the model's 12 targets"),
        ("words", "a ____ is", "yak", "unknown"),
        ("characters", "____ dog", "a☃", "unknown"),
        ("words", "a ____ is", " ", "unknown"),
    ],
)
def test_a_candidate_without_a_probability_is_refused(text_model, tokenizer, text, candidate, message):
    with pytest.raises(InputError, match=message):
        text_model("chain", "gap", tokenizer).fill(text, candidates=[candidate])


def test_predict_takes_candidates_and_names_the_line_that_one_does_not_fit(
    text_model, treeheap, records, monkeypatch, tmp_path
):
    model, flag = text_model("chain", "gap", "trained"), "--candidates=was,is"
    monkeypatch.setattr(Choice, "load", lambda *_: model)
    (record,) = records("predict", "run", "--text=a dog ____ asleep", flag)
    assert record["gaps"] == model.fill("a dog ____ asleep", candidates=["was", "is"])["gaps"]
    shown = treeheap("predict", "run", "--text=a dog ____ asleep", flag).out
    assert "by context" in shown and "▁was" in shown and "▁cat" not in shown
    (tmp_path / "a.txt").write_text("a dog ____ asleep\nno gap\na dog____ asleep\n")
    outcome = treeheap("predict", "run", f"--corpus={tmp_path / 'a.txt'}", flag)
    assert outcome.status == 2 and "line 3: A gap is one token" in outcome.err
    with pytest.raises(InputError, match="`candidates` is empty"):
        model.fill("a ____", candidates=[])
