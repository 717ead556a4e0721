"""The commands that query a model give a record for each row, work as filters and lose nothing."""

import contextlib
import gzip
import json
import os
import shutil
import sys
import threading

import numpy as np
import pytest

from treeheap_experiments import cli

slow = pytest.mark.slow
LINES = ["of the ____", "", "the ____ of", "and the ____"]
TEXT = "".join(f"{line}\n" for line in LINES).encode()
COMMANDS = ["score", "predict", "embed", pytest.param("translate", marks=slow)]


@pytest.fixture
def run(treeheap, command):
    """A finished run that suits the command."""
    return treeheap.finished("translation" if command == "translate" else "posterior")


@pytest.fixture
def network(treeheap, second_release, command):
    """A finished run whose model suits the command, and has a limit on a line's length."""
    return (
        treeheap.finished("translation") if command == "translate" else second_release.workdirs / "unbroken"
    )


@pytest.fixture
def plain(tmp_path):
    (tmp_path / "plain.txt").write_bytes(TEXT)
    return tmp_path / "plain.txt"


@pytest.fixture
def stdin(monkeypatch):
    """Makes standard input a pipe that holds these bytes."""
    with contextlib.ExitStack() as stack:

        def feed(content):
            reading, writing = os.pipe()
            with open(writing, "wb") as stream:
                stream.write(content)
            monkeypatch.setattr(sys, "stdin", stack.enter_context(open(reading)))

        yield feed


def without(records, *keys):
    return [{key: value for key, value in record.items() if key not in keys} for record in records]


@pytest.mark.parametrize("command", COMMANDS)
def test_an_empty_row_of_a_table_has_its_record(records, command, run, plain, tmp_path):
    expected = without(records(command, run, f"--corpus={plain}"), "file", "line")
    for name, form in (("a.csv", '"{}"\n'), ("a.tsv", "{0}\t{0:.0}\n")):
        (tmp_path / name).write_text("".join(map(form.format, ["text", *LINES])))
        found = records(command, run, f"--corpus={tmp_path / name}", "--column=text")
        assert [record["line"] for record in found] == [2, 3, 4, 5]
        assert without(found, "file", "line") == expected


@pytest.mark.parametrize("command", COMMANDS)
def test_standard_input_and_a_named_pipe_give_a_files_records(records, command, run, plain, stdin, tmp_path):
    expected = without(records(command, run, f"--corpus={plain}"), "file")
    stdin(TEXT)
    assert records(command, run, "--corpus=-") == [record | {"file": "<stdin>"} for record in expected]
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[TEXT], daemon=True).start()
    assert without(records(command, run, f"--corpus={pipe}"), "file") == expected
    stdin(b"")
    assert records(command, run, "--corpus=-") == []


def test_a_pipe_may_be_in_a_named_format(treeheap, records, stdin):
    arguments = "predict", treeheap.finished("posterior"), "--corpus=-"
    table = "".join(f"0,{line}\n" for line in LINES).encode()
    for content, *flags in (
        (table, "--format=csv", "--column=2"),
        (table.replace(b",", b"\t"), "--column=2"),
        ("\n".join(map(json.dumps, LINES)).encode(), "--format=json"),
    ):
        stdin(content)
        assert [record["text"] for record in records(*arguments, *flags)] == LINES
    for content, flag, message in (
        (table, "--column=1", "Name its --format"),
        (table, "--format=parquet", "Name the file itself"),
        (gzip.compress(TEXT), "--json", "is a gz file. Unpack it"),
        (b'<doc id="1">\n', "--json", "markup"),
    ):
        stdin(content)
        outcome = treeheap(*arguments, flag)
        assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


def test_a_filter_answers_before_its_input_ends(treeheap, records, monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as stream, open(writing, "wb", buffering=0) as still_open:
        still_open.write(TEXT * 600)
        monkeypatch.setattr(sys, "stdin", stream)
        found = records("predict", treeheap.finished("posterior"), "--corpus=-", "--max_lines=4")
    assert [record["text"] for record in found] == LINES


@slow
@pytest.mark.parametrize("command", ["score", "predict", "embed", "translate"])
def test_a_long_line_is_named_after_the_earlier_records_or_skipped(
    treeheap, records, command, network, tmp_path
):
    arguments = command, network, f"--corpus={(path := tmp_path / 'a.txt')}", "--model=tree"
    path.write_text("\n".join([*LINES, "", *LINES]))
    expected = records(*arguments)
    path.write_text("\n".join([*LINES, "a " * 9_000 + "____", *LINES]))
    outcome = treeheap(*arguments, "--json")
    assert outcome.status == 2 and f"{path}, line 5: " in outcome.err and "--skip_bad_rows" in outcome.err
    assert [json.loads(line) for line in outcome.out.splitlines()] == expected[:4]
    assert records(*arguments, "--skip_bad_rows") == expected and len(expected) == 9


def test_a_model_that_cannot_answer_is_no_bad_row(treeheap, plain):
    outcome = treeheap("translate", treeheap.finished("posterior"), f"--corpus={plain}", "--skip_bad_rows")
    assert outcome.status == 2 and "does not translate" in outcome.err and "line 1" not in outcome.err


def test_embed_keeps_the_vectors_before_an_error_and_the_earlier_output(treeheap, records, tmp_path):
    arguments = "embed", treeheap.finished("posterior"), f"--corpus={tmp_path / 'a.jsonl'}"
    (tmp_path / "a.jsonl").write_text('"of"\n"the"\n{\n"and"\n')
    (tmp_path / "a.npy").write_text("earlier")
    assert treeheap(*arguments, f"--output={tmp_path / 'a.npy'}", "--overwrite").status == 2
    expected = [record["vector"] for record in records(*arguments, "--max_lines=2")]
    np.testing.assert_allclose(np.load(tmp_path / "a.partial-1.npy"), expected, rtol=1e-6)
    assert (tmp_path / "a.npy").read_text() == "earlier"


@pytest.mark.parametrize(
    ("corpus", "output"),
    [
        ("in/a.tsv", "in/a.tsv"),
        ("in", "in/a.tsv"),
        ("in/*.tsv", "in/a.tsv"),
        ("in/a.tsv", "soft.tsv"),
        ("in/a.tsv", "soft.npy"),
        ("soft.npy", "in/a.tsv"),
        ("in/a.tsv", "hard.tsv"),
        ("in/b.labels.txt", "in/b.npy"),
        ("-", "in/a.tsv"),
        ("in/a.tsv", "run/tree.tsv"),
        ("in/a.tsv", "other/tree.tsv"),
        ("in/a.tsv", "tree.vec"),
        ("in/a.tsv", "hard_tree.tsv"),
    ],
)
def test_embed_replaces_no_input_and_no_file_of_a_run(
    treeheap, contents, tmp_path, monkeypatch, corpus, output
):
    monkeypatch.chdir(tmp_path)
    for name in ("run", "other"):
        shutil.copytree(treeheap.finished("posterior"), name)
    os.mkdir("in")
    for name in ("in/a.tsv", "in/b.labels.txt"):
        (tmp_path / name).write_bytes(TEXT)
    for name, target in {"soft.tsv": "in/a.tsv", "soft.npy": "in/a.tsv", "tree.vec": "run/tree.tsv"}.items():
        os.symlink(target, name)
    os.link("in/a.tsv", "hard.tsv")
    os.link("run/tree.tsv", "hard_tree.tsv")
    before = contents(tmp_path)
    with open("in/a.tsv") as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        outcome = treeheap("embed", "run", f"--corpus={corpus}", f"--output={output}", "--overwrite")
    assert contents(tmp_path) == before
    assert outcome.status == 2 and "would destroy it" in outcome.err


def test_embed_replaces_its_own_output_in_a_workdir(treeheap, tmp_path):
    workdir = shutil.copytree(treeheap.finished("posterior"), tmp_path / "run")
    (workdir / "mine.npy").write_text("earlier")
    assert treeheap("embed", workdir, f"--output={workdir / 'mine.npy'}", "--overwrite").status == 0
    assert len(np.load(workdir / "mine.npy")) == 96


@pytest.mark.parametrize("name", ["plain.txt", "run/scores.csv"])
def test_standard_output_is_not_appended_to_an_input(treeheap, contents, plain, tmp_path, capsys, name):
    workdir = shutil.copytree(treeheap.finished("posterior"), tmp_path / "run")
    before = contents(tmp_path)
    with (tmp_path / name).open("a") as stream, contextlib.redirect_stdout(stream):
        status = cli.run(["score", f"--workdir={workdir}", f"--corpus={plain}"])
    assert contents(tmp_path) == before
    assert status == 2 and "Standard output is" in capsys.readouterr().err


def test_vectors_of_tokens_in_context_do_not_go_into_a_vec_file(treeheap, tmp_path):
    outcome = treeheap("embed", tmp_path, "--text=the the", "--per_token", f"--output={tmp_path / 'a.vec'}")
    assert outcome.status == 2 and f"--output={tmp_path / 'a.npy'}" in outcome.err


def test_the_terminal_leads_with_the_total_nll(treeheap, records, tmp_path):
    (tmp_path / "a.txt").write_text("of the people\nof the xqzzy\n" * 10)
    arguments = "score", treeheap.finished("posterior"), f"--corpus={tmp_path / 'a.txt'}"
    found, (header, *rows) = records(*arguments), treeheap(*arguments).out.splitlines()
    assert header.split()[:2] == ["line", "total_nll"]
    totals = [float(row.split()[1]) for row in rows[:20]]
    assert totals == pytest.approx([record["total_nll"] for record in found], abs=1e-4)
    assert totals[0] < totals[1] and totals[1] > found[1]["nll"]
    means = [row for row in rows if "95% interval" in row]
    assert means[0].startswith("total_nll of a token")
    mean = sum(totals) / sum(record["tokens"] for record in found)
    assert float(means[0].split(": ")[1].split()[0]) == pytest.approx(mean, abs=1e-3)


@pytest.mark.parametrize("command", ["embed", pytest.param("translate", marks=slow)])
def test_each_record_counts_its_unknown_tokens_and_the_summary_adds_them(
    records, command, run, tmp_path, caplog
):
    (tmp_path / "a.txt").write_text("a b\n☃ a ☂\n\n☃\n", "utf-8")
    assert [record["unknown"] for record in records(command, run, "--text=a b")] == [0]
    assert "unknown" not in caplog.text
    found = records(command, run, f"--corpus={tmp_path / 'a.txt'}")
    assert [record["unknown"] for record in found] == [0, 2, 0, 1]
    assert "3 token(s) in 2 of 4 line(s) are unknown" in caplog.text


@slow
def test_a_tokens_record_says_whether_it_is_unknown(records, second_release):
    found = records("embed", second_release.workdirs / "unbroken", "--text=of the☃ of", "--per_token")
    assert [record["unknown"] for record in found] == [0, 0, 1, 0]
