"""Every experiment on the user's own dev and sealed files, with whole words."""

from functools import cache

import numpy as np
import pytest

from treeheap_experiments.output.rows import mean_of
from treeheap_jax.experiments import Execution, PosteriorConfig
from treeheap_jax.experiments.prepare import read_text
from treeheap_jax.storage import checkpoints

slow = pytest.mark.slow
OPEN = ("--open_sealed",)
FLAGS = {
    "posterior": OPEN,
    "pyramid": OPEN,
    "numerics": ("--context_vocab=64", "--depth=4"),
    "calibration": ("--readers=temperature,backoff,kneser_ney", "--contexts=2", "--orders=3", *OPEN),
    "codec": ("--topology=learned",),
    "distortion": (),
    "occurrence": OPEN,
}


@pytest.fixture(scope="module")
def files(tmp_path_factory, sentences):
    """Flags for a dev and a sealed file, and for versions of each in which some lines are changed."""
    folder, flags = tmp_path_factory.mktemp("splits"), {}
    for name, lines in (
        ("corpus", sentences[:1200]),
        ("dev_corpus", sentences[1200:1350]),
        ("sealed_corpus", sentences[1350:]),
    ):
        changed = ["of the of the zebra and the people of the United States to the"] * 20 + lines[20:]
        for key, own in ((name, lines), (f"changed {name}", changed)):
            (folder / f"{key}.txt").write_text("\n".join(own), encoding="utf-8")
            flags[key] = f"--{name}={folder / f'{key}.txt'}"
    return flags


@pytest.fixture(scope="module")
def run(treeheap, files, tmp_path_factory):
    """Returns the workdir of a command on the three files. The tests share it."""

    @cache
    def run(command, *more):
        paths = [files[name] for name in ("corpus", "dev_corpus", "sealed_corpus")]
        flags = *paths, "--tokenizer=words", "--max_tokens=40", *FLAGS[command], *more
        treeheap.results(command, workdir := tmp_path_factory.mktemp(command), *flags)
        return workdir

    return run


@pytest.fixture(autouse=True)
def numerics_without_cases(monkeypatch):
    """The cases train and keep nothing. What is checked here is the run's tree and its dev scores."""
    for name in ("posterior", "pyramid", "codec"):
        monkeypatch.setattr(f"treeheap_jax.experiments.numerics.run.{name}_cases", lambda *_: [])


def arrays(workdir):
    found = {path.name: checkpoints.load(path).arrays for path in workdir.glob("checkpoints/*")}
    return {(model, name): array.tobytes() for model, own in found.items() for name, array in own.items()}


def scores(workdir):
    with np.load(workdir / "event_scores.npz") as kept:
        return {name: kept[name].tobytes() for name in kept if name.endswith("_nll")}


@slow
@pytest.mark.parametrize("command", FLAGS)
def test_a_changed_sealed_line_changes_no_trained_value(run, files, command):
    before, after = (
        run(command),
        run(command, files["changed sealed_corpus"]),
    )
    assert arrays(after) == arrays(before)
    for name in ("tree.tsv", "tokenizer.model"):
        assert (after / name).read_bytes() == (before / name).read_bytes()
    changed = [name for name, value in scores(after).items() if value != scores(before)[name]]
    expected = {"numerics": [], "codec": ["test_nll"], "distortion": ["test_nll"]}.get(
        command, ["sealed_nll"]
    )
    assert changed == expected and (after / "sealed_openings.log").exists() == bool(expected)


@slow
@pytest.mark.parametrize("command", FLAGS)
def test_a_changed_dev_line_changes_no_count(treeheap, run, files, command):
    before, after = run(command), run(command, files["changed dev_corpus"])
    changed = {name for (model, name), value in arrays(after).items() if value != arrays(before)[model, name]}
    # A reader's weights are fitted on dev, and its probe is taken from there.
    assert all(command == "calibration" and name.startswith(("params.", "probe.")) for name in changed)
    assert treeheap.read(after)["data"]["train_pairs"] == treeheap.read(before)["data"]["train_pairs"]
    for name in ("tree.tsv", "tokenizer.model"):
        assert (after / name).read_bytes() == (before / name).read_bytes()
    assert scores(after)["dev_nll"] != scores(before)["dev_nll"]


@slow
def test_words_are_stored_and_serve_predict_and_another_run(treeheap, run):
    workdir = run("calibration")
    outcome = treeheap("predict", workdir, "--text=the zebra people of the ____ States", "--top=1")
    assert "United" in outcome.out.split("by context")[0] and treeheap("verify", workdir).status == 0
    first = run("posterior")
    again = run(
        "posterior",
        f"--tokenizer={first / 'tokenizer.model'}",
        f"--tree={first / 'tree.tsv'}",
    )
    assert treeheap.read(again)["tables"] == treeheap.read(first)["tables"]


def test_a_dev_file_of_unknown_words_is_warned_of(tmp_path, corpus_file, cache_dir, caplog):
    for name in ("dev.txt", "copy.txt"):
        (tmp_path / name).write_text("the Zebra Okapi Quagga", "utf-8")
    own = {"dev_corpus": tmp_path / "dev.txt", "sealed_corpus": tmp_path / "copy.txt"}
    read_text(PosteriorConfig(corpus=corpus_file, tokenizer="words", **own), Execution(cache_dir=cache_dir))
    assert "75% of the tokens of `dev_corpus` are unknown" in caplog.text and "same text" in caplog.text


@slow
def test_less_training_text_leaves_the_dev_file_whole(treeheap, run):
    data = treeheap.read(run("posterior", "--max_lines=100"))["data"]
    assert (data["lines"], data["dev_lines"], data["sealed_lines"]) == (400, 150, 150)


@slow
@pytest.mark.parametrize("command", ["codec", "distortion"])
def test_a_codec_without_a_test_says_so(treeheap, files, command, tmp_path):
    results = treeheap.results(command, tmp_path, files["corpus"], files["dev_corpus"])
    assert "test figures are blank" in results["notes"][0] and treeheap("report", tmp_path).status == 0
    tables = results["tables"]
    dev, test = (
        (("runs", "dev_nll"), ("runs", "test_nll"))
        if command == "codec"
        else (("dev_parts", "total"), ("parts", "total"))
    )
    assert np.isfinite(mean_of(tables[dev[0]], dev[1])) and np.isnan(mean_of(tables[test[0]], test[1]))


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("posterior", ["--open_sealed"], "no sealed lines"),
        ("calibration", ["--open_sealed", "--dev_corpus=dev.txt"], "no sealed lines"),
        ("posterior", ["--block_lines=2000"], "lower --block_lines"),
        ("posterior", ["--tokenizer=word"], "--tokenizer is words, chars, bytes or a file"),
        ("posterior", ["--dev_corpus="], "--dev_corpus is empty"),
        ("codec", ["--sealed_corpus=/no/such.txt"], "does not exist"),
    ],
)
def test_refusals(treeheap, tmp_path, command, flags, message):
    outcome = treeheap(command, tmp_path, *flags)
    assert outcome.status == 2 and message in outcome.err
