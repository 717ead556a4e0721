"""A run deletes only what a run wrote, commands that read change nothing, and `verify` sees every file."""

import json
import os
import shutil
from importlib import metadata

import pytest

POWERLESS = (
    "import ctypes; assert not ctypes.CDLL(None).capset((ctypes.c_uint * 2)(0x20080522, 0), bytes(24))"
)


@pytest.fixture(params=["today's", "released"])
def run(request, treeheap, release, tmp_path, cache_dir):
    """A finished posterior run, and the arguments that repeat it."""
    if request.param == "released":
        workdir = release.copy("posterior")
        # Another SentencePiece trains another tokenizer, and that makes it another run.
        same = treeheap.read(workdir)["environment"]["sentencepiece"] == metadata.version("sentencepiece")
        return workdir, [*release.arguments("posterior", workdir, cache_dir), f"--overwrite={not same}"]
    workdir = shutil.copytree(treeheap.finished("posterior"), tmp_path / "runs/run")
    return workdir, treeheap.arguments("posterior", workdir)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def edit_json(path, change):
    change(value := json.loads(path.read_text()))
    path.write_text(json.dumps(value, indent=1) + "\n")


def test_overwrite_keeps_a_results_json_of_the_users_own(treeheap, tmp_path):
    write(tmp_path / "results.json", '{"accuracy": 0.9}')
    assert treeheap("posterior", tmp_path).status == 2
    assert treeheap.results("posterior", tmp_path, "--overwrite")["experiment"] == "posterior"
    assert (tmp_path / "results.json.kept-1").read_text() == '{"accuracy": 0.9}'


def test_a_rerun_keeps_what_was_edited_or_added(treeheap, run):
    workdir, arguments = run
    whole = (workdir / "tree.tsv").read_text()
    edited = {"tree.tsv": "1" + whole[1:], "scores.csv": "mine", "scales.png": "my drawing"}
    added = {
        "notes.txt": "a",
        "checkpoints/notes.txt": "b",
        "checkpoints/mine/x": "c",
        "checkpoints/posterior/y": "d",
    }
    for name, text in (edited | added).items():
        write(workdir / name, text)
    edit_json(workdir / "results.json", lambda results: results.update(remark="mine"))
    assert treeheap.exactly(*arguments).status == 0
    assert {name: (workdir / name).read_text() for name in added} == added
    assert {name: (workdir / f"{name}.kept-1").read_text() for name in edited} == edited
    assert json.loads((workdir / "results.json.kept-1").read_text())["remark"] == "mine"
    assert (workdir / "tree.tsv").read_text() == whole and treeheap("verify", workdir).status == 0


def test_a_rerun_of_an_untouched_run_leaves_nothing_behind(treeheap, tmp_path):
    workdir = shutil.copytree(treeheap.finished("codec"), tmp_path / "run")
    of_training = *workdir.glob(".trained/**/*"), *workdir.glob("tensorboard/*/*.steps.*")
    trained = {path.relative_to(workdir).as_posix() for path in of_training}
    recorded = treeheap.results("codec", workdir)["file_sha256"]
    found = {path.relative_to(workdir).as_posix() for path in workdir.rglob("*") if path.is_file()}
    assert found - {".lock"} - trained == {*recorded, "results.json"}


def test_a_record_cannot_make_a_rerun_delete_outside_its_workdir(treeheap, tmp_path):
    workdir = shutil.copytree(treeheap.finished("posterior"), tmp_path / "run")
    outside = shutil.copy(workdir / "tree.tsv", tmp_path / "tree.tsv")
    (workdir / "checkpoints").rename(tmp_path / "elsewhere")
    (workdir / "checkpoints").symlink_to(tmp_path / "elsewhere")
    digest = treeheap.read(workdir)["file_sha256"]["tree.tsv"]
    names = dict.fromkeys(["../tree.tsv", str(outside)], digest)
    edit_json(workdir / "results.json", lambda results: results["file_sha256"].update(names))
    treeheap.results("posterior", workdir)
    assert outside.exists() and (tmp_path / "elsewhere/posterior/manifest.json").exists()


@pytest.mark.parametrize("name", [".complete/mine.txt", ".partial/out/mine.txt", ".partial/mine.txt"])
def test_a_run_keeps_hidden_folders_of_the_users_own(treeheap, tmp_path, name):
    write(tmp_path / name, "mine")
    outcome = treeheap("posterior", tmp_path)
    assert (tmp_path / name).read_text() == "mine"
    assert outcome.status == 0 if name == ".partial/mine.txt" else "No run wrote" in outcome.err


def test_an_edited_report_is_kept(treeheap, tmp_path):
    arguments = "report", treeheap.finished("posterior"), f"--output={tmp_path / 'page.html'}"
    assert [treeheap(*arguments).status for _ in range(2)] == [0, 0] and len(list(tmp_path.iterdir())) == 1
    (tmp_path / "page.html").write_bytes((tmp_path / "page.html").read_bytes().replace(b"<h1>", b"<h1>My "))
    assert treeheap(*arguments).status == 0 and b"<h1>My " in (tmp_path / "page.html.kept-1").read_bytes()


@pytest.mark.parametrize("command", ["verify", "report", "predict"])
def test_commands_that_read_change_nothing(treeheap, release, contents, tmp_path, command):
    root = release.copy("calibration" if command == "predict" else "posterior").parent
    for folder in (root, *root.iterdir(), root / "thesis"):
        write(folder / ".complete/chapter.txt", "mine")
        write(folder / ".partial/draft.txt", "mine")
    before = contents(root)
    flags = {
        "report": [f"--output={tmp_path / 'page.html'}"],
        "predict": ["--text=of ____ people", "--reader=naive"],
    }
    assert treeheap(command, root, *flags.get(command, [])).status == 0
    assert contents(root) == before


@pytest.mark.slow
def test_they_work_on_a_read_only_copy_of_a_run_that_was_killed_while_publishing(
    treeheap, release, contents, tmp_path, monkeypatch
):
    workdir = release.copy("calibration")
    (workdir / ".complete").mkdir()
    for name in ("results.json", "tokenizer.model", "tree.tsv"):
        (workdir / name).rename(workdir / ".complete" / name)
    for path in (workdir, *workdir.rglob("*")):
        path.chmod(0o555)
    before = contents(workdir)
    monkeypatch.chdir(tmp_path)
    for command, *flags in (["predict", "--text=of ____ people", "--reader=naive"], ["verify"], ["report"]):
        outcome = treeheap.fresh(command, workdir, *flags, prelude=POWERLESS if os.geteuid() == 0 else "")
        assert outcome.status == 0, outcome.err
    assert contents(workdir) == before and (tmp_path / "report.html").exists()


def truncate(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def about(change):
    return lambda path: edit_json(path, lambda manifest: change(manifest["about"]))


MANIFEST = "checkpoints/posterior/manifest.json"


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("tree.tsv", truncate),
        ("flags.txt", truncate),
        ("scales.png", truncate),
        ("scores.csv", truncate),
        ("margins.csv", os.remove),
        ("results.json", lambda path: edit_json(path, lambda results: results.update(remark=1))),
        (MANIFEST, about(lambda about: about.update(depth=3))),
        (MANIFEST, about(lambda about: about.pop("kind"))),
    ],
)
def test_verify_names_any_file_that_is_missing_or_altered(treeheap, run, name, damage):
    workdir, _ = run
    damage(workdir / name)
    outcome = treeheap("verify", workdir)
    assert outcome.status == 1 and name in outcome.err


@pytest.mark.parametrize(
    ("name", "pattern", "change"),
    [("calibration", "naive", {"contexts": 3}), ("distortion", "evidence_fold*", {"seed": 5})],
)
def test_the_labels_of_a_released_checkpoint_are_checked_too(release, name, pattern, change):
    from treeheap_jax.storage import runs

    (manifest,) = (workdir := release.copy(name)).glob(f"checkpoints/{pattern}/manifest.json")
    assert list(runs.problems(runs.read_run(workdir))) == []
    about(lambda about: about.update(change))(manifest)
    assert list(runs.problems(runs.read_run(workdir))) == [f"{manifest} is truncated or altered."]


@pytest.mark.parametrize("where", ["half", "deeper/half"])
def test_verify_names_a_half_copied_run_beside_a_whole_one(treeheap, run, where):
    workdir, _ = run
    shutil.copytree(workdir, workdir.parent / where, ignore=shutil.ignore_patterns("results.json", "t*"))
    outcome = treeheap("verify", workdir.parent)
    assert outcome.status == 1 and f"{where} is unfinished" in outcome.err


@pytest.mark.parametrize("name", ["run[1]", "back\\slash"])
def test_a_workdir_may_look_like_a_pattern(treeheap, tmp_path, name):
    results = treeheap.results("codec", tmp_path / name, "--checkpoint_seconds=0")
    assert results["checkpoints"] == treeheap.read(treeheap.finished("codec"))["checkpoints"]
    assert treeheap("verify", tmp_path).status == 0 and [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["model ", "two\nlines"])
def test_a_value_that_a_flagfile_would_change_is_refused(treeheap, tmp_path, text, name):
    (tmp_path / name).write_bytes(text.tokenizer.model)
    outcome = treeheap("posterior", tmp_path / "run", f"--tokenizer={tmp_path / name}")
    assert outcome.status == 2 and "--tokenizer ends in a space or holds a line break" in outcome.err
    assert not (tmp_path / "run").exists()
