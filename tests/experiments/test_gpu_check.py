import json
import threading
from pathlib import Path

import pytest

from treeheap_experiments import catalog, cli
from treeheap_experiments.commands import gpu_check

ROOT = Path(__file__).parents[2]


def test_without_a_gpu_it_fails(treeheap, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    outcome = treeheap("gpu_check", tmp_path)
    assert outcome.status == 1 and "no CUDA GPU" in outcome.err and not outcome.out


def test_the_drivers_error_is_shown(treeheap, tmp_path, monkeypatch):
    (tmp_path / "jax.py").write_text("raise RuntimeError('cuInit failed: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" in treeheap("gpu_check", tmp_path / "check").err


@pytest.mark.parametrize("line", [*gpu_check.FULL.values(), *gpu_check.QUICK.values()])
def test_its_runs_have_valid_settings(line):
    values = cli.parse(line[0], line[1:])
    cli.flags.build(values, catalog.experiment(line[0]).config)


@pytest.mark.slow
@pytest.mark.cpu("A GPU cannot enter deterministic mode once JAX has started.")
def test_its_steps_on_the_cpu(treeheap, tmp_path, monkeypatch, capfd, caplog):
    """Only the runs that are stopped, and the benchmarks, get processes of their own."""
    in_a_process = gpu_check._in_a_process

    def in_this_process(step, on, command):
        if command[0] != "-m":
            return in_a_process(step, on, [*command, *sizes, "--stages=counting", "--rounds=1"])
        outcome = treeheap.exactly(*command[2:])
        return gpu_check._row(step, on, outcome.status == 0, note=outcome.err)

    monkeypatch.setattr(gpu_check, "_in_a_process", in_this_process)
    caplog.set_level("INFO", "treeheap_jax")
    tiny = {
        "codec": ("--arms=addressed", "--dims=4", "--epochs=4", "--seeds=1,2"),
        "readers": ("--readers=backoff", "--events=200", "--resamples=20"),
        "gap": ("--models=tree", "--dim=8", "--heads=2", "--epochs=1", "--resamples=20"),
    }
    monkeypatch.setattr(gpu_check, "FULL", {name: (*gpu_check.QUICK[name], *tiny[name]) for name in tiny})
    sizes = ["--target_vocab=32", "--context_vocab=64"]
    rows = list(gpu_check.Check(tmp_path, "cpu", [*treeheap.shared, *sizes], False, 1).rows(True))
    assert [row for row in rows if not row["passed"]] == [] and len(rows) == 18
    assert [row["step"].split(": ")[1] for row in rows if "times as long" in (row["note"] or "")] == [
        "addressed, compiling included",
        "a step of tree",
    ]
    assert "NumPy bincount" in capfd.readouterr().out and caplog.text.count("resuming after epoch") == 2


def test_the_quick_form_writes_each_result_as_it_goes(treeheap, tmp_path, monkeypatch):
    commands, written = [], []

    def in_a_process(step, on, command):
        commands.append(command)
        written.append(json.loads((tmp_path / "gpu_check.json").read_text()))
        if len(commands) == 5:
            raise KeyboardInterrupt
        return {"step": step, "required": True, "passed": True}

    monkeypatch.setattr(gpu_check, "device_name", lambda _: "a stand-in")
    monkeypatch.setattr(gpu_check, "_in_a_process", in_a_process)
    monkeypatch.setattr(gpu_check.Check, "_stop_and_resume", lambda check, name: check._run("", name, "x"))
    assert treeheap("gpu_check", tmp_path, "--quick", f"--corpus={tmp_path / 'my.txt'}").status == 130
    assert [(len(one["steps"]), one["finished"]) for one in written] == [(done, False) for done in range(5)]
    assert [command[2] for command in commands] == ["codec", "calibration", "sentence", "codec", "verify"]
    assert all({"--deterministic", f"--corpus={tmp_path / 'my.txt'}"} <= set(one) for one in commands[:3])


def test_jobs_train_side_by_side_and_verify_afterwards(tmp_path, monkeypatch):
    all_training, started = threading.Barrier(11, timeout=60), []

    def in_a_process(step, on, command):
        started.append(command[2])
        if command[2] != "verify":
            all_training.wait()
        return gpu_check._row(step, on, True)

    monkeypatch.setattr(gpu_check, "_in_a_process", in_a_process)
    monkeypatch.setattr(gpu_check.Check, "_stop_and_resume", lambda check, name: check._run("", name, "x"))
    monkeypatch.setattr(gpu_check.Check, "_costs_of_determinism", lambda *_: pytest.fail("It was timed."))
    assert len(list(gpu_check.Check(tmp_path, "cuda", [], False, 11).rows(False))) == 17
    assert started[11:] == ["verify"] * 3


@pytest.mark.parametrize(("required", "status"), [(True, 1), (False, 0)])
def test_a_failed_step_fails_the_check_unless_it_is_a_finding(
    treeheap, tmp_path, monkeypatch, required, status
):
    monkeypatch.setattr(gpu_check, "device_name", lambda _: "a stand-in")
    monkeypatch.setattr(
        gpu_check.Check, "rows", lambda *_: [{"step": "x", "required": required, "passed": False}]
    )
    assert treeheap("gpu_check", tmp_path).status == status
