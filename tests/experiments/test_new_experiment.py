"""An experiment that is added as docs/code.md says works with every command."""

import dataclasses
import html
import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import treeheap_jax
from treeheap_experiments import catalog
from treeheap_jax.errors import InputError

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/code.md").read_text("utf-8")
LIBRARY, COMMAND, LISTING, REGISTRATION = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
SMALL = "--pieces=600", "--target_vocab=96", "--context_vocab=64", "--events=300", "--resamples=50"


@pytest.fixture(autouse=True)
def forgetting(own_registries):
    yield
    for name in [name for name in sys.modules if name.endswith("unigram")]:
        del sys.modules[name]


@pytest.fixture
def small(corpus_file, cache_dir):
    return *SMALL, f"--corpus={corpus_file}", f"--cache_dir={cache_dir}"


def succeed(treeheap, *arguments):
    outcome = treeheap.exactly(*map(str, arguments))
    assert outcome.status == 0, outcome.err
    return outcome.out


def report(treeheap, workdir, *flags):
    """Returns the page's text."""
    succeed(treeheap, "report", f"--workdir={workdir}", *flags)
    return html.unescape(re.sub("<[^>]*>", "", (workdir / "report.html").read_text("utf-8")))


def test_the_three_steps_add_an_experiment(treeheap, small, records, tmp_path, monkeypatch):
    for package, code in {
        "treeheap_jax.experiments": LIBRARY,
        "treeheap_experiments.subjects": COMMAND,
    }.items():
        (tmp_path / package).mkdir()
        (tmp_path / package / "unigram.py").write_text(code, "utf-8")
        module = importlib.import_module(package)
        monkeypatch.setattr(module, "__path__", [*module.__path__, str(tmp_path / package)])
    exec(LISTING, vars(catalog))
    assert "token frequencies" in succeed(treeheap, "--help")
    assert "counts are raised" in succeed(treeheap, "unigram", "--help")

    run, sweep = tmp_path / "run", tmp_path / "sweep"
    printed = succeed(treeheap, "unigram", *small, f"--workdir={run}")
    unigram, uniform = (row["nll"] for row in treeheap.read(run)["tables"]["scores"])
    assert unigram < uniform == pytest.approx(np.log(96)) and (run / "scores.csv").exists()
    finding = f"`unigram` has an NLL of {unigram:.3f}. That is {uniform - unigram:.3f} ["
    assert finding in printed and finding.replace("`", "") in report(treeheap, run)

    succeed(treeheap, "sweep", "unigram", *small, "--over=power=0,1", f"--workdir={sweep}")
    flat, plain = treeheap.read(sweep)["tables"]["trials"]
    assert (flat["nll"], plain["nll"], plain["best"]) == (
        pytest.approx(uniform),
        pytest.approx(unigram),
        True,
    )
    assert "--power: The power to which" in report(treeheap, sweep)

    (difference,) = records("compare", f"{run},{sweep / flat['trial']}")
    assert difference["mean"] == pytest.approx(uniform - unigram, abs=1e-5) and difference["low"] > 0
    assert all("intact" in succeed(treeheap, "verify", f"--workdir={folder}") for folder in (run, sweep))


def test_a_plugin_adds_it_too_and_its_report_needs_no_plugin(treeheap, small, tmp_path):
    command = re.sub("from treeheap_jax.experiments.unigram .*", "", COMMAND)
    (tmp_path / "my_unigram.py").write_text(LIBRARY + command + REGISTRATION, "utf-8")
    plugin, run, sweep = f"--plugins={tmp_path / 'my_unigram.py'}", tmp_path / "run", tmp_path / "sweep"
    assert "no command 'unigram'" in treeheap.exactly("unigram", *small).err
    assert "counts are raised" in succeed(treeheap, "unigram", plugin, "--help")
    succeed(treeheap, "unigram", plugin, *small, f"--workdir={run}")
    succeed(treeheap, "sweep", "unigram", plugin, *small, "--over=power=0.5", f"--workdir={sweep}")
    assert "was not loaded" not in report(treeheap, run, plugin)

    del catalog.EXPERIMENTS._entries["unigram"]
    nll = treeheap.read(run)["tables"]["scores"][0]["nll"]
    assert re.search(f"(?s)unigram was not loaded.*an NLL of {nll:.3f}", report(treeheap, run))
    assert re.search("(?s)was not loaded.*1 of 1 trial finished", report(treeheap, sweep))


def test_a_new_experiments_model_is_verified_and_loaded(treeheap, small, tmp_path):
    catalog.register_experiment(dataclasses.replace(catalog.experiment("posterior"), name="mine"), "the same")
    succeed(treeheap, "mine", *small, f"--workdir={tmp_path}")
    assert "1 checkpoint(s)" in succeed(treeheap, "verify", f"--workdir={tmp_path}")
    ours, built_in = (treeheap_jax.load(run) for run in (tmp_path, treeheap.finished("posterior")))
    assert ours.fill("of the ____ of the") == built_in.fill("of the ____ of the")


@pytest.mark.parametrize(("name", "message"), [("sweep", "already a command"), ("codec", "has registered")])
def test_a_taken_name_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        catalog.register_experiment(dataclasses.replace(catalog.experiment("numerics"), name=name), "mine")


def test_the_files_and_functions_that_the_map_points_to_exist():
    paths = re.findall(r"`((?:treeheap_jax|experiments)/[\w/]+\.py)`", PAGE)
    assert (
        len(paths) > 5
        and [path for path in paths if not (ROOT / path).exists() and "unigram" not in path] == []
    )
    for name, path in re.findall(r"`(\w+)` in `(\w+/[\w/]+\.py)`", PAGE):
        assert re.search(rf"^(def |class )?{name}\b", (ROOT / path).read_text("utf-8"), re.MULTILINE)
