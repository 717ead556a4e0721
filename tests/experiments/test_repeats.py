"""Held-out lines that occur in training, and files from runs that trained on the held-out lines."""

import numpy as np
import pytest

from treeheap_jax.data import corpus as corpora
from treeheap_jax.data.corpus import HELDOUT, TRAINING
from treeheap_jax.errors import InputError
from treeheap_jax.evaluation.event_scores import EventScores
from treeheap_jax.experiments import (
    CalibrationConfig,
    CodecConfig,
    Execution,
    OccurrenceConfig,
    PosteriorConfig,
    SentenceConfig,
    TranslationConfig,
)
from treeheap_jax.experiments.prepare import read_text

slow = pytest.mark.slow


@pytest.fixture
def write(tmp_path):
    def write(name, lines):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def read(cache_dir):
    return lambda config: read_text(config, Execution(cache_dir=cache_dir))


@pytest.mark.parametrize(
    ("kind", "untrained"),
    [
        (PosteriorConfig, [0]),
        (CodecConfig, [0]),
        (CalibrationConfig, [0, 5]),
        (OccurrenceConfig, [0, 5]),
        (SentenceConfig, [0, 5]),
    ],
)
def test_the_products_splits_hold_only_new_lines(write, read, rng, kind, untrained):
    lines = [tuple(rng.choice([*"abcde"], 4)) for _ in range(600)]
    path = write("a.txt", [rng.choice([" ", "  "]).join(line) for line in lines])  # Only tokens count.
    text = read(kind(corpus=path, tokenizer="words"))
    training = {line for at, line in enumerate(lines) if at % 10 not in untrained}
    dev = [at for at in range(0, 600, 10) if lines[at] not in training]
    assert text.corpus.lines_of(HELDOUT).tolist() == dev and 0 < len(dev) < 60
    assert text.facts["dev_lines_in_training"] == text.facts["dev_lines_left_out"] == 60 - len(dev)
    assert len(text.corpus.lines_of(TRAINING)) == 540
    if 5 in untrained:
        sealed = [at for at in range(5, 600, 10) if lines[at] not in training | set(lines[::10])]
        assert text.corpus.lines_of(text.corpus.sealed).tolist() == sealed
    published = read(kind(corpus=path, tokenizer="words", score_repeats=True)).corpus
    assert len(published.lines_of(HELDOUT)) == len(published.lines_of(published.sealed)) == 60


def test_a_pair_is_repeated_if_its_source_is(write, read, caplog):
    rows = [f"s{at}\tt{at}" for at in range(30)]
    rows[0], rows[10] = "s1\tanother translation", "new\tt1"
    text = read(
        TranslationConfig(corpus=write("a.tsv", rows), pair=("1", "2"), tokenizer="words", dedupe=True)
    )
    assert (text.corpus.lines_of(HELDOUT)[::2] // 2).tolist() == [10, 20]
    assert "dedupe" not in caplog.text


def test_a_split_of_nothing_but_repeats_is_refused(write, read):
    with pytest.raises(InputError, match="Every dev line also occurs.*`score_repeats`"):
        read(PosteriorConfig(corpus=write("a.txt", ["a b"] * 30), tokenizer="words"))


def test_chunks_of_long_lines_are_bounded(monkeypatch):
    monkeypatch.setattr(corpora, "_CHUNK_TOKENS", 5)
    corpus = corpora.Corpus.from_lines([[0] * 2, [1] * 3, [2] * 9, [3] * 4, [4] * 2], 5)
    found = [chunk.tokens.tolist() for chunk in corpus.chunks(range(10))]
    assert found == [[0, 0, 1, 1, 1], [2] * 9, [3] * 4, [4] * 2]


@slow
def test_posterior_and_calibration_score_the_same_events_but_for_what_one_trained_on(
    treeheap, write, sentences, tmp_path
):
    lines = list(dict.fromkeys(sentences))
    lines[0], lines[10] = lines[101], lines[105]
    scored = {}
    for command, *flags in (["posterior"], ["calibration", "--readers=naive"]):
        treeheap.results(command, tmp_path / command, f"--corpus={write('a.txt', lines)}", *flags)
        dev = EventScores.load(tmp_path / command / "event_scores.npz").splits["dev"]
        scored[command] = list(zip(dev.line.tolist(), dev.token.tolist(), strict=True))
    assert scored["calibration"][0][0] == 10 and len(scored["calibration"]) == 300
    assert scored["posterior"] == [event for event in scored["calibration"] if event[0] != 10]


@slow
def test_own_files_are_scored_whole_with_the_figure_for_new_lines_beside(
    treeheap, write, sentences, tmp_path
):
    lines = list(dict.fromkeys(sentences))
    files = {
        "corpus": lines[:1000],
        "dev_corpus": lines[990:1040],
        "sealed_corpus": lines[995:1000] + lines[1035:1070],
    }
    flags = [f"--{name}={write(f'{name}.txt', own)}" for name, own in files.items()]
    results = treeheap.results("posterior", tmp_path / "run", *flags, "--open_sealed")
    assert results["data"]["dev_lines_in_training"] == results["data"]["sealed_lines_in_training"] == 10
    rows = {row["split"]: row for row in results["tables"]["new_lines"] if row["model"] == "learned-K16-m4"}
    with np.load(tmp_path / "run/event_scores.npz") as kept:
        for split in ("dev", "sealed"):
            nll = kept[f"{split}_nll"][kept["models"].tolist().index("learned-K16-m4")]
            is_new = kept[f"{split}_line"] >= 10
            assert not is_new.all()
            assert [rows[split]["nll"], rows[split]["new_nll"]] == pytest.approx(
                [nll.mean(), nll[is_new].mean()], rel=1e-5
            )


@slow
@pytest.mark.parametrize(("setting", "name"), [("tree", "tree.tsv"), ("tokenizer", "tokenizer.model")])
def test_a_file_from_a_run_with_other_splits_is_noticed(
    treeheap, read, corpus_file, sentences, caplog, setting, name
):
    given = {"corpus": corpus_file, "pieces": 600, setting: treeheap.finished("posterior") / name}
    assert not [key for key in read(CalibrationConfig(**given, open_sealed=True)).facts if "_saw_" in key]

    facts = read(CalibrationConfig(**given, block_lines=7)).facts
    then, now = (
        {line for at, line in enumerate(sentences) if at // block % 10 not in (0, 5)} for block in (1, 7)
    )
    share = np.mean([line in then - now for at, line in enumerate(sentences) if at // 7 % 10 == 5])
    assert facts[f"{setting}_saw_sealed"] == pytest.approx(share) and share > 0.5
    assert "of this run's dev lines" in caplog.text
    with pytest.raises(InputError, match=f"`{setting}` comes from the run in .* sealed lines"):
        read(CalibrationConfig(**given, block_lines=7, open_sealed=True))
