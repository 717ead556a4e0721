"""`evaluate` repeats a run's figures on its dev lines, and compares only what can be compared."""

import json
import math
import shutil

import numpy as np
import pytest
import sacrebleu
from scipy import stats

import treeheap_jax
from treeheap_experiments.output.rows import select
from treeheap_jax.errors import InputError
from treeheap_jax.experiments import EvaluateConfig, run_evaluate

slow = pytest.mark.slow
COMPARED = "workdir against model against_model split measure unit value against_value mean low high lines"


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def evaluated(workdir, corpus, **settings):
    return run_evaluate(EvaluateConfig(workdir=workdir, corpus=corpus, resamples=50, **settings))


def kept(workdir):
    with np.load(workdir / "event_scores.npz") as stored:
        return dict(stored)


@pytest.fixture(scope="module")
def new_text(sentences, tmp_path_factory):
    """Short lines that no run has seen."""
    lines = [" ".join(["And", *line.split()[2:8]]) for line in sentences[710:750]]
    return write(tmp_path_factory.mktemp("new") / "new.txt", lines)


@pytest.fixture(scope="module")
def released(second_release):
    """A posterior and a reader with one tokenizer, and a network of the next token."""
    return [second_release.workdirs / name for name in ("posterior", "calibration", "unbroken")]


@pytest.fixture(scope="module")
def output(treeheap, released, new_text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated") / "run"
    flags = f"--corpus={new_text}", f"--output={folder}", "--resamples=50", "--score_repeats"
    outcome = treeheap("evaluate", ",".join(map(str, released)), *flags)
    assert outcome.status == 0 and "`calibration/kneser_ney` has the lowest NLL" in outcome.out, outcome.err
    return folder


def test_the_dev_lines_of_released_runs_get_their_figures(treeheap, release, released, sentences, tmp_path):
    posterior, reader, network = (treeheap.read(run)["tables"] for run in released)
    found = evaluated(released, write(tmp_path / "dev.txt", sentences[:700:10]))
    expected = [
        *select(posterior["scores"], arm="learned", bins=4, contexts=4),
        *select(reader["readers"], reader="kneser_ney", split="dev"),
        *network["runs"],
    ]
    assert [row["nll"] for row in found.runs] == pytest.approx([row["nll"] for row in expected], abs=1e-4)
    assert [row["tokens"] for row in found.runs] == [300, 300, network["runs"][0]["tokens"]]
    training = {line for number, line in enumerate(sentences[:700]) if number % 10}
    repeated = [line in training for line in sentences[:700:10]]
    assert found.scores.splits["dev"].repeated.tolist() == repeated and any(repeated)

    first = release.workdirs / "posterior"
    (row,) = evaluated(first, write(tmp_path / "dev.txt", sentences[:200:10])).runs
    (expected,) = select(treeheap.read(first)["tables"]["scores"], arm="learned", bins=16, contexts=4)
    assert (row["nll"], row["tokens"]) == (pytest.approx(expected["nll"], abs=1e-4), 120)


def test_a_runs_dev_corpus_gets_its_very_scores_wherever_the_run_lies(treeheap, sentences, tmp_path):
    training, dev = (
        write(tmp_path / "a.txt", sentences[:400]),
        write(tmp_path / "dev.txt", sentences[395:440]),
    )
    options = "--tokenizer=words", "--window=2", "--event_window=3", "--alpha=1", "--depth=2"
    options += "--smoothing=scale", "--contexts=3", "--event_contexts=2"
    treeheap.results(
        "posterior", run := tmp_path / "old", f"--corpus={training}", f"--dev_corpus={dev}", *options
    )
    found = evaluated(run := run.rename(tmp_path / "new"), dev)
    (same,) = treeheap_jax.compare(found, run, resamples=50)
    assert max(abs(same.low), abs(same.high)) < 1e-5 and same.repeated_lines >= 4
    assert found.runs[0]["new_nll"] == pytest.approx(same.against_value, abs=1e-5)
    scores = treeheap_jax.load(run).score(sentences[395:440])
    assert sum(line["events"] for line in scores) == treeheap.read(run)["data"]["eligible_events"]
    assert "also occur in the training text" in found.notes[0]
    write(training, sentences[:399])
    again = evaluated(run, dev)
    assert again.runs[0]["nll"] == found.runs[0]["nll"] and "Its corpus has changed" in again.notes[0]


@slow
@pytest.mark.parametrize(
    "run", ["sentence --seeds=1,2 --events=100000", "sentence --task=next", "calibration"]
)
def test_the_dev_lines_of_a_runs_own_split_get_its_figures(treeheap, sentences, tmp_path, run):
    workdir = treeheap.finished(*run.split())
    tokenizer, cut = treeheap_jax.load(workdir).tokenizer, treeheap.read(workdir)["flags"]["max_tokens"]
    tokens = [tuple(tokenizer.encode(line)[:cut]) for line in sentences]
    training = {line for number, line in enumerate(tokens) if number % 5}
    dev = [line for line, ids in zip(sentences[::10], tokens[::10], strict=True) if ids not in training]
    found, scores = evaluated(workdir, write(tmp_path / "dev.txt", dev), max_tokens=cut), kept(workdir)
    assert [model.full_name for model in found.scores.models] == list(treeheap.read(workdir)["checkpoints"])
    for row, model, tokens in zip(found.runs, found.scores.models, found.scores.tokens_by_model, strict=True):
        labels = treeheap_jax.load(workdir, model.full_name).stored.labels
        name = "{reader}-{tree}-m{contexts}".format(**labels) if run == "calibration" else model.full_name
        expected = scores["dev_nll"][scores["models"].tolist().index(name)]
        np.testing.assert_array_equal(tokens.token, scores["dev_token"])
        np.testing.assert_allclose(tokens.nll[0], expected, atol=1e-4, rtol=0)
        assert row["low"] < row["nll"] == pytest.approx(expected.mean(), abs=1e-5)


@slow
def test_translators_get_their_runs_figures_and_sacrebleus(treeheap, pairs_file, tmp_path):
    workdir, folder = treeheap.finished("translation"), tmp_path / "out"
    dev = write(tmp_path / "dev.tsv", pairs_file.read_text().splitlines()[::10])
    assert "--pair" in treeheap("evaluate", workdir, f"--corpus={dev}", f"--output={folder}").err
    outcome = treeheap(
        "evaluate", workdir, f"--corpus={dev}", f"--output={folder}", "--pair=1,2", "--resamples=50"
    )
    assert outcome.status == 0 and "BLEU" in outcome.out, outcome.err
    found, run = (treeheap.read(place)["tables"] for place in (folder, workdir))
    for row, expected in zip(found["runs"], select(run["runs"], split="dev"), strict=True):
        keys = "model", "seed", "tokens", "nll", "bleu", "chrf"
        assert [row[key] for key in keys] == pytest.approx([expected[key] for key in keys], abs=1e-5)
        written = select(found["translations"], model=row["model"])
        texts = [[line[key] for line in written] for key in ("translation", "reference")]
        assert row["bleu"] == pytest.approx(sacrebleu.corpus_bleu(texts[0], texts[1:]).score)
    for expected in select(run["comparisons"], split="dev"):
        (row,) = select(found["comparisons"], measure=expected["measure"], against_model=expected["against"])
        keys = "mean", "low", "high"
        assert [row[key] for key in keys] == pytest.approx([expected[key] for key in keys], abs=1e-4)


def test_the_output_is_an_ordinary_workdir(treeheap, records, output, tmp_path):
    tables = treeheap.read(output)["tables"]
    assert {"runs.csv", "comparisons.csv", "scores_gap.png", "scores_next.pdf"} <= {
        *treeheap.read(output)["files"]
    }
    assert treeheap("verify", output).status == 0
    assert treeheap("report", output, f"--output={tmp_path / 'page.html'}").status == 0
    assert "calibration/kneser_ney" in (tmp_path / "page.html").read_text("utf-8")
    compared = records(
        "compare", output, "--model=posterior/posterior,calibration/kneser_ney", "--resamples=50"
    )
    assert [list(row) for row in tables["comparisons"]] == [[*COMPARED.split(), "repeated_lines"]] * 2
    for row, expected in zip(tables["comparisons"], compared, strict=True):
        assert [row[key] for key in COMPARED.split()[4:]] == [expected[key] for key in COMPARED.split()[4:]]
    assert tables["comparisons"][0]["mean"] == pytest.approx(
        tables["runs"][1]["nll"] - tables["runs"][0]["nll"]
    )
    assert (
        treeheap.exactly(
            "evaluate", f"--flagfile={output / 'flags.txt'}", f"--output={tmp_path / 'b'}"
        ).status
        == 0
    )
    assert treeheap.read(tmp_path / "b")["tables"] == tables


def test_gaps_are_not_compared_with_next_tokens(treeheap, output):
    results = treeheap.read(output)
    assert [row["task"] for row in results["tables"]["runs"]] == ["gap", "gap", "next"]
    assert "tree" not in {
        row[key] for row in results["tables"]["comparisons"] for key in ("model", "against_model")
    }
    assert any("not compared" in note for note in results["notes"])
    outcome = treeheap("compare", output, "--model=unbroken/tree,posterior/posterior")
    assert outcome.status == 2 and "one predicts next tokens, and the other hidden tokens" in outcome.err


def test_other_tokenizers_compare_by_line_and_few_targets_do_not_win(treeheap, released, new_text, tmp_path):
    treeheap.results(
        "posterior", few := tmp_path / "few", "--tokenizer=words", "--target_vocab=2", "--depth=2"
    )
    lines, workdirs = new_text.read_text("utf-8").splitlines(), [few, treeheap.finished("posterior")]
    totals, costs = [], []
    for workdir in workdirs:
        scores = treeheap_jax.load(workdir).score(lines, per_token=True)
        totals.append(np.mean([score["total_nll"] for score in scores]))
        costs.append([])
        for line, score in zip(lines, scores, strict=True):
            known = "".join(token["token"] for token in score["per_token"] if token["nll"] is not None)
            spelled = len(line.encode()) + 1 - len(known.replace("▁", " ").encode())
            costs[-1].append(score["nll"] + math.log(256) * (spelled - score["scored"] * (workdir == few)))
    found = evaluated(workdirs, new_text)
    (row,) = found.comparisons
    assert (row.measure, row.unit, row.lines) == ("line_nll", "line", len(lines))
    assert (row.value, row.against_value) == pytest.approx(np.mean(costs, 1), rel=1e-6)
    assert totals[0] < totals[1] and row.high < 0
    assert "their tokenizer differs" in " ".join(found.notes) and "pseudo-likelihood" in " ".join(found.notes)


def test_minimal_pairs_count_the_good_sentences_with_the_lower_total_nll(
    treeheap, released, new_text, tmp_path
):
    good = new_text.read_text("utf-8").splitlines()
    bad = [" ".join(line.split()[::-1]) for line in good[:-3]] + good[-3:]
    rows = [
        json.dumps({"sentence_good": a, "sentence_bad": b})
        for a, b in zip([*good, "a"], [*bad, ""], strict=True)
    ]
    flags = (
        f"--corpus={write(tmp_path / 'pairs.jsonl', rows)}",
        f"--output={tmp_path / 'out'}",
        "--resamples=50",
    )
    workdirs = ",".join(map(str, released[1:]))
    outcome = treeheap("evaluate", workdirs, *flags, "--minimal_pairs=good,bad")
    assert outcome.status == 2 and "--minimal_pairs" in outcome.err and "sentence_good" in outcome.err
    outcome = treeheap("evaluate", workdirs, *flags, "--minimal_pairs=sentence_good,sentence_bad")
    assert outcome.status == 0 and "1 pair(s) with a blank side" in outcome.out, outcome.err
    tables, shares = treeheap.read(tmp_path / "out")["tables"], []
    for row, workdir in zip(tables["runs"], released[1:], strict=True):
        model = treeheap_jax.load(workdir)
        right = sum(
            a["total_nll"] < b["total_nll"] for a, b in zip(model.score(good), model.score(bad), strict=True)
        )
        shares.append(right / 40)
        z = stats.norm.ppf(0.975)
        half = z * math.sqrt(right * (40 - right) / 40 + z**2 / 4)
        wilson = [(right + z**2 / 2 + side * half) / (40 + z**2) for side in (-1, 1)]
        assert [row[key] for key in ("accuracy", "low", "high")] == pytest.approx([shares[-1], *wilson])
        assert (row["pairs"], row["ties"]) == (40, 3)
    (lead,) = tables["comparisons"]
    assert (lead["measure"], lead["mean"]) == ("accuracy", pytest.approx(shares[0] - shares[1]))
    assert lead["low"] < lead["mean"] < lead["high"]


def test_no_run_and_no_input_is_changed(treeheap, released, new_text, output, contents, tmp_path):
    run, other = (shutil.copytree(folder, tmp_path / folder.name) for folder in (released[0], output))
    before, corpus = contents(tmp_path), f"--corpus={new_text}"
    for flags, message in (
        ((corpus, f"--output={run}", "--overwrite"), "overlaps the run"),
        ((corpus, f"--output={run / 'inside'}"), "overlaps the run"),
        ((corpus, f"--output={tmp_path}"), "overlaps the run"),
        ((corpus, f"--output={other}"), "Choose another --output"),
        (
            (f"--corpus={other / 'runs.csv'}", "--column=name", f"--output={other}", "--overwrite"),
            "would replace",
        ),
    ):
        outcome = treeheap("evaluate", run, *flags)
        assert outcome.status == 2 and message in outcome.err
    assert contents(tmp_path) == before
    before = contents(run)
    assert (
        treeheap("evaluate", run, corpus, f"--output={other}", "--overwrite", "--score_repeats").status == 0
    )
    assert contents(run) == before and treeheap.read(other)["tables"]["comparisons"] == []


def test_a_folder_gives_the_runs_that_can_score_and_a_name_picks_their_models(release, new_text):
    found = evaluated(release.workdirs, new_text, model=["posterior", "naive", "compact"], score_repeats=True)
    assert [row["name"] for row in found.runs] == ["calibration/naive", "posterior/posterior"]


@pytest.mark.parametrize(
    ("run", "text", "settings", "message"),
    [
        ("unbroken", "of the", {"model": "lstm"}, "Choose from tree-seed0"),
        ("unbroken", "a\tb", {"pair": ["1", "2"]}, "does not translate"),
        ("unbroken", "a\tb", {"minimal_pairs": ["1"]}, "two different columns"),
        ("unbroken", "of\n" + "a " * 9_000, {}, "a.txt, line 2: A line has 9,000 tokens"),
        ("posterior", "the\n☃", {}, "can score no token"),
        ("posterior", " ", {}, "holds no text"),
    ],
    ids=range(6),
)
def test_refusals_name_the_cause(second_release, tmp_path, run, text, settings, message):
    with pytest.raises(InputError, match=message):
        evaluated(second_release.workdirs / run, write(tmp_path / "a.txt", [text]), **settings)
