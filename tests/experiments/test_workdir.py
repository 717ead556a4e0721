import errno
import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from treeheap_jax.storage import results as stored
from treeheap_jax.storage.runs import read_run
from treeheap_jax.storage.workdir import open_workdir


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {name: file.read_bytes() for file in files if (name := str(file.relative_to(folder)))[0] != "."}


@pytest.fixture
def earlier(treeheap, tmp_path):
    """A finished run, which must be untouched when the test ends."""
    workdir = shutil.copytree(treeheap.finished("posterior"), tmp_path / "run")
    before = contents(workdir)
    yield workdir
    assert contents(workdir) == before


def test_a_rerun_needs_no_flag_and_another_run_needs_overwrite(treeheap, tmp_path):
    first = treeheap.read(shutil.copytree(treeheap.finished("posterior"), tmp_path, dirs_exist_ok=True))
    (tmp_path / "scores.csv").write_text("mine")
    assert treeheap.results("posterior", tmp_path)["tables"] == first["tables"]
    assert treeheap.results("pyramid", tmp_path, "--overwrite")["experiment"] == "pyramid"
    assert not (tmp_path / "margins.csv").exists()
    assert (tmp_path / "scores.csv.kept-1").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("posterior", ["--seed=1"], "--seed was 0"),
        ("posterior", ["--max_lines=1400"], "--max_lines was not given"),
        ("pyramid", [], "it was `posterior`"),
        ("posterior", ["--overwrite", "--target_vocab=9999"], "Too little text"),
    ],
)
def test_a_refused_run_loses_nothing(treeheap, earlier, command, flags, message):
    outcome = treeheap(command, earlier, *flags)
    assert outcome.status == 2 and message in outcome.err


def test_a_corpus_is_known_by_its_lines_and_not_by_its_path_or_format(treeheap, tmp_path, sentences):
    def write(lines):
        corpus.write_text("".join(json.dumps({"text": line}) + "\n" for line in lines))

    workdir, corpus = shutil.copytree(treeheap.finished("posterior"), tmp_path / "run"), tmp_path / "a.jsonl"
    before, flags = treeheap.read(workdir), (f"--corpus={corpus}", "--column=text")
    write(sentences)
    assert treeheap.results("posterior", workdir, *flags)["tables"] == before["tables"]
    assert not list(workdir.glob("*.kept-*"))
    write(sentences[1:])
    assert "its corpus had other contents" in treeheap("posterior", workdir, *flags).err


def test_an_error_in_a_plot_loses_no_result(treeheap, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: 1 / 0)
        results = treeheap.results("posterior", tmp_path, draw=True)
    assert results["tables"] == treeheap.read(treeheap.finished("posterior"))["tables"]
    assert "`report` draws them again" in caplog.text and not list(tmp_path.glob("*.png"))
    assert treeheap("verify", tmp_path).status == treeheap("report", tmp_path).status == 0
    assert "<img" in (tmp_path / "report.html").read_text("utf-8")


def test_two_runs_cannot_share_a_workdir(treeheap, earlier):
    with open_workdir(str(earlier), overwrite=False):
        outcome = treeheap("posterior", earlier)
    assert outcome.status == 2 and "Another run is using" in outcome.err


SIGNAL = """
import os, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
from {module} import {owner} as owner
def send(*_, **__):
    os.kill(os.getpid(), signal.{name})
    time.sleep(60)
owner.{function} = send
"""


@pytest.mark.slow
def test_ctrl_c_says_how_to_go_on(treeheap, earlier):
    prelude = SIGNAL.format(module="treeheap_jax", owner="trees", function="spectral_tree", name="SIGINT")
    outcome = treeheap.fresh("posterior", earlier, "--overwrite", "--seed=1", prelude=prelude)
    assert outcome.status == 130 and "same command" in outcome.err and "Traceback" not in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "owner", "function"),
    [("treeheap_jax.text", "cache", "find_repeats"), ("treeheap_jax.storage", "results", "write_results")],
)
def test_a_kill_leaves_nothing_that_passes_for_whole(treeheap, earlier, tmp_path, module, owner, function):
    prelude = SIGNAL.format(module=module, owner=owner, function=function, name="SIGKILL")
    cache = [f"--cache_dir={tmp_path / 'cache'}"] * (owner == "cache")
    assert treeheap.fresh("posterior", earlier, *cache, prelude=prelude).status == -signal.SIGKILL
    again = treeheap.results("posterior", shutil.copytree(earlier, tmp_path / "again"), *cache)
    assert again["tables"] == treeheap.read(earlier)["tables"]


def test_a_kill_at_every_step_of_publishing_leaves_one_whole_run(tmp_path, monkeypatch):
    def publish(root, label):
        with open_workdir(str(root), overwrite=True) as workdir:
            workdir.begin(results := stored.new_results(label, {}))
            for name in ("a.csv", f"{label}.csv", "z.csv"):
                (workdir.out / name).write_text(label)
            workdir.publish(results)

    rename, seen = Path.rename, set()
    for allowed in range(12):
        publish(root := tmp_path / str(allowed), "old")

        def dying(path, target, allowed=allowed, calls=itertools.count()):  # noqa: B008
            if next(calls) >= allowed:
                raise SystemExit
            return rename(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", dying)
            try:
                publish(root, "new")
                seen.add("unbroken")
            except SystemExit:
                seen.add("killed")
        seen.add(label := (run := read_run(root)).results["experiment"])
        assert {run.path(name).read_text() for name in ("a.csv", f"{label}.csv", "z.csv")} == {label}
        with open_workdir(str(root), overwrite=False):  # The next run to come completes the move.
            assert stored.read_results(root)["experiment"] == label
        assert {f.name: f.read_text() for f in root.glob("*.csv")} == dict.fromkeys(
            ("a.csv", f"{label}.csv", "z.csv"), label
        )
    assert seen == {"killed", "unbroken", "old", "new"}


@pytest.mark.slow
@pytest.mark.parametrize("room", [1_000, 20_000])
def test_a_disk_that_takes_no_more(treeheap, earlier, room):
    prelude = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    outcome = treeheap.fresh("posterior", earlier, "--overwrite", "--seed=1", prelude=prelude)
    assert outcome.status == 2 and "Check the space" in outcome.err and "Traceback" not in outcome.err


def test_a_full_disk_during_a_checkpoint(treeheap, earlier, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("numpy.lib.format.write_array_header_2_0", full)
    outcome = treeheap("posterior", earlier)
    assert outcome.status == 2 and "No space left" in outcome.err


@pytest.mark.slow
def test_a_read_only_workdir(treeheap, earlier):
    # Root writes anywhere, so the run gives up that privilege: capset with no capabilities.
    powerless = (
        "import ctypes; assert not ctypes.CDLL(None).capset((ctypes.c_uint * 2)(0x20080522, 0), bytes(24))"
    )
    earlier.chmod(0o555)
    try:
        outcome = treeheap.fresh("posterior", earlier, prelude=powerless if os.geteuid() == 0 else "")
    finally:
        earlier.chmod(0o755)
    assert outcome.status == 2 and "Permission denied" in outcome.err and "Traceback" not in outcome.err


def test_nothing_stored_is_a_pickle(treeheap, cache_dir):
    folders = treeheap.finished("posterior"), treeheap.finished("codec"), cache_dir / "tokens"
    files = {name: data for folder in folders for name, data in contents(folder).items()}
    assert len(files) > 20
    assert not [
        name for name, data in files.items() if data[:2] in (b"\x80\4", b"\x80\5") and data[-1:] == b"."
    ]
