import bz2
import csv
import gzip
import io
import json
import lzma
from collections import Counter

import numpy as np
import pytest

from treeheap_jax.errors import InputError
from treeheap_jax.text import Source, lines, read_texts

TEXTS = ['He said "no, thanks', "a; b, c", "naïve café 中文", "=1+1", 'plain "quoted" end']
PLAIN = "\n".join(TEXTS) + "\n"
TSV = "Id\tText\n" + "".join(f"{i}\t{text}\n" for i, text in enumerate(TEXTS))
JSONL = "".join(json.dumps({"Id": i, "Text": text}) + "\n" for i, text in enumerate(TEXTS))


def as_csv(texts, delimiter=","):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows(
        [("Id", "Text"), *enumerate(texts)]
    )
    return stream.getvalue()


FORMS = {
    "text": ("a.txt", PLAIN, None),
    "tsv": ("a.tsv", TSV, "text"),
    "csv": ("a.csv", as_csv(TEXTS), "TEXT"),
    "semicolons": ("a.csv", as_csv(TEXTS, ";"), "text"),
    "titled csv": ("a.csv", "Text\n\n" + as_csv(TEXTS), "text"),
    "titled tsv": ("a.tsv", "My corpus\t\n" + TSV, "text"),
    "jsonl": ("a.jsonl", JSONL, "text"),
    "by number": ("a.tsv", TSV.partition("\n")[2], "2"),
}
HABITS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no last newline": lambda text: text[:-1],
}
PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


@pytest.fixture
def read(tmp_path):
    def read(name, content, dropped=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_texts(Source((tmp_path / name,), **options), dropped))

    return read


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_texts(read, form, habit):
    name, content, column = FORMS[form]
    assert read(name, HABITS[habit](content), column=column) == TEXTS


@pytest.mark.parametrize("suffix", PACKERS)
def test_archives_are_whole_or_refused(read, suffix):
    packed = PACKERS[suffix](as_csv(TEXTS).encode())
    assert read(f"A.CSV{suffix.upper()}", packed, column="text") == TEXTS
    for damaged in (packed[:-3], packed[: len(packed) // 2], PLAIN.encode()):
        with pytest.raises(InputError, match=f"a.txt{suffix} is a truncated or damaged"):
            read(f"a.txt{suffix}", damaged)


@pytest.mark.parametrize("seed", range(25))
def test_random_texts_survive_every_format(read, seed):
    rng = np.random.default_rng(seed)
    alphabet = [*"ab ,;\"'\\#{}é中😀", "\r", "\0", "\u2028"]
    texts = ["x" + "".join(rng.choice(np.array(alphabet, object), rng.integers(12))) + "y" for _ in range(20)]
    expected = [text.translate({13: " ", 0: " ", 0x2028: " "}) for text in texts]
    assert read("a.txt", "\n".join(texts)) == expected
    assert read("a.tsv", "".join(f"{text}\tz\n" for text in texts), column="1") == expected
    assert read("a.csv", as_csv(texts, ",;"[seed % 2]), column="text") == expected
    assert read("a.jsonl", "\n".join(json.dumps(text, ensure_ascii=seed % 2) for text in texts)) == expected


@pytest.mark.parametrize("name", ["a.txt", "a.tsv", "a.csv", "a.jsonl"])
def test_random_bytes_are_read_or_refused_by_name(read, rng, name):
    outcomes = Counter()
    for _ in range(150):
        content = rng.choice(list(b'ab1,;"\t\n\n\r\0{}[]: '), rng.integers(30)).astype(np.uint8).tobytes()
        try:
            texts = read(name, content, column=[None, "1", "a"][rng.integers(3)], skip_bad_rows=True)
        except InputError as error:
            assert name in str(error)
            outcomes["refused"] += 1
        else:
            assert all(text == text.strip() != "" and "\n" not in text for text in texts)
    assert outcomes["refused"]


def test_a_csv_field_may_pass_the_csv_modules_limit_which_stays_as_it_was(read):
    long = "x" * ((limit := csv.field_size_limit()) + 1)
    assert (
        read("a.csv", as_csv([long, "y"]), column="text") == [long, "y"] and csv.field_size_limit() == limit
    )


def test_a_quoted_csv_field_may_span_lines(read):
    assert read("a.csv", as_csv(["one\ntwo", "three"]), column="text") == ["one two", "three"]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", "", {}, "a.txt holds no text"),
        ("a.txt", "one\rtwo\rthree\r", {}, "CR alone"),
        ("a.txt", "café".encode("cp1252"), {}, "a.txt is not utf-8.*`encoding`"),
        ("a.txt", PLAIN.encode("utf-16"), {}, "a.txt.*`encoding`"),
        ("a.txt", "some words\n".encode("utf-16-le"), {}, "a.txt.*`encoding`"),
        ("a.txt", PLAIN, {"encoding": "base64"}, "`encoding=base64`"),
        ("a.tsv", TSV, {}, "2 columns.*'Id'.*'Text'.*`column`"),
        ("a.txt", TSV, {}, "2 columns.*`column`"),
        ("a.jsonl", JSONL, {}, "2 columns.*'Text'.*`column`"),
        ("a.tsv", TSV, {"column": "body"}, "no column 'body'.*'Text'"),
        ("a.tsv", TSV, {"column": "3"}, "no column 3"),
        ("a.tsv", TSV, {"column": "0"}, "no column 0"),
        ("a.tsv", "text\ttext\na\tb\n", {"column": "text"}, "several columns"),
        ("a.csv", "a,b;c\nd,e;f\n", {"column": "1"}, "',' and with ';'"),
        ("a.csv", 'id,text\n1,"open\n2,b\n', {"column": "text", "skip_bad_rows": True}, "line 2: a quote"),
    ],
)
def test_refusals_name_the_cause(read, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read(name, content, **options)


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.tsv", TSV + "short\n", 7),
        ("a.csv", as_csv(TEXTS) + "1,too,long\n", 7),
        ("a.csv", as_csv(TEXTS) + '1,"a"b\n', 7),
        ("a.jsonl", JSONL + '{"text": \n', 6),
        ("a.jsonl", JSONL + '{"text": 5}\n', 6),
        ("a.jsonl", JSONL + "[" * 100_000, 6),
    ],
    ids=range(6),
)
def test_a_bad_row_is_named_or_counted(read, name, content, line):
    with pytest.raises(InputError, match=f"{name}, line {line}.*`skip_bad_rows`"):
        read(name, content, column="text")
    dropped = Counter()
    assert read(name, content, dropped, column="text", skip_bad_rows=True) == TEXTS
    assert dropped == {"bad_rows": 1}


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_a_named_encoding(read, encoding):
    assert read("a.txt", PLAIN.encode(encoding), encoding=encoding) == TEXTS


def test_a_line_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 30)
    with pytest.raises(InputError, match="line 2: longer than 30"):
        read("a.txt", "short\n" + "x" * 31)


def test_sentences_repeats_and_the_line_limit(read):
    paragraph = "Mr. Smith came. He left! He left!\n今天下雨。我们回家。\n"
    expected = ["Mr. Smith came.", "He left!", "今天下雨。", "我们回家。"]
    assert read("a.txt", paragraph, split_sentences=True, dedupe=True) == expected
    assert read("a.txt", paragraph, split_sentences=True, dedupe=True, max_lines=3) == expected[:3]


def test_files_keep_their_order_and_a_folder_is_sorted(tmp_path):
    for name in ("b.txt", "a/z.TXT", ".hidden.txt", "picture.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert list(read_texts(Source((tmp_path,)))) == ["a/z.TXT", "b.txt"]
    assert list(read_texts(Source((tmp_path / "b.txt", tmp_path / "a")))) == ["b.txt", "a/z.TXT"]
    with pytest.raises(InputError, match="missing does not exist"):
        list(read_texts(Source((tmp_path / "missing",))))


def test_the_default_corpus_starts_with_washington(sentences):
    assert "Fellow-Citizens of the Senate" in sentences[0]


def test_one_path_and_a_columns_number_need_no_wrapping(tmp_path):
    (path := tmp_path / "pairs.tsv").write_text("1\tone\n2\ttwo\n")
    for paths in (path, str(path), [path]):
        assert list(read_texts(Source(paths, column=2))) == ["one", "two"]
    path.write_text("\n")
    with pytest.raises(InputError, match="holds no text"):
        list(read_texts(Source(str(path))))
