"""Corpora as they are downloaded: nested JSON, Parquet, archives of several streams, links and globs."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import tarfile
import zipfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from treeheap_jax.errors import InputError
from treeheap_jax.text import Source, lines, read_texts

TEXTS = [f'Line {i} says "naïve 中文", twice.' for i in range(12)]
PLAIN = "".join(f"{text}\n" for text in TEXTS).encode()
FLAT = [{"id": i, "text": text} for i, text in enumerate(TEXTS)]
NESTED = [{"id": i, "translation": {"de": "x", "en": text}} for i, text in enumerate(TEXTS)]
CHATS = [{"turns": [{"says": text} for text in TEXTS[i : i + 3]]} for i in range(0, 12, 3)]
PACKERS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def jsonl(records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def as_parquet(records, **options):
    parquet.write_table(pa.Table.from_pylist(records), stream := io.BytesIO(), row_group_size=5, **options)
    return stream.getvalue()


def as_zip():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", PLAIN)
    return stream.getvalue()


def as_tar():
    member = tarfile.TarInfo("a.txt")
    member.size = len(PLAIN)
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.addfile(member, io.BytesIO(PLAIN))
    return stream.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def read(paths, **options):
    return list(read_texts(Source(paths, **options)))


CLEAN = {
    "dotted key": ("a.jsonl", jsonl(NESTED), {"column": "translation.EN"}),
    "key with a dot": ("a.jsonl", jsonl({"a.b": text, "a": 1} for text in TEXTS), {"column": "a.b"}),
    "through a list": ("a.jsonl", jsonl(CHATS), {"column": "turns.says"}),
    "item of a list": ("a.jsonl", jsonl({"pair": ["x", text]} for text in TEXTS), {"column": "pair.2"}),
    "indented array": ("a.json", json.dumps(FLAT, indent=1), {"column": "text"}),
    "array on one line": ("a.json", json.dumps(TEXTS), {}),
    "array in utf-16": (
        "a.json",
        json.dumps(TEXTS, ensure_ascii=False).encode("utf-16"),
        {"encoding": "utf-16"},
    ),
    "packed array": ("a.json.gz", gzip.compress(json.dumps(NESTED).encode()), {"column": "translation.en"}),
    "array under a key": ("a.json", json.dumps({"v": 1, "data": FLAT}, indent=1), {"column": "data.text"}),
    "indented objects": ("a.json", "\n".join(json.dumps(row, indent=1) for row in FLAT), {"column": "text"}),
    "lines named .json": ("a.json", jsonl(FLAT), {"column": "text"}),
    "rows named .json": ("a.json", jsonl([1, text] for text in TEXTS), {"column": 2}),
    "lines named .txt": ("a.txt", jsonl(FLAT), {"column": "text", "format": "jsonl"}),
    "reordered keys": ("a.jsonl", jsonl(dict([*r.items()][:: (-1) ** r["id"]]) for r in FLAT), {"column": 2}),
    "zstd": ("a.jsonl.zst", PACKERS[".zst"](jsonl(FLAT)), {"column": "text"}),
    "padded xz": ("a.txt.xz", bytes(4).join(map(lzma.compress, (PLAIN[:99], PLAIN[99:]))), {}),
    "parquet": ("a.parquet", as_parquet(FLAT), {"column": "Text"}),
    "parquet by number": ("a.parquet", as_parquet(FLAT, compression="zstd"), {"column": 2}),
    "parquet struct": ("a.parquet", as_parquet(NESTED), {"column": "translation.en"}),
    "parquet list": ("a.parquet", as_parquet(CHATS), {"column": "turns.says"}),
    "parquet with nulls": ("blob", as_parquet([{"t": t} for t in [*TEXTS, None]]), {"format": "parquet"}),
    "empty column": ("a.txt", PLAIN, {"column": ""}),
    "line markers": ("a.txt", "".join(f"<s> {text}</s>\n<s> </s>\n" for text in TEXTS), {}),
    "tabs in plain text": ("a.txt", PLAIN.replace(b" says", b"\tsays"), {"format": "txt"}),
    "name in digits": ("a.tsv", "\t0\t1\n" + "".join(f"0\tx\t{t}\n" for t in TEXTS), {"column": "name:1"}),
    "label in digits": ("a.tsv", "".join(f"{text}\t1\n" for text in TEXTS), {"column": 1}),
    "title over one column": ("a.tsv", b"My corpus\n\ntext\n" + PLAIN, {"column": "text"}),
    "remark over one column": ("a.tsv", b"# Exported today\ntext\n" + PLAIN, {"column": "text"}),
}


@pytest.mark.parametrize("form", CLEAN)
def test_it_reads_as_the_plain_file(write, form):
    name, content, options = CLEAN[form]
    assert read(write(name, content), **options) == TEXTS


NUMBERED = ",0,1\n0,hallo welt,hello world\n1,guten tag,good day\n"
REFUSED = {
    "json as text": ("a.txt", jsonl(FLAT), {}, "`format=jsonl`"),
    "array as lines": ("a.jsonl", json.dumps(FLAT, indent=1), {"column": "text"}, "line 1.*`format=json`"),
    "no inner key": ("a.jsonl", jsonl(NESTED), {"column": "translation"}, "'de'.*'en'.*dot"),
    "cut array": (
        "a.json",
        json.dumps(FLAT, indent=1)[:-9],
        {"column": "text"},
        r"line \d+: it is not valid",
    ),
    "number in an array": ("a.json", '["a", 5]', {}, "record 2: .*not a string"),
    "cut parquet": ("a.parquet", as_parquet(FLAT)[:-9], {"column": "text"}, "not a whole Parquet"),
    "no parquet column": (
        "a.parquet",
        as_parquet(FLAT),
        {"column": "body"},
        "no column 'body'.*'id'.*'text'",
    ),
    "which parquet column": ("a.parquet", as_parquet(FLAT), {}, "2 columns.*'text'"),
    "data as header": (
        "a.csv",
        "id,topic\n1,news\n2,text\n3,arts\n",
        {"column": "text"},
        "no column.*'topic'",
    ),
    "data as header, with an index": ("a.csv", ",a\n0,text\n1,arts\n", {"column": "text"}, "no column.*'a'"),
    "commas in a TSV file": ("a.tsv", "id,text\n1,a\n", {"column": "text"}, "no column.*`format=csv`"),
    "a line as header": ("a.txt", "one\ntwo\ntext\nfour\n", {"column": "text"}, "no column 'text'"),
    "digits as header": (
        "a.csv",
        NUMBERED,
        {"column": 1},
        "also a header.*`column=name:1`.*`column=number:1`",
    ),
    "digits as keys": ("a.jsonl", '{"0": "a", "1": "b"}', {"column": 1}, "`column=name:1`"),
    "CR and blank lines": ("a.txt", "\r".join(TEXTS) + "\n\n", {}, "CR alone"),
    "CR and a few LF": ("a.txt", ("\r".join(TEXTS * 5) + "\n") * 2, {}, "CR alone"),
    "CR in JSON Lines": ("a.jsonl", jsonl(FLAT).replace(b"\n", b"\r"), {"column": "text"}, "CR alone"),
    "one bad byte": ("a.txt", PLAIN * 100 + b"caf\xe9\n" + PLAIN, {}, "a.txt .* line 1201, character 4"),
    "one bad byte, packed": ("a.txt.gz", gzip.compress(PLAIN + b"\xff"), {}, "line 13,"),
    "unknown format": ("a.txt", PLAIN, {"format": "xml"}, "`format=xml`.*parquet"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_refusal_names_the_cause(write, form):
    name, content, options, message = REFUSED[form]
    with pytest.raises(InputError, match=message):
        read(write(name, content), **options)


def test_a_column_by_position_where_its_number_is_a_name(write):
    assert read(write("a.csv", NUMBERED), column="number:2") == ["0", "hallo welt", "guten tag"]


def test_the_first_records_key_holds_in_later_files(write):
    files = write("a.jsonl", '{"id": "1", "text": "a"}'), write("b.jsonl", '{"text": "b", "id": "2"}')
    assert read(files, column=2) == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.zip", as_zip(), "zip"),
        ("a.txt", as_zip(), "zip"),
        ("a.tar", as_tar(), "tar"),
        ("a.tar.gz", gzip.compress(as_tar()), "tar"),
        *(("blob", pack(PLAIN), suffix[1:]) for suffix, pack in PACKERS.items()),
        ("a.tar.zst", PACKERS[".zst"](as_tar()), "tar"),
        ("blob", as_parquet(FLAT), "Parquet"),
    ],
    ids=range(10),
)
def test_a_container_is_refused_by_its_name_under_any_encoding(write, name, content, kind, encoding):
    with pytest.raises(InputError, match=f"is a {kind} file"):
        read(write(name, content), encoding=encoding)


def test_text_that_begins_like_a_container_is_text(write):
    for text in ("MZ is a name", "PAR1 is a gene", "x" * 255 + " mustard"):
        assert read(write("a.txt", text)) == [text]


@pytest.mark.parametrize("suffix", PACKERS)
def test_damage_in_any_stream_is_an_error(write, suffix):
    first, second = PACKERS[suffix](PLAIN), PACKERS[suffix](PLAIN)
    whole = first + second
    assert read(write(f"a.txt{suffix}", whole)) == TEXTS * 2
    # These zstd frames have no checksum, so only their headers can show damage.
    places = [len(first) + i for i in range(4)] if suffix == ".zst" else range(len(whole))
    flipped = [whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :] for at in places]
    outcomes = Counter()
    for damaged in (*flipped, *(whole[:end] for end in range(len(first) + 1, len(whole)))):
        try:
            outcomes["whole"] += 1
            assert read(write(f"a.txt{suffix}", damaged)) == TEXTS * 2
        except InputError:
            outcomes.update(whole=-1, refused=1)
    assert outcomes["whole"] <= 14 < outcomes["refused"]  # Such as a time stamp, which no text depends on.


def test_a_link_is_read_by_its_own_suffix_or_else_by_its_targets(write, tmp_path):
    (tmp_path / "train.jsonl").symlink_to(write("blobs/9f2c", jsonl(FLAT)))
    (tmp_path / "latest").symlink_to(write("a.jsonl.gz", gzip.compress(jsonl(FLAT))))
    assert read([tmp_path / "train.jsonl", tmp_path / "latest"], column="text") == TEXTS * 2
    (tmp_path / "blobs/9f2c").unlink()
    with pytest.raises(InputError, match="train.jsonl is a link to .*9f2c, which does not exist"):
        read(tmp_path, column="text")


def test_linked_folders_are_read_once_and_a_loop_ends(write, tmp_path):
    write("corpus/a.txt", "one"), write("elsewhere/b.txt", "two")
    for link, target in (
        ("corpus/more", "elsewhere"),
        ("corpus/same", "elsewhere"),
        ("elsewhere/up", "corpus"),
    ):
        (tmp_path / link).symlink_to(tmp_path / target)
    assert read(tmp_path / "corpus") == ["one", "two"]


def test_globs(write, tmp_path):
    for name in ("set[1]/train-2.txt", "set[1]/train-1.txt", "set[1]/val.txt", "set[1]/in/train-3.txt"):
        write(name, name[7:])
    assert read(tmp_path / "set[1]/train-*") == ["train-1.txt", "train-2.txt"]
    assert len(read(tmp_path / "set[1]/**/train-*")) == 3 and len(read(tmp_path / "set[1]/**")) == 4
    with pytest.raises(InputError, match="No file matches"):
        read(tmp_path / "*.csv")


def test_a_format_picks_a_folders_files(write, tmp_path):
    write("hub/a.parquet", as_parquet(FLAT)), write("hub/info.json", "{}"), write("parts/0", jsonl(FLAT))
    assert read(tmp_path / "hub", format="parquet", column="text") == TEXTS
    assert read(tmp_path / "parts", format="jsonl", column="text") == TEXTS


@pytest.mark.parametrize("paths", ["", [""], ["a.txt", ""]])
def test_an_empty_path_is_not_the_default_corpus(paths):
    with pytest.raises(InputError, match="`corpus` is empty"):
        Source(paths)


@pytest.mark.parametrize("seed", range(10))
def test_wrapping_keeps_every_word_even_past_the_limit_of_a_line(write, monkeypatch, seed):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 100)
    rng = np.random.default_rng(seed)
    words, width = ["w" * length for length in rng.integers(1, 9, 300)], int(rng.integers(8, 40))
    found = read(write("a.txt", " ".join(words)), wrap=width)
    assert " ".join(found).split() == words and width - 9 <= max(map(len, found)) <= width


def test_wrapping_cuts_text_without_spaces(write):
    assert read(write("a.txt", "今天下雨我们回家"), wrap=3) == ["今天下", "雨我们", "回家"]


def test_every_line_keeps_its_number(write):
    path = write("a.csv", 'id,text\n1,"two\nlines"\n2\n3,\n4,last\n')
    found = Source(path, "text", skip_bad_rows=True).every_line(Counter())
    assert [line[1:] for line in found] == [(2, "two lines"), (4, ""), (5, ""), (6, "last")]


PEAK = """
import sys
from treeheap_jax.text import Source, read_texts
size = sum(map(len, read_texts(Source(sys.argv[1], "text"))))
print(size, [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")][0])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's /proc.")
def test_a_parquet_file_of_1_gb_is_read_in_flat_memory(tmp_path):
    block, peaks = pa.array([f"{i} " + "word " * 199 + "end" for i in range(10_000)]), []
    for blocks in (5, 100):  # In one row group, which is the hard case.
        table, path = pa.table({"text": pa.chunked_array([block] * blocks)}), tmp_path / "large.parquet"
        parquet.write_table(table, path, row_group_size=10**7, compression="none", use_dictionary=False)
        stored = path.stat().st_size
        size, peak = map(int, subprocess.check_output([sys.executable, "-c", PEAK, path]).split())
        path.unlink()
        assert size == blocks * sum(map(len, block.to_pylist()))
        peaks.append(peak * 1024)
    assert stored > 10**9 and peaks[1] - peaks[0] < 30 * 2**20
