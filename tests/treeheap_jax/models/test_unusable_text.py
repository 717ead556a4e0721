"""Text that a model does not know, and lines that are too long for it."""

import pytest

import treeheap_jax
from treeheap_jax.errors import InputError

TEXTS = ["a dog is running .", "A DOG", "", "a <unk> dog☃"]


@pytest.mark.parametrize("tokenizer", ["words", "bpe", "trained"])
@pytest.mark.parametrize("name", ["translator", "tree"])
def test_unknown_counts_each_texts_unknown_tokens(text_model, name, tokenizer):
    model = text_model(name, "gap", tokenizer)
    assert model.unknown(TEXTS) == [0, 2, 0, 2] and model.unknown("A") == 1


def test_characters_that_are_left_out_count_one_each_and_a_tokens_name_has_none(release):
    model = treeheap_jax.load(release.workdirs / "posterior")
    assert model.unknown("the ☃☃☃ <unk>") == 4
    name = next(word for word in model.words if word.startswith("##"))
    assert model.unknown(name) == 2 and model.vectors.is_name(name)


def test_a_line_can_be_checked_alone_against_the_limit_that_its_batch_would_meet(text_model):
    network, translator = text_model("tree", "gap", "words"), text_model("translator", "gap", "words")
    for check, answer, limit in (
        (network.filler.require_short_enough, network.score, 8_192),
        (network.vectors.require_short_enough, network.embed, 8_192),
        (translator.translator.require_short_enough, translator.translate, 1_024),
    ):
        check("a " * limit)
        for call in (check, answer):
            with pytest.raises(InputError, match=f"{limit + 1:,} tokens.* at most {limit:,}"):
                call("a " * (limit + 1))
    with_gap = "a " * 8_190 + "a____a"
    for call in (lambda text: network.filler.require_short_enough(text, gaps=True), network.fill):
        with pytest.raises(InputError, match="8,193 tokens"):
            call(with_gap)


def test_a_line_that_is_cut_at_the_limit_is_scored(text_model):
    model, line = text_model("kneser_ney", "next", "words"), "a " * 9_000
    model.filler.require_short_enough(line, max_tokens=8_192)
    record = model.score(line, max_tokens=8_192)
    assert (record["scored"], record["cut"]) == (8_193, 808)
