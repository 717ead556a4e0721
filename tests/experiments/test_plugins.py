"""The manual's network, cell, reader and arm, from a module outside the package."""

import re
import sys
from pathlib import Path

import pytest

from treeheap_experiments.output.rows import mean_of, select
from treeheap_jax import codec, readers

MANUAL = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
GAP = "--text=the people of ____ United States."


@pytest.fixture
def mine(tmp_path, monkeypatch, own_registries):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), "utf-8"
    )
    return tmp_path / "mine.py"


def forget_plugin():
    del sys.modules["mine"], codec.arms.ARMS._entries["linear"], readers.base.READERS._entries["nearest"]


@pytest.mark.slow
def test_a_reader_runs_through_the_commands(treeheap, mine, tmp_path, monkeypatch):
    workdir = tmp_path / "run"
    outcome = treeheap("calibration", workdir, "--readers=nearest", "--plugins=mine")
    assert outcome.status == 0 and re.search(r"nearest +spectral +1 +temperature", outcome.out), outcome.err
    tables = treeheap.read(workdir)["tables"]
    # With one context it is the same model as `temperature`, which starts from another weight.
    same = mean_of(tables["readers"], "nll", reader="temperature", tree="spectral", contexts=1)
    assert mean_of(tables["readers"], "nll", reader="nearest") == pytest.approx(same, abs=1e-3)
    assert mean_of(tables["parameters"], "value", reader="nearest") != 0.5
    assert re.search(r"\n +1  ▁the ", treeheap("predict", workdir, GAP, f"--plugins={mine}").out)

    forget_plugin()
    for command, *flags in (["predict", GAP], ["verify"]):
        outcome = treeheap(command, workdir, *flags)
        assert outcome.status == 2 and "module 'mine'" in outcome.err and "--plugins" in outcome.err
    assert treeheap("report", workdir).status == 0 and "mine" not in sys.modules
    monkeypatch.chdir(workdir)
    assert (
        treeheap.exactly("calibration", "--flagfile=flags.txt", "--workdir=.", treeheap.shared[1]).status == 0
    )
    assert treeheap.read(workdir)["tables"] == tables


def test_an_arm_runs_through_the_commands(treeheap, mine, tmp_path):
    workdir, flags = tmp_path / "run", ("--arms=linear", "--plugins=mine.py", "--recipe=tuned", "--epochs=30")
    results = treeheap.results("codec", workdir, *flags)
    (run,) = results["tables"]["runs"]
    assert run["parameters"] == 16 * 4 + 4 + 4 * 16 + 16 and run["gain"] > 0.01
    assert [row["against"] for row in select(results["tables"]["comparisons"], arm="linear")] == [
        "prior",
        "low_rank",
    ]
    assert "bitwise" in treeheap("verify", workdir, "--plugins=mine").out
    assert "has no reference" in treeheap("numerics", tmp_path / "other", *flags[:2]).err
    assert "linear" in treeheap.exactly("codec", "--help", "--plugins=mine").out

    forget_plugin()
    assert "module 'mine'" in treeheap("verify", workdir).err and "mine" not in sys.modules


@pytest.mark.slow
def test_an_arm_in_the_other_commands_and_in_fresh_processes(treeheap, mine, tmp_path):
    with mine.open("a") as file:
        file.write("jnp.ones(2).sum()  # It computes before the command has begun.\n")
    for command in ("distortion", "occurrence"):
        outcome = treeheap.fresh(command, tmp_path / "runs" / command, "--arms=linear", "--plugins=mine")
        assert outcome.status == 0 and "linear" in outcome.out, outcome.err
    assert treeheap.fresh("verify", tmp_path / "runs", "--plugins=mine", "--bitwise").status == 0


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("absent", None, "no module 'absent'"),
        ("absent.py", None, "absent.py does not exist"),
        ("json.py", "", "already has a module called 'json'"),
        ("mine.py", "codec.register_arm(codec.Arm('compact', None))", "has registered the arm 'compact'"),
        ("mine.py", "codec.register_arm(codec.Arm('../up', None))", "must be a letter"),
        ("mine.py", "codec.register_arm(codec.Arm('prior', None))", "name of a baseline"),
        (
            "mine.py",
            "sentence.register_network('lstm', sentence.TreeNetwork)",
            "registered the network 'lstm'",
        ),
        ("mine.py", "sentence.register_network('chain', sentence.TreeNetwork)", "name of a counted model"),
        (
            "mine.py",
            "sentence.register_network('fold', sentence.Fold)",
            "subclass of sentence.SentenceNetwork",
        ),
        ("mine.py", "sentence.register_network('a', sentence.TreeNetwork, tasks='gap')", "must be a tuple"),
        ("mine.py", "sentence.register_cell('text', str)", "with a field dim"),
    ],
)
def test_refusals_name_the_cause(treeheap, mine, tmp_path, unchecked, name, code, message):
    if code is not None:
        (tmp_path / name).write_text(f"from treeheap_jax import codec, sentence\n{code}")
    outcome = treeheap("codec", tmp_path / "run", f"--plugins={name}")
    assert outcome.status == 2 and message in outcome.err
