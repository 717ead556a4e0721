import pytest

from treeheap_experiments.commands import gpu_check


def test_without_a_gpu_it_fails(treeheap, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    outcome = treeheap("gpu_check", tmp_path)
    assert outcome.status == 1 and "no CUDA GPU" in outcome.err and not outcome.out


@pytest.mark.slow
def test_its_steps_on_the_cpu(treeheap, tmp_path, corpus_file, capfd):
    small = [*treeheap.shared, "--target_vocab=16", "--context_vocab=16", "--arms=addressed"]
    benchmarks = [f"--corpus={corpus_file}", *small[-3:-1], "--stages=counting,bootstrap", "--rounds=1"]
    rows = list(gpu_check.run_steps(tmp_path, "cpu", small, benchmarks))
    assert len(rows) == 9 and [row["step"] for row in rows if not row["passed"]] == []
    assert "NumPy bincount" in capfd.readouterr().out


@pytest.mark.parametrize(("required", "status"), [(True, 1), (False, 0)])
def test_a_failed_step_fails_the_check_unless_it_is_a_finding(
    treeheap, tmp_path, monkeypatch, required, status
):
    monkeypatch.setattr(gpu_check, "device_name", lambda _: "a stand-in")
    monkeypatch.setattr(
        gpu_check, "run_steps", lambda *_: [{"step": "x", "required": required, "passed": False}]
    )
    assert treeheap("gpu_check", tmp_path).status == status
