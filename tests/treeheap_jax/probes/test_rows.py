"""Labelled files, and where their labels come to stand."""

from collections import Counter

import numpy as np
import pytest

from treeheap_jax.errors import InputError
from treeheap_jax.probes.rows import UNSEEN, Labelled, placed_labels
from treeheap_jax.sentence.lines import Lines
from treeheap_jax.text.labelled import LabelledLine, LabelledSource, labels_each_word
from treeheap_jax.text.tokenizer import WordTokenizer, list_words

CLASSES = "x", "y", UNSEEN


def rows_of(*pairs):
    return [LabelledLine(None, number, *pair) for number, pair in enumerate(pairs, 1)]


def read(tmp_path, name, contents, dropped=None, **options):
    (tmp_path / name).write_bytes(contents.encode())
    source = LabelledSource(tmp_path / name, **{"column": "1", "label": "2"} | options)
    return [(row.text, row.label) for row in source.rows(Counter() if dropped is None else dropped)]


@pytest.mark.parametrize(
    ("name", "contents", "options"),
    [
        ("a.tsv", "a b\tx y\nc\tx\n", {}),
        ("a.tsv", "\ufeffa  b \t x\xa0y\r\n\r\nc\tx", {}),
        ("a.csv", 'tag,text\n"x y","a b"\nx,c\n', {"column": "text", "label": "tag"}),
        ("a.jsonl", '{"t": "a b", "l": "x y"}\n{"l": "x", "t": "c"}\n', {"column": "t", "label": "l"}),
    ],
)
def test_files_as_users_save_them_give_the_same_rows(name, contents, options, tmp_path):
    assert read(tmp_path, name, contents, **options) == [("a b", "x y"), ("c", "x")]


def test_a_row_without_a_label_is_named_or_skipped_and_counted(tmp_path):
    with pytest.raises(InputError, match="line 2: it has no label"):
        read(tmp_path, "a.tsv", "a\tx\nb\t\nc\ty\n")
    dropped = Counter()
    assert len(read(tmp_path, "a.tsv", "a\tx\nb\t\nc\ty\n", dropped, skip_bad_rows=True)) == 2
    assert dropped == {"bad_rows": 1}


def test_one_column_for_both_is_refused(tmp_path):
    with pytest.raises(InputError, match="each label is its row's text"):
        read(tmp_path, "a.tsv", "a\tx\nb\ty\n", column="2")


def test_labels_are_by_word_if_most_rows_say_so_and_then_all_must():
    assert not labels_each_word(
        rows_of(("a b", "very good"), ("a b c", "very good"), ("a b", "bad"), ("a", "bad"))
    )
    rows = rows_of(("a b", "x y"), ("a b c", "x y"), ("b a", "x x"))
    assert labels_each_word(rows)
    with pytest.raises(InputError, match=r"line 2: it has 3 word\(s\) and 2 label"):
        placed_labels(rows, np.array([2, 3, 2]), WordTokenizer(list_words(["a b c"])), CLASSES, per_row=False)


def test_labels_stand_at_their_words_or_at_the_end_mark_also_in_cut_rows():
    words = WordTokenizer(list_words(["a b c"]))
    rows = rows_of(("a b c", "y _ new"), ("c b a", "x y x"))
    assert placed_labels(rows, np.array([3, 2]), words, CLASSES, False).tolist() == [1, -1, 2, -1, 0, 1, -1]
    rows = rows_of(("a b", "y"), ("c", "new"))
    assert placed_labels(rows, np.array([2, 1]), words, CLASSES, True).tolist() == [-1, -1, 1, -1, 2]


def test_a_words_label_stands_at_its_last_piece(text):
    row, tokenizer = "the unquestionably Congress", text.tokenizer
    ids = tokenizer.encode(row)
    labels = placed_labels(rows_of((row, "x y x")), np.array([len(ids)]), tokenizer, CLASSES, per_row=False)
    read_so_far = [tokenizer.decode(ids[: at + 1]) for at in np.flatnonzero(labels >= 0)]
    assert len(ids) > 3 and read_so_far == ["the", "the unquestionably", row]


def test_padding_keeps_each_label_with_its_token():
    lines = Lines.of(np.array([1, 2, 3, 4, 5, 6]), np.array([4, 2]), 9)
    rows = Labelled.of(lines, np.array([11, 12, 13, 14, -1, 15, 16, -1]))
    tokens, _, labels = rows.take(np.array([1, 0])).padded(3, 7)
    assert (labels == np.where((tokens > 0) & (tokens < 9), tokens + 10, -1)).all()
    assert rows.second_halves().target.gold.tolist() == [13, 14, 16]
