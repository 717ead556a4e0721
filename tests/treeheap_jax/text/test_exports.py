"""Files as other programs export them give their texts, or a message that names the cause."""

import csv
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from treeheap_jax.errors import InputError
from treeheap_jax.text import Source, read_texts
from treeheap_jax.text.pairs import PairSource

TEXTS = [f"Boat {n} is in the harbour." for n in range(450)]


@pytest.fixture
def write(tmp_path):
    def write(name, lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return tmp_path / name

    return write


def read(path, column=None, **options):
    return list(read_texts(Source(path, column, **options)))


def every_line(path, column):
    return [line.text for line in Source(path, column).every_line(Counter())]


@pytest.mark.parametrize("columns", [["text"], ["note", "text"]])
@pytest.mark.parametrize("separator", ",;\t")
def test_an_empty_row_is_a_record_as_it_is_for_pandas(tmp_path, separator, columns):
    texts = ["", "one", *[""] * 250, "two", "", "three", ""]
    pd.DataFrame(dict.fromkeys(columns, texts)).to_csv(path := tmp_path / "a.csv", sep=separator, index=False)
    assert every_line(path, "text") == texts and read(path, "text") == ["one", "two", "three"]


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_blank_line_is_a_row_only_in_a_table_of_one_column(write, name, separator):
    assert every_line(write(name, ["", "text", "one", "", "two"]), "text") == ["one", "", "two"]
    assert every_line(write(name, ["", "one", "", "two"]), None) == ["", "one", "", "two"]
    rows = [line.replace(",", separator) for line in ("id,text", "1,one", "", ",", "3,two")]
    assert every_line(write(name, rows), "text") == ["one", "", "two"]


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize(
    "odd",
    [
        {3: '"It is gone.', 9: 'It is back."'},
        {0: '"It is gone.', 400: 'It is back."'},
        {300: '"It is gone.'},
        {3: '"Row on," she said.'},
    ],
)
def test_literal_quotes_between_the_tabs_of_a_csv_file_lose_no_row(write, odd, skip):
    texts = [odd.get(n, f"Look, {text}" if n % 3 else text) for n, text in enumerate(TEXTS)]
    path = write("a.csv", [f"{n}\t{text}" for n, text in enumerate(texts)])
    with pytest.raises(InputError, match=f"a.csv, line {min(odd) + 1}: .*`format=tsv`"):
        read(path, 2, skip_bad_rows=skip)
    assert read(path, 2, format="tsv") == read(path.rename(path.with_suffix(".tsv")), 2) == texts


@pytest.mark.parametrize("columns", [["text"], ["text", "other"], ["other", "text"]])
@pytest.mark.parametrize("at", [2, 300])
@pytest.mark.parametrize("odd", ['She said "row".', "two\nlines", "a\ttab"])
def test_a_tsv_file_that_pandas_quoted_is_not_read_with_its_quotes(tmp_path, odd, at, columns):
    texts = [*TEXTS[:at], odd, *TEXTS[at:]]
    table = pd.DataFrame({"text": texts, "other": "x"})[columns]
    table.to_csv(path := tmp_path / "a.tsv", sep="\t", index=False)
    with pytest.raises(InputError, match=f"a.tsv, line {at + 2}: .*`format=csv`"):
        read(path, "text", skip_bad_rows=True)
    clean = [" ".join(text.split()) for text in texts]
    assert read(path, "text", format="csv") == read(path.rename(tmp_path / "a.csv"), "text") == clean


@pytest.mark.parametrize(
    ("fields", "texts"),
    [(["one", '"two, three"'], ["one", "two, three"]), (['"a"', '"b"', '"c"'], ["a", "b", "c"])],
    ids=["Excel", "R"],
)
def test_nor_is_one_with_quotes_round_commas_or_round_all_strings(write, fields, texts):
    path = write("a.tsv", [f"{n}\t{field}" for n, field in enumerate(fields)])
    with pytest.raises(InputError, match="`format=csv`"):
        read(path, 2)
    assert read(path, 2, format="csv") == texts and read(path, 2, format="tsv") == fields


@pytest.mark.parametrize(
    "texts", [['"Row."', "He rows.", "So do I."], ['"Row, row."', "Yes, I do."], ['A "b" c', '"d ""e"" f"']]
)
def test_quotes_that_no_csv_writer_would_leave_are_text(write, texts):
    assert read(write("a.tsv", [f"{n}\t{text}" for n, text in enumerate(texts)]), 2) == texts


@pytest.mark.parametrize("seed", range(20))
def test_a_random_table_from_a_csv_writer_is_read_rightly_or_refused(tmp_path, seed):
    rng = np.random.default_rng(seed)
    pieces = np.array([*"aaaabbbb ,", *rng.choice([*'"\t\n'], 2)])
    texts = ["x" + "".join(rng.choice(pieces, 3)) + "y" for _ in range(4)]
    for name in ("a.tsv", "a.csv"):
        with (path := tmp_path / name).open("w", newline="") as stream:
            csv.writer(stream, "excel-tab").writerows([("id", "text"), *enumerate(texts)])
        try:
            found = read(path, "text", skip_bad_rows=True)
        except InputError as error:
            assert "`format=csv`" in str(error)
            found = read(path, "text", format="csv")
        assert [text.split() for text in found] == [text.split() for text in texts]


def test_an_empty_source_file_is_named_and_not_its_target(write):
    files = write("a.txt", []), write("b.txt", TEXTS)
    with pytest.raises(InputError, match="a.txt has 0 lines, and .*b.txt has 450"):
        list(PairSource(files, pair=("1", "2")).lines(Counter()))


def test_items_of_a_list_may_lack_the_key(write):
    chats = [[{"says": "a"}, {"calls": "f"}, {"says": "b"}], [{}, None, {"says": "c"}]]
    path = write("a.jsonl", [json.dumps({"turns": turns}) for turns in chats])
    assert read(path, "turns.says") == ["a", "b", "c"]
    assert every_line(path, "turns.says") == ["a", "b", "", "c"]
    with pytest.raises(InputError, match="line 1: `column=turns.sais`.*'says'"):
        read(path, "turns.sais")


def test_items_that_lack_one_side_do_not_shift_the_pairs(write):
    items = [{"en": "a"}, {"de": "B"}, {"en": "c", "de": "C"}]
    source, dropped = (
        PairSource(write("a.jsonl", [json.dumps({"p": items})]), pair=("p.en", "p.de")),
        Counter(),
    )
    assert [line.text for line in source.lines(dropped)] == ["c", "C"] and dropped == {"half_pairs": 2}


MARKUP = {
    "segments": ['<srcset setid="a">', *(f'<seg id="{n}">{text}</seg>' for n, text in enumerate(TEXTS))],
    "declaration": ['<?xml version="1.0"?>', "<mteval>", *TEXTS],
    "tags above a talk": ["<url>talks/1</url>", "<title>Boats</title>", *TEXTS],
    "an article in a tag": ['<doc id="1" title="Boats">', *TEXTS, "</doc>"],
    "below a title": ["Boats", *(f"\t<p>{text}</p>" for text in TEXTS)],
}


@pytest.mark.parametrize("form", MARKUP)
def test_markup_is_refused_unless_the_format_is_named(write, form):
    path = write("dev.en", MARKUP[form])
    with pytest.raises(InputError, match="dev.en holds SGML, XML or HTML markup.*`format=txt`"):
        read(path)
    assert read(path, format="txt") == [line.strip() for line in MARKUP[form]]


@pytest.mark.parametrize(("tagged", "plain"), [("en", "de"), ("de", "en")])
def test_markup_is_refused_on_either_side_of_aligned_files(write, tagged, plain):
    write(f"dev.{plain}", ["Boats", *TEXTS])
    stem = write(f"dev.{tagged}", MARKUP["segments"]).with_suffix("")
    with pytest.raises(InputError, match=f"dev.{tagged} holds SGML, XML or HTML markup"):
        list(PairSource(stem, pair=("en", "de")).lines(Counter()))
    assert len(list(PairSource(stem, pair=("en", "de"), format="txt").lines(Counter()))) == 2 * 451


@pytest.mark.parametrize(
    "lines",
    [
        ["<unk> of <unk>"],
        ["<mask>"],
        ["<2de> Row . <eos>"],
        ["<b>Row</b> on."],
        ["a", "<p>b</p>", "c"],
        ["[1] a"],
    ],
)
def test_tokens_in_brackets_and_a_stray_tag_are_text(write, lines):
    assert read(write("a.txt", lines)) == lines


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("value", [TEXTS, [{"text": text} for text in TEXTS]], ids=["strings", "objects"])
def test_a_json_array_under_another_suffix_is_not_plain_text(write, value, indent):
    with pytest.raises(InputError, match="`format=json`"):
        read(write("a.txt", [json.dumps(value, indent=indent)]))
