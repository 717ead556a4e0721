"""What each release stored still opens, verifies, resumes and gives its numbers."""

import json
import re

import numpy as np
import pytest

from treeheap_experiments import catalog, cli
from treeheap_experiments.output.rows import select
from treeheap_jax import codec, readers
from treeheap_jax.errors import InputError
from treeheap_jax.experiments.identity import first_defaults
from treeheap_jax.models import load_model
from treeheap_jax.storage.checkpoints import PROBE_OUTPUT
from treeheap_jax.text.tokenizer import Tokenizer

slow = pytest.mark.slow
FINISHED = ["posterior", "pyramid", "numerics", "calibration", "codec", "distortion", "occurrence"]


def slow_except(names, *quick):
    return [pytest.param(name, marks=() if name in quick else slow) for name in names]


def test_every_flag_but_max_tokens_keeps_its_default(release):
    for command, released in release.interface["flags"].items():
        values = cli.parse(command, [])
        now = {name: None if name == "cache_dir" else values[name].default for name in released}
        assert now == released | dict.fromkeys(released.keys() & {"max_tokens"}), command


@pytest.mark.parametrize("name", ["posterior", "calibration", "unbroken"])
def test_identities_leave_out_the_defaults_that_were_first_stored(treeheap, second_release, name):
    """A default that changes must enter `EARLIER_DEFAULTS`, or other settings would get stored models."""
    command, *given = second_release.interface["runs"][name]
    defaults = first_defaults(catalog.experiment(command).config)
    for flag, value in treeheap.read(second_release.workdirs / name)["flags"].items():
        assert defaults[flag] == value or re.search(rf"--(no)?{flag}\b", " ".join(given))


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_it_verifies_and_nothing_changes(treeheap, release, contents, name):
    before = contents(workdir := release.workdirs / name)
    outcome = treeheap("verify", workdir)
    assert outcome.status == 0, outcome.err
    assert len(re.findall("bitwise|within", outcome.out)) == len(treeheap.read(workdir)["checkpoints"])
    assert contents(workdir) == before
    assert all(float(error) <= 1e-4 for error in re.findall(r"within (\S+)", outcome.out))


@pytest.mark.slow
def test_one_report_draws_them_all(treeheap, release, tmp_path, caplog):
    outcome = treeheap("report", release.workdirs, f"--output={tmp_path / 'page.html'}")
    assert outcome.status == 0, outcome.err
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.count("<img") == len(list(release.workdirs.glob("*/*.png"))) > 10
    assert "stopped is unfinished" in caplog.text


@pytest.mark.parametrize(
    "name", slow_except(readers.base.READERS, "temperature", "layered_novelty", "positional")
)
def test_each_reader_answers_as_it_did(treeheap, release, name):
    query = release.interface["predict"]
    outcome = treeheap(
        "predict", release.workdirs / "calibration", f"--text={query['text']}", f"--reader={name}"
    )
    number = r"\d+\.\d+"
    now, then = outcome.out, query["answers"][name]
    assert re.sub(number, "", now).split() == re.sub(number, "", then).split()
    for found, expected in zip(re.findall(number, now), re.findall(number, then), strict=True):
        assert float(found) == pytest.approx(
            float(expected), abs=1.01 * 10 ** -len(expected.partition(".")[2])
        )


@pytest.mark.parametrize("arm", slow_except(codec.arms.ARMS, "addressed"))
def test_each_arm_folds_and_reads_as_it_did(release, arm):
    (path,) = release.workdirs.glob(f"codec/checkpoints/{arm}-*")
    trained, probe = codec.load_codec(path), load_model(path).probe
    np.testing.assert_allclose(
        trained.read(trained.fold(probe["probe.input"])), probe[PROBE_OUTPUT], atol=1e-4
    )


def test_its_workdir_completes_a_released_model(treeheap, release, tmp_path):
    workdir = release.copy("calibration")
    model, results = load_model(workdir / "checkpoints/backoff"), treeheap.read(workdir)
    pieces = Tokenizer((workdir / "tokenizer.model").read_bytes()).pieces
    assert model.tokens == tuple(pieces[i] for i in model.token_ids) and (model.targets, model.contexts) == (
        48,
        32,
    )
    assert (model.settings, model.tokenizer_sha256) == (results["flags"], results["data"]["tokenizer_sha256"])
    assert model.architecture == {"max_contexts": model.labels["contexts"]}
    with pytest.raises(InputError, match="back in its workdir"):
        load_model((workdir / "checkpoints/backoff").rename(tmp_path / "alone"))


def assert_agrees(now, then, where, tolerance):
    """All that the release recorded is there with the same value. Keys may have been added."""
    # Another CPU rounds differently. That can turn an event's rank, or move a weight that few events fit.
    is_of_ranks = isinstance(then, dict) and then.get("measure") == "top1"
    if is_of_ranks or re.search(r"\.(top\d|mrr|ece)$|^tables\.(parameters|reliability)$", where):
        tolerance = 0.03
    if isinstance(then, dict):
        for key, value in then.items():
            assert_agrees(now[key], value, f"{where}.{key}", tolerance)
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for place, pair in enumerate(zip(now, then, strict=True)):
            assert_agrees(*pair, f"{where}[{place}]", tolerance)
    elif not where.endswith(("state_sha256", "statement", "front_loading", "rel_error", "per_second")):
        assert now == (pytest.approx(then, rel=tolerance, abs=tolerance) if type(then) is float else then), (
            where
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_its_flags_are_a_rerun_with_every_key_and_figure(treeheap, release, cache_dir, name):
    then = treeheap.read(workdir := release.copy(name))
    flags = f"--flagfile={workdir / 'flags.txt'}", f"--workdir={workdir}", f"--cache_dir={cache_dir}"
    outcome = treeheap.exactly(name, *flags)
    assert outcome.status == 0, outcome.err
    now = treeheap.read(workdir)
    assert set(then) <= set(now) and set(then["files"]) <= set(now["files"])
    for section in ("environment", "checkpoints", "claims"):
        assert set(then[section]) <= set(now[section])
    for claim, figures in then["claims"].items():
        assert set(figures) <= set(now["claims"][claim])
    if "baselines" in now["tables"]:
        now["tables"]["baselines"].remove(select(now["tables"]["baselines"], name="smoothed")[0])
    if "sealed_openings" in then["data"]:
        then["data"]["sealed_openings"] += 1
    for section in ("flags", "data", "checks", "tables"):
        assert_agrees(now[section], then[section], section, 1e-4)
    assert treeheap("verify", workdir).status == 0


def test_a_newer_setting_tells_a_run_from_a_released_one(treeheap, release, cache_dir):
    outcome = treeheap.exactly(
        *release.arguments("posterior", release.copy("posterior"), cache_dir), "--alpha=1"
    )
    assert outcome.status == 2 and "its --alpha was 0.05" in outcome.err


@pytest.mark.slow
def test_training_that_it_stopped_half_way_resumes(treeheap, release, cache_dir, caplog):
    caplog.set_level("INFO", "treeheap_jax")
    outcome = treeheap.exactly(*release.arguments("stopped", workdir := release.copy("stopped"), cache_dir))
    assert outcome.status == 0, outcome.err
    assert "frequency tuned seed 1: resuming after epoch 4" in caplog.text
    assert "frequency tuned seed 2: resuming after epoch 2" in caplog.text
    # Those weights belong to an order that had seen the sealed lines.
    assert (
        "learned tuned: the first release" in caplog.text and "learned tuned seed 1: resum" not in caplog.text
    )

    now, then = (treeheap.read(folder)["tables"] for folder in (workdir, release.workdirs / "unbroken"))
    assert_agrees(*(select(side["training"], topology="frequency") for side in (now, then)), "training", 1e-5)
    resumed, unbroken = (
        codec.load_codec(folder / "checkpoints/evidence_fold-d4-frequency-tuned-seed2").to_arrays()
        for folder in (workdir, release.workdirs / "unbroken")
    )
    del unbroken["weights.params.head.bias"]  # It cancels in the softmax, so only rounding errors move it.
    for name, array in unbroken.items():
        np.testing.assert_allclose(resumed[name], array, atol=1e-4, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["posterior", "calibration", "unbroken"])
def test_a_model_of_the_second_release_keeps_its_tokenizer_and_its_scores(records, second_release, name):
    query, workdir = second_release.interface["score"], second_release.workdirs / name
    (now,) = records("score", workdir, f"--text={query['text']}")
    assert now["unknown"] > 0  # Its tokenizer lacks some of the text's letters.
    assert_agrees(now, query["answers"][name], name, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["posterior", "calibration", "stopped"])
def test_a_command_of_the_second_release_gives_its_figures_in_its_workdir(
    treeheap, second_release, cache_dir, caplog, name
):
    caplog.set_level("INFO", "treeheap_jax")
    finished = second_release.workdirs / name.replace("stopped", "unbroken")
    assert treeheap("verify", finished).status == 0
    arguments = second_release.arguments(name, workdir := second_release.copy(name), cache_dir)
    outcome = treeheap.exactly(*arguments)
    assert outcome.status == 0, outcome.err
    assert "keeps the defaults of release 0.2.0" in caplog.text
    assert ("resuming after" in caplog.text) == (name == "stopped")
    now, then = treeheap.read(workdir), treeheap.read(finished)
    assert now["data"]["tokenizer_sha256"] == then["data"]["tokenizer_sha256"]
    for table in then["tables"].keys() & {"scores", "readers", "runs", "training"}:
        assert_agrees(now["tables"][table], then["tables"][table], table, 1e-4)
    if name == "stopped":  # Its record now has today's flags too, and it still keeps its defaults.
        assert treeheap.exactly(*arguments).status == 0 and "is trained already" in caplog.text


@pytest.mark.slow
def test_overwrite_gives_an_earlier_workdir_the_defaults_of_today(treeheap, second_release, cache_dir):
    arguments = second_release.arguments("posterior", workdir := second_release.copy("posterior"), cache_dir)
    refused = treeheap.exactly(*arguments, "--noscore_repeats")
    assert refused.status == 2 and "its --score_repeats was True" in refused.err
    assert treeheap.exactly(*arguments, "--overwrite").status == 0
    then, now = (treeheap.read(folder)["data"] for folder in (second_release.workdirs / "posterior", workdir))
    assert then["cut_tokens"] > now["cut_tokens"] == 0 and now["dev_lines_left_out"] > 0
    assert then["unknown_characters"] > now["unknown_characters"]


@pytest.mark.slow
def test_the_third_release_verifies_and_is_reported(treeheap, third_release, tmp_path):
    finished = [path.parent for path in third_release.workdirs.glob("*/results.json")]
    assert {path.name for path in finished} == third_release.interface["runs"].keys() - {"stopped"}
    for workdir in finished:
        outcome = treeheap("verify", workdir)
        assert outcome.status == 0, outcome.err
    assert treeheap("report", third_release.workdirs, f"--output={tmp_path / 'page.html'}").status == 0
    assert (tmp_path / "page.html").read_text("utf-8").count('<section id="run-') == len(finished)


@pytest.mark.slow
def test_a_model_of_the_third_release_keeps_its_scores(records, third_release):
    query = third_release.interface["score"]
    for name, then in query["answers"].items():
        (now,) = records("score", third_release.workdirs / name, f"--text={query['text']}")
        assert_agrees(now, then, name, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "said"), [("stopped", "resuming after"), ("unbroken", "is trained already")]
)
def test_the_third_releases_training_is_not_repeated(treeheap, third_release, cache_dir, caplog, name, said):
    caplog.set_level("INFO", "treeheap_jax")
    outcome = treeheap.exactly(*third_release.arguments(name, workdir := third_release.copy(name), cache_dir))
    assert outcome.status == 0 and said in caplog.text, outcome.err
    now, then = (treeheap.read(folder)["tables"] for folder in (workdir, third_release.workdirs / "unbroken"))
    for table in ("runs", "training"):
        assert_agrees(now[table], then[table], table, 1e-3)


@pytest.mark.parametrize("fixture", ["release", "second_release", "third_release"])
def test_its_fixtures_name_no_machine(request, fixture):
    release = request.getfixturevalue(fixture)
    for path in release.workdirs.rglob("*"):
        if path.suffix in (".json", ".txt", ".log") and path.is_file():
            assert not re.search(r"[\s\"=]/\w+/", path.read_text("utf-8")), path
    assert not re.search(r"[\s\"=]/\w+/", json.dumps(release.interface))
