import io
import re
from importlib import metadata

import numpy as np
import pytest
import sentencepiece

from treeheap_jax.data.corpus import Corpus, rank_tokens
from treeheap_jax.data.events import HIDDEN, events_among
from treeheap_jax.text.gaps import GapEncoder, count_gaps, token_names
from treeheap_jax.text.tokenizer import list_words, load_tokenizer

KINDS = {
    "bpe": {"model_type": "bpe"},
    "unigram": {"model_type": "unigram"},
    "keeps spaces": {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    },
    "no dummy prefix": {"model_type": "bpe", "add_dummy_prefix": False},
    "space as suffix": {"model_type": "bpe", "treat_whitespace_as_suffix": True},
    "characters": {"model_type": "char"},
    "chinese": {"model_type": "bpe", "vocab_size": 1100},
}
SPELLINGS = ["____", "___", "[MASK]", "<mask>", "＿＿＿＿"]


def chinese_lines():
    """Whole sentences from Django's translations into simplified Chinese."""
    files = [file for file in metadata.files("django") if "zh_Hans" in file.parts and file.suffix == ".po"]
    text = "".join(file.read_text("utf-8") for file in sorted(files))
    return list(dict.fromkeys(re.findall("[\u4e00-\u9fff][\u4e00-\u9fff，、0-9A-Za-z]{6,}[。！？]", text)))


class Trained:
    def __init__(self, lines, options):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            **{"vocab_size": 900, "hard_vocab_limit": False, "num_threads": 1, "minloglevel": 2} | options,
        )
        self.lines, self.tokenizer = lines, load_tokenizer(model.getvalue())
        corpus = Corpus.from_lines(
            [self.tokenizer.encode(line) for line in lines], len(self.tokenizer.pieces)
        )
        self.vocabulary = rank_tokens(corpus, 5, 5)
        self.encoder = GapEncoder(self.tokenizer, self.vocabulary.ranks)

    def pieces(self, text):
        return ["?" if i == HIDDEN else self.tokenizer.pieces[i] for i in self.encoder.encode(text)]


@pytest.fixture(scope="module")
def trained(sentences):
    english = [" ".join(line.split()) for line in sentences[:500]]
    return {
        kind: Trained(chinese_lines() if kind == "chinese" else english, own) for kind, own in KINDS.items()
    }


def can_be_typed(pieces, at, kind):
    """A typed gap cannot say that the space beside it is a token, nor hide one byte of a letter."""
    if kind == "characters":
        return pieces[at] != "▁"
    beside = pieces[at + 1 : at + 2] if kind == "space as suffix" else pieces[max(at - 1, 0) : at]
    spaced_mark = re.match("▁[.,;:!?]", "".join(pieces[at + 1 : at + 3]))  # It is taken for padding.
    return "▁" not in (pieces[at], *beside) and not pieces[at].startswith("<0x") and not spaced_mark


@pytest.mark.parametrize("kind", KINDS)
def test_a_gaps_window_is_the_training_window(trained, kind):
    model, rng = trained[kind], np.random.default_rng(0)
    processor, ranks, tried, skipped = model.tokenizer.processor, model.vocabulary.ranks, 0, 0
    assert len(model.lines) > 100
    for line in rng.choice(model.lines, 400).tolist():
        ids, pieces = np.array(processor.encode(line)), processor.encode(line, out_type=str)
        known = ids != processor.unk_id()
        hidden = np.sort(rng.choice(np.flatnonzero(known), min(rng.integers(1, 3), known.sum() - 1), False))
        if not all(can_be_typed(pieces, at, kind) for at in hidden) or "▁" * known.sum() == "".join(pieces):
            skipped += 1
            continue
        typed = list(pieces)
        for at in hidden:
            left, right = rng.choice(["", " ", "\u3000"] if kind == "chinese" else [""], 2)
            gap = f"{left}{rng.choice(SPELLINGS)}{right}"
            typed[at] = pieces[at].replace(pieces[at].strip("▁"), gap)
        typed = re.sub(
            "(<0x..>)+", lambda run: bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(), "".join(typed)
        ).replace("▁", " ")
        if count_gaps(typed) != len(hidden):  # Two rows of underscores that touch are one.
            continue
        places = np.cumsum(known)[hidden] - 1
        same_line = np.zeros(known.sum(), int)
        expected = events_among(model.vocabulary.ranks[ids[known]], same_line, places, 0, 4, 0).window
        for row, place in enumerate(places):
            others = places[(places != place) & (abs(places - place) <= 4)]
            expected[row, 4 + others - place] = HIDDEN
        found = np.array(model.encoder.encode(typed))
        assert len(found) == known.sum(), typed
        found = np.where(found == HIDDEN, HIDDEN, ranks[found])
        window = events_among(found, same_line, np.flatnonzero(found == HIDDEN), 5, 4, 4).window
        np.testing.assert_array_equal(window, expected, typed)
        tried += 1
    assert tried > 270, skipped


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "chinese"])
def test_more_spaces_round_a_gap_change_nothing(trained, kind):
    model = trained[kind]
    assert model.pieces(" according  \t____ \u00a0 the report ") == model.pieces("according ____ the report")
    if kind != "space as suffix":
        assert model.pieces("of the ____ .") == model.pieces("of the ____.")


def test_the_space_before_a_gap_is_no_token_of_a_model_that_keeps_spaces(trained):
    assert trained["keeps spaces"].pieces("of ____ the") == ["▁of", "?", "▁the"]


def test_chinese_that_was_cut_into_words_keeps_its_spaces():
    words = ["我们", "今天", "学习", "语言", "模型"]
    lines = [" ".join(np.random.default_rng(seed).choice(words, 6)) for seed in range(50)]
    assert Trained(lines, {"model_type": "bpe", "vocab_size": 24}).pieces("我们 ____ 语言")[-1] == "▁语言"


def test_words_keep_an_unknown_words_place():
    tokenizer = load_tokenizer(list_words(["a a b"]))
    assert GapEncoder(tokenizer, np.arange(3)).encode("<s> a [mask] zebra ____ </s>") == [
        0,
        HIDDEN,
        2,
        HIDDEN,
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_word_is_encoded_as_it_stands_in_a_sentence(trained, kind):
    tokenizer = trained[kind].tokenizer
    expected = {"space as suffix": ["the▁"], "characters": list("the")}.get(kind, ["▁the"])
    word, expected = ("密码", ["密码"]) if kind == "chinese" else ("the", expected)
    assert [
        tokenizer.pieces[i].lstrip("▁" * (kind == "chinese")) for i in tokenizer.encode_word(word)
    ] == expected


@pytest.mark.parametrize("kind", KINDS)
def test_every_piece_has_a_name_of_its_own(trained, kind):
    tokenizer = trained[kind].tokenizer
    names = token_names(tokenizer.pieces, tokenizer)
    assert len(set(names)) == len(tokenizer.pieces)
    assert {"characters": "t", "chinese": "密码"}.get(kind, "the") in names


def test_names_tell_a_word_from_a_part_of_one(trained):
    pieces = ["▁in", "in", ".", "▁.", "▁我们", "我们", "▁", "##in"]
    names = ["in", "##in", ".", "▁.", "我们", "##我们", "▁", "####in"]
    assert token_names(pieces, trained["bpe"].tokenizer) == names
