"""`sentence`, `evaluate`, `score` and `generate` on whole documents."""

import math
import shutil
import tracemalloc
from collections import Counter

import pytest

import treeheap_jax
from treeheap_experiments.output.rows import select
from treeheap_jax.errors import InputError
from treeheap_jax.evaluation.stretches import StretchSums
from treeheap_jax.experiments import SentenceConfig, compare
from treeheap_jax.experiments.networks import equal_time
from treeheap_jax.text.documents import DocumentSource

pytestmark = pytest.mark.slow
SMALL = "--task=next", "--dim=8", "--heads=2", "--layers=1", "--reach=2", "--context=32", "--batch_size=512"
QUICK = "--steps=16", "--candidates=128", "--resamples=50", "--audit_tokens=400", "--pieces=300"


@pytest.fixture(scope="module")
def texts(sentences):
    return ["".join(f"{line[:60]}\n" for line in sentences[start : start + 3]) for start in range(0, 360, 3)]


@pytest.fixture(scope="module")
def train(treeheap, texts, tmp_path_factory, cache_dir):
    folder = tmp_path_factory.mktemp("documents")
    (folder / "all.txt").write_text("\n".join(texts), encoding="utf-8")
    (folder / "dev.txt").write_text("\n".join(texts[::10]), encoding="utf-8")

    def train(name, *flags, command="sentence"):
        text = f"--corpus={folder / 'all.txt'}", "--documents=blank_lines", f"--cache_dir={cache_dir}"
        outcome = treeheap.exactly(
            *command.split(), *SMALL, *QUICK, *text, f"--workdir={folder / name}", *flags
        )
        assert outcome.status == 0, outcome.err
        return folder / name

    return train


@pytest.fixture(scope="module")
def pieces(train):
    return train("pieces", "--models=tree,nearest_leaves", "--leaves=5", "--open_sealed")


@pytest.fixture(scope="module")
def chars(train):
    return train("chars", "--models=tree", "--tokenizer=chars", "--noaudits")


def evaluated(treeheap, output, workdirs, corpus, *flags):
    outcome = treeheap(
        "evaluate", workdirs, f"--corpus={corpus}", f"--output={output}", "--resamples=50", *flags
    )
    assert outcome.status == 0, outcome.err
    return treeheap.read(output)


def test_the_tables_agree_with_each_other(treeheap, pieces):
    results = treeheap.read(pieces)
    runs, positions, contexts = map(results["tables"].get, ("runs", "by_position", "by_context"))
    assert results["data"]["documents"] == 120 and all(results["checks"].values())
    assert [(run["model"], run["leaves"], run["steps"]) for run in select(runs, split="dev")] == [
        ("tree", 16, 16),
        ("nearest_leaves", 5, 16),
    ]
    for run in runs:
        rows = select(positions, model=run["model"], split=run["split"])
        assert sum(row["tokens"] for row in rows) == run["tokens"]
        assert sum(row["tokens"] * row["nll"] for row in rows) == pytest.approx(run["tokens"] * run["nll"])
        for row, of_tree in zip(rows, select(positions, model="tree", split=run["split"]), strict=True):
            assert row["above"] == pytest.approx(row["nll"] - of_tree["nll"], abs=1e-9)
    for run in select(runs, split="dev"):
        shorter, whole = select(contexts, model=run["model"])
        assert (shorter["context"], whole["context"], shorter["tokens"]) == (8, 32, whole["tokens"])
        assert whole["nll"] == pytest.approx(run["sample_nll"])
        assert shorter["above_low"] < shorter["above"] == pytest.approx(shorter["nll"] - whole["nll"])
    assert not any("blocks" in note for note in results["notes"])
    assert {"by_position.png", "by_context.png"} <= {path.name for path in pieces.iterdir()}


def test_characters_score_each_character_of_dev_once(treeheap, chars, texts):
    (run,) = treeheap.read(chars)["tables"]["runs"]
    dev, known = "".join(texts[::10]), {*"".join(text for number, text in enumerate(texts) if number % 5)}
    lacking = "".join(character for character in dev if character not in known)
    assert (run["tokens"], run["unknown"]) == (len(dev) - len(lacking), len(lacking))
    bits = run["nll"] * run["tokens"] / math.log(2) + 8 * len(lacking.encode())
    assert run["bits_per_byte"] == pytest.approx(bits / len(dev.encode()))


def test_evaluate_score_and_python_give_the_runs_own_figures(
    treeheap, records, pieces, chars, texts, tmp_path
):
    dev = pieces.parent / "dev.txt"
    results = evaluated(treeheap, tmp_path, f"{pieces},{chars}", dev, "--model=tree")
    for row, workdir in zip(results["tables"]["runs"], (pieces, chars), strict=True):
        run = treeheap.read(workdir)["tables"]["runs"][0]
        assert [row[key] for key in ("tokens", "nll", "bits_per_byte")] == pytest.approx(
            [run[key] for key in ("tokens", "nll", "bits_per_byte")]
        )
        scored = records("score", workdir, f"--corpus={dev}", "--model=tree")
        assert [record["line"] for record in scored] == [*range(1, 48, 4)]
        assert sum(record["nll"] for record in scored) == pytest.approx(run["nll"] * run["tokens"])
        second = treeheap_jax.load(workdir, "tree").score(texts[10], per_token=True)
        assert second["bits_per_byte"] == pytest.approx(scored[1]["bits_per_byte"])
        assert sum(token["total_nll"] for token in second["per_token"]) == pytest.approx(second["total_nll"])
    (between,), (of_runs,) = results["tables"]["comparisons"], compare(pieces, chars, model="tree")
    assert (
        (between["measure"], between["unit"])
        == (of_runs.measure, of_runs.unit)
        == ("bits_per_byte", "document")
    )
    assert between["mean"] == pytest.approx(of_runs.mean, abs=1e-5)
    assert of_runs.mean == pytest.approx(of_runs.against_value - of_runs.value, abs=1e-5)
    for command in ("verify", "report"):
        assert [
            treeheap(command, workdir).status
            for workdir in (tmp_path, shutil.copytree(pieces, tmp_path.with_suffix(f".{command}")))
        ] == [0, 0]


def test_a_longer_context_few_documents_and_training_text_are_all_reported(treeheap, chars, tmp_path):
    results = evaluated(
        treeheap,
        tmp_path,
        chars,
        chars.parent / "all.txt",
        "--documents=files",
        "--context=128",
        "--audit_tokens=500",
    )
    (run,), notes = results["tables"]["runs"], " ".join(results["notes"])
    assert run["context"] == 128 and run["low"] < run["nll"] < run["high"]
    assert [row["context"] for row in results["tables"]["by_context"]] == [32, 128]
    assert "resample blocks" in notes and "1 of the 1 documents also occur in the training text" in notes


def test_scoring_keeps_nothing_for_each_token(treeheap, chars, texts, tmp_path, unchecked, monkeypatch):
    for module in ("documents", "document_tokens"):
        monkeypatch.setattr(f"treeheap_jax.text.{module}.PASSAGE_CHARACTERS", 1_000)
    monkeypatch.setattr("treeheap_jax.sentence.window_scores._WINDOWS_AT_ONCE", 4)
    monkeypatch.setattr("treeheap_jax.text.tables.HEAD_LINES", 10)

    def peak(times):
        (path := tmp_path / "long.txt").write_text("".join(texts[:40]) * times, encoding="utf-8")
        filler = treeheap_jax.load(chars).on_documents(context=128, stride=127)
        documents = (passages for _, passages in DocumentSource([path], documents="files").each(Counter()))
        tracemalloc.start()
        (record,) = filler.score_documents(documents, False, StretchSums())
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert record["tokens"] == times * sum(map(len, texts[:40]))
        return used

    peak(1)  # This compiles.
    added_tokens = 9 * sum(map(len, texts[:40]))
    assert peak(10) - peak(1) < 3 * added_tokens  # An id or an NLL takes four bytes.


def test_generate_goes_on_past_line_breaks_by_the_posterior_that_scores(treeheap, chars, pieces):
    model = treeheap_jax.load(chars)
    written = model.generate("We\nmust ", max_tokens=50, seed=1)
    assert written.startswith("We\nmust ") and len(written) == 58
    likeliest = model.fill("We must____")["gaps"][0][0]
    greedy = model.generate("We must", max_tokens=1, temperature=0)
    assert model.score(greedy, per_token=True)["per_token"][-1]["token"] == likeliest["token"]
    assert model.score(greedy, per_token=True)["per_token"][-1]["nll"] == pytest.approx(
        -math.log(likeliest["probability"]), abs=1e-4
    )
    outcome = treeheap("generate", pieces, "--model=tree", "--text=We must ", "--max_tokens=300")
    assert outcome.out.startswith("We must ") and outcome.out.count("\n") > 1 and "\\n" not in outcome.out


def test_at_equal_time_a_rival_gets_steps_by_its_pace_and_keeps_them(treeheap, train, pieces, monkeypatch):
    timed = equal_time._timed
    monkeypatch.setattr(
        equal_time,
        "_timed",
        lambda job, batch: (1.0 if job.name == "tree" else 2.0 for _ in timed(job, batch)),
    )
    shutil.copytree(pieces, pieces.with_name("timed"))
    for _ in range(2):
        workdir = train("timed", "--models=tree,nearest_leaves", "--leaves=5", "--equal_time", "--noaudits")
        tree, leaves = treeheap.read(workdir)["tables"]["runs"]
        assert (tree["steps"], leaves["steps"]) == (16, 8)
        assert tree["state_sha256"] == treeheap.read(pieces)["tables"]["runs"][0]["state_sha256"]
        monkeypatch.setattr(equal_time, "_timed", None)


def test_a_sweep_ranks_a_tokenizer_json_and_characters_by_the_byte(treeheap, train, tokenizer_json, tmp_path):
    own = shutil.copy(tokenizer_json, tmp_path)
    axis = f"--over=tokenizer=chars,{own}", "--measure=bits_per_byte", "--models=tree", "--noaudits"
    sweep = train("sweep", *axis, command="sweep sentence")
    trials = treeheap.read(sweep)["tables"]["trials"]
    assert {trial["event_set"] for trial in trials} == {1}
    assert [trial["best"] for trial in sorted(trials, key=lambda trial: trial["bits_per_byte"])] == [
        True,
        False,
    ]
    (tmp_path / "tokenizer.json").unlink()
    (trial,) = select(trials, tokenizer=str(own))
    tokens = treeheap_jax.load(sweep / trial["trial"]).score("a the\n\n", per_token=True)["per_token"]
    assert [token["token"] for token in tokens] == ["a", "▁the", "<0x0A><0x0A>"]


def test_documents_that_the_earlier_run_trained_on_are_not_scored(treeheap, train, chars, texts, tmp_path):
    later = [f"{text}{number}\n" for number, text in enumerate(texts[1:11])] + [texts[0] * 2]
    (tmp_path / "later.txt").write_text("\n".join(later), encoding="utf-8")
    workdir = train("later", f"--init_from={chars}", f"--corpus={tmp_path / 'later.txt'}", "--noaudits")
    data = treeheap.read(workdir)["data"]
    assert (data["dev_lines"], data["dev_lines_left_out"]) == (2, 1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"documents": "files", "task": "gap"}, "task=next"),
        ({"context": 64}, "`context` is for documents"),
        ({"documents": "files", "wrap": 80}, "`wrap` is for lines"),
        ({"documents": "files", "models": ["kneser_ney"]}, "kneser_ney reads lines"),
        ({"documents": "files", "context": 64, "stride": 64}, "must be below"),
        ({"documents": "files", "models": ["lstm"], "equal_time": True}, "tree among"),
        ({"document_start": "(="}, "not a regular expression"),
        ({"copying": False}, "Only documents"),
        ({"steps": 2}, "at least `epochs=3`"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        SentenceConfig(**{"task": "next"} | settings)


@pytest.mark.parametrize("tokenizer", ["chars", "bytes"])
def test_a_single_document_cannot_be_split(treeheap, corpus_file, tmp_path, tokenizer):
    flags = (
        f"--corpus={corpus_file}",
        "--documents=files",
        f"--tokenizer={tokenizer}",
        f"--cache_dir={tmp_path / 'cache'}",
    )
    outcome = treeheap.exactly("sentence", *SMALL, *flags, f"--workdir={tmp_path / 'run'}")
    assert outcome.status == 2 and "no training documents" in outcome.err and "--dev_corpus" in outcome.err


@pytest.mark.parametrize("tokenizer", ["chars", "bytes", "json"])
def test_a_counted_model_takes_the_new_tokenizers_on_lines(treeheap, tokenizer, tokenizer_json, tmp_path):
    named = f"--tokenizer={tokenizer_json if tokenizer == 'json' else tokenizer}"
    sizes = named, "--target_vocab=32", "--context_vocab=32", "--max_lines=200"
    first = treeheap.results("posterior", tmp_path / "a", *sizes)
    again = treeheap.results("posterior", tmp_path / "b", *sizes, f"--tree={tmp_path / 'a/tree.tsv'}")
    assert first["checkpoints"] == again["checkpoints"]
    model = treeheap_jax.load(tmp_path / "a")
    assert len(model.fill("of th____ people")["gaps"][0]) == 10 and model.score("of the people")["scored"] > 5
