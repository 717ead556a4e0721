"""Parallel text in every form gives the same pairs, and no filter or split parts one."""

import csv
import gzip
import json
import unicodedata
from collections import Counter

import pyarrow
import pytest
from pyarrow import parquet

from treeheap_jax.data.corpus import HELDOUT, SEALED, UNSEALED
from treeheap_jax.errors import InputError
from treeheap_jax.text import Splits, load_corpus
from treeheap_jax.text.pairs import PairSource

PAIRS = [(f'line {7 * n}, with "quotes"', f"Zeile {7 * n}; schön, 好，") for n in range(40)]


def read(path, pair="en,de", dropped=None, **options):
    lines = PairSource(path, pair=pair.split(","), **options).lines(Counter() if dropped is None else dropped)
    return [(source.text, target.text) for source, target in zip(lines, lines, strict=True)]


def aligned(stem, pairs=PAIRS, end="\n"):
    for side, texts in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        stem.with_name(f"{stem.name}.{side}").write_bytes("".join(text + end for text in texts).encode())
    return stem


def table(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")
    return path


def test_columns_and_keys_give_the_pairs_in_either_direction(tmp_path):
    with (tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerows([("id", "de", "en"), *((n, de, en) for n, (en, de) in enumerate(PAIRS))])
    records = [{"translation": {"de": de, "en": en}} for en, de in PAIRS]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "a.json").write_text(json.dumps(records, indent=1))
    parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a.parquet")

    assert read(table(tmp_path / "a.tsv", PAIRS), "1,2") == PAIRS
    assert read(tmp_path / "a.tsv", "2,1") == [pair[::-1] for pair in PAIRS]
    assert read(tmp_path / "a.csv") == read(tmp_path / "a.csv", "3,de") == PAIRS
    for name in ("a.jsonl", "a.json", "a.parquet"):
        assert read(tmp_path / name, "translation.en,translation.de") == PAIRS


def test_aligned_files_are_found_by_stem_name_folder_or_glob(tmp_path):
    stem = aligned(tmp_path / "train.v1", end="\r\n")
    (tmp_path / "README.txt").write_text("This is no pair.")
    for path in (stem, f"{stem}.de", [f"{stem}.en", f"{stem}.de"], tmp_path, tmp_path / "train*"):
        assert read(path) == PAIRS
    target = tmp_path / "train.v1.de"
    decomposed = unicodedata.normalize("NFD", target.read_text("utf-8"))
    (tmp_path / "train.v1.de.gz").write_bytes(gzip.compress(f"\ufeff{decomposed}\n\n".encode()))
    target.unlink()
    assert read(stem) == PAIRS


def test_only_a_line_feed_ends_an_aligned_line_and_a_stray_tab_is_text(tmp_path):
    pairs = [("a\tb", "c\u2028d"), ("e f", "g\rh\t"), ("i j", "\tk\x0c\xa0l")]
    assert read(aligned(tmp_path / "a", pairs)) == [("a b", "c d"), ("e f", "g h"), ("i j", "k l")]


def write_sides(folder, names, pairs=PAIRS):
    folder.mkdir(exist_ok=True)
    for name, texts in zip(names, zip(*pairs, strict=True), strict=True):
        (folder / name).write_text("".join(f"{text}\n" for text in texts), "utf-8")
    return [folder / name for name in names]


@pytest.mark.parametrize(
    "names",
    [
        ("news-src.en.txt", "news-ref.de.txt"),
        ("test-deen-src.en", "test-deen-ref.de"),
        ("train.de-en.en.txt", "train.de-en.de.txt"),
        ("en.txt", "de.txt"),
        ("en_train", "de_train"),
    ],
)
def test_aligned_files_with_different_stems_are_told_apart_by_their_names(tmp_path, names):
    files = write_sides(tmp_path, names)
    (tmp_path / "README.txt").write_text("This is no pair.")
    for paths in (files, files[::-1], tmp_path / "*", *([tmp_path] if "." in names[0] else [])):
        assert read(paths) == PAIRS
        assert read(paths, "de,en") == [pair[::-1] for pair in PAIRS]


def test_two_named_files_are_aligned_with_each_other_and_not_with_their_neighbours(tmp_path):
    files = write_sides(tmp_path, ["news-src.en", "news-ref.de"])
    write_sides(tmp_path, ["news-ref.en", "news-src.de"], [(en.upper(), de.upper()) for en, de in PAIRS])
    assert read(files) == PAIRS


def test_two_files_of_any_names_are_read_by_number_as_the_message_advises(tmp_path):
    files = write_sides(tmp_path, ["english.txt", "german.txt"])
    with pytest.raises(InputError, match="english.txt is plain text with one column.*`pair=1,2`"):
        read(files)
    assert read(files, "1,2") == PAIRS
    assert read(files, "2,1") == [pair[::-1] for pair in PAIRS]
    tables = [table(tmp_path / f"part-{n}.txt", PAIRS[20 * n - 20 : 20 * n]) for n in (1, 2)]
    assert read(tables, "1,2") == PAIRS


def test_several_files_with_different_stems_are_matched_only_where_that_is_certain(tmp_path):
    first = write_sides(tmp_path / "a", ["a-src.en.txt", "z-ref.de.txt"], PAIRS[:20])
    second = write_sides(tmp_path / "a", ["b-src.en.txt", "y-ref.de.txt"], PAIRS[20:])
    for paths in (tmp_path / "a", [*first, second[0]]):
        with pytest.raises(InputError, match="do not show which files are aligned"):
            read(paths)
    assert read([*first, *second]) == PAIRS
    write_sides(tmp_path / "b", ["1.en.txt", "1.de.txt"], PAIRS[:20])
    write_sides(tmp_path / "b", ["2.en.txt", "2.de.txt"], PAIRS[20:])
    assert read(tmp_path / "b") == PAIRS


def test_tabs_divide_the_references_of_held_out_targets_and_are_refused_elsewhere(tmp_path):
    stem = aligned(tmp_path / "a", [("a", "A\tAA"), ("b", "B\t"), ("c", "\tCC"), ("d", "D\tDD\tDDD")])
    for pair in ("en,de", "de,en"):
        with pytest.raises(InputError, match=r"a\.de has tabs within its lines"):
            read(stem, pair)
    pairs = PairSource(stem, pair=("en", "de"), held_out=True).pairs(Counter())
    assert [pair.references for pair in pairs] == [("A", "AA"), ("B",), ("CC",), ("D", "DD", "DDD")]
    assert read(stem, held_out=True) == [("a", "A"), ("b", "B"), ("c", "CC"), ("d", "D")]
    assert read(stem, format="txt")[0] == ("a", "A AA")
    assert read(aligned(tmp_path / "b", [*PAIRS, ("a", "A\tB")]), held_out=True)[-1] == ("a", "A B")


@pytest.mark.parametrize("short", ["en", "de"])
def test_files_of_unequal_length_are_refused_with_both_counts(tmp_path, short):
    stem = aligned(tmp_path / "train")
    (tmp_path / f"train.{short}").write_text("a\n" * 38)
    counts = (38, 40) if short == "en" else (40, 38)
    with pytest.raises(InputError, match=r"train.en has {} lines, and .*train.de has {}\.".format(*counts)):
        read(stem, max_lines=3)


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(InputError, match="nor do train.en and train.de"):
        read(tmp_path / "train")
    with pytest.raises(InputError, match="train.fr does not exist"):
        read(aligned(tmp_path / "train"), "en,fr")
    with pytest.raises(InputError, match="no column 3. Set `pair`"):
        read(table(tmp_path / "a.tsv", PAIRS), "1,3")


def test_a_file_without_a_whole_pair_is_refused_also_beside_others(tmp_path):
    halves = [("a", ""), ("", "b")]
    for empty in (table(tmp_path / "b.tsv", [("en", "de"), *halves]), aligned(tmp_path / "b", halves)):
        with pytest.raises(InputError, match="holds no pair with text on both sides"):
            read([aligned(tmp_path / "a"), empty])


def test_each_filter_drops_whole_pairs(tmp_path):
    rows = [("a", "A"), ("", "B"), ("c", " "), ("", ""), ("a", "A"), ("a", "other"), ("d", "D"), ("e", "E")]
    for path, pair in ((aligned(tmp_path / "a", rows), "en,de"), (table(tmp_path / "a.tsv", rows), "1,2")):
        dropped = Counter()
        assert read(path, pair, dropped, dedupe=True, max_lines=3) == [rows[0], *rows[5:7]]
        assert dropped == {"half_pairs": 2, "repeats": 1}


def test_a_row_that_is_bad_on_one_side_is_refused_or_skipped_whole(tmp_path):
    records = [{"en": "a", "de": "A"}, {"en": "b"}, {"en": 3, "de": "C"}, {"en": "d", "de": "D"}]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(InputError, match="line 2: `pair=de`"):
        read(path)
    dropped = Counter()
    assert read(path, dropped=dropped, skip_bad_rows=True) == [("a", "A"), ("d", "D")]
    assert dropped == {"bad_rows": 2}
    path.write_text(json.dumps({"en": [{"text": "a"}, {"text": "b"}], "de": [{"text": "A"}]}))
    with pytest.raises(InputError, match=r"2 source\(s\) and 1 target"):
        read(path, "en.text,de.text")


@pytest.mark.parametrize("block", [1, 3])
def test_a_split_takes_whole_pairs_and_the_tokenizer_gives_their_text_back(tmp_path, block):
    source = PairSource(aligned(tmp_path / "a"), pair=("en", "de"))
    corpus, tokenizer, _ = load_corpus(
        source, tmp_path / "cache", pieces=60, splits=Splits(block_lines=block)
    )
    ends = corpus.lengths.cumsum()
    texts = [
        tokenizer.decode(corpus.tokens[end - own : end].tolist())
        for end, own in zip(ends, corpus.lengths, strict=True)
    ]
    for split in (HELDOUT, SEALED, UNSEALED):
        wanted = [text for n, pair in enumerate(PAIRS) if n // block % 10 in split for text in pair]
        assert [texts[line] for line in corpus.lines_of(split)] == wanted
