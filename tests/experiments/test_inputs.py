"""A run never replaces, deletes or renames a file that it reads."""

import shutil

import pytest


@pytest.fixture
def earlier(treeheap, tmp_path):
    return shutil.copytree(treeheap.finished("posterior"), tmp_path / "run")


@pytest.fixture
def refused(treeheap, contents):
    def check(command, workdir, flag, name, *flags):
        before = contents(workdir)
        outcome = treeheap(command, workdir, f"--{flag}={workdir / name}", *flags)
        assert outcome.status == 2 and f"reads {workdir / name} for --{flag}," in outcome.err, outcome.err
        assert contents(workdir) == before | {".lock": b""} or contents(workdir) == before

    return check


@pytest.mark.parametrize(
    ("command", "flag", "name"),
    [
        ("sentence", "corpus", "samples.csv"),
        ("translation", "corpus", "translations.csv"),
        ("posterior", "dev_corpus", "scores.csv"),
        ("posterior", "sealed_corpus", "sealed_scores.csv"),
        ("posterior", "corpus", "checkpoints/text.txt"),
        ("posterior", "tokenizer", "tokenizer.model"),
        ("posterior", "tree", "tree.tsv"),
        ("posterior", "flagfile", "flags.txt"),
        ("posterior", "plugins", "checkpoints/mine.py"),
    ],
)
def test_a_users_file_with_a_results_name_is_refused(refused, tmp_path, own_registries, command, flag, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("# Mine\n")
    refused(command, tmp_path, flag, name)


def test_a_sweep_refuses_a_corpus_with_the_name_of_its_table(refused, tmp_path, corpus_file):
    shutil.copy(corpus_file, tmp_path / "trials.csv")
    refused("sweep posterior", tmp_path, "corpus", "trials.csv", "--over=alpha=1,2", "--format=txt")


def test_a_file_that_a_folder_or_a_nested_flagfile_names_is_refused_too(treeheap, tmp_path):
    (workdir := tmp_path / "run").mkdir()
    (workdir / "scores.csv").write_text("text\nA line.\n")
    assert "scores.csv for --corpus" in treeheap("posterior", workdir, f"--corpus={workdir}").err
    (workdir / "flags.txt").write_text("--seed=1\n")
    (outer := tmp_path / "outer.flags").write_text(f"--flagfile={workdir / 'flags.txt'}\n")
    assert "flags.txt for --flagfile" in treeheap("posterior", workdir, f"--flagfile={outer}").err


@pytest.mark.parametrize(
    ("command", "flag", "name", "flags"),
    [
        ("pyramid", "corpus", "margins.csv", []),
        ("posterior", "tree", "tree.tsv", ["--depth=2"]),
        ("posterior", "tree", "tree.tsv", ["--context_vocab=32"]),
        ("sweep posterior", "tokenizer", "tokenizer.model", ["--over=alpha=1,2"]),
    ],
)
def test_a_file_that_would_go_with_the_earlier_run_is_refused(refused, earlier, command, flag, name, flags):
    refused(command, earlier, flag, name, "--overwrite", *flags)


def test_an_edited_flagfile_of_the_run_is_refused(refused, earlier):
    (earlier / "flags.txt").write_text("# My notes\n" + (earlier / "flags.txt").read_text())
    refused("posterior", earlier, "flagfile", "flags.txt")


def test_a_run_may_reuse_its_own_flags_tokenizer_and_tree(treeheap, earlier):
    files = {"tokenizer": earlier / "tokenizer.model", "tree": earlier / "tree.tsv"}
    before, flagfile = [path.read_bytes() for path in files.values()], f"--flagfile={earlier / 'flags.txt'}"
    reused = [f"--{flag}={path}" for flag, path in files.items()]
    first = treeheap.results("posterior", earlier, flagfile, *reused, "--overwrite", "--alpha=1")
    assert treeheap.results("posterior", earlier, flagfile)["tables"] == first["tables"]
    assert [path.read_bytes() for path in files.values()] == before and not list(earlier.glob("*.kept-*"))


def test_a_corpus_may_lie_in_the_workdir_and_a_tree_outlives_its_editing(treeheap, tmp_path, sentences):
    (corpus := tmp_path / "samples.csv").write_text("\n".join(sentences), encoding="utf-8")
    flags = f"--corpus={corpus}", "--format=txt"  # Only `sentence` has a table of that name.
    treeheap.results("posterior", tmp_path, *flags)
    tree = (tmp_path / "tree.tsv").read_bytes()
    corpus.write_text("\n".join(sentences[100:]), encoding="utf-8")
    reused = f"--tree={tmp_path / 'tree.tsv'}", f"--tokenizer={tmp_path / 'tokenizer.model'}"
    treeheap.results("posterior", tmp_path, *flags, *reused, "--overwrite")
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.kept-*")} == {"tree.tsv.kept-1": tree}
