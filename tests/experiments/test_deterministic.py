import shutil

import jax
import pytest

from treeheap_experiments.commands import verify

enters_the_mode = pytest.mark.cpu("A GPU cannot enter deterministic mode once JAX has started.")


@enters_the_mode
def test_the_mode_is_recorded_and_verify_enters_it(treeheap, monkeypatch):
    entered = []
    monkeypatch.setattr(verify, "make_deterministic", lambda: entered.append(True))
    assert treeheap("verify", treeheap.finished("posterior"), "--bitwise").status == 0 and not entered
    workdir = treeheap.finished("posterior", "--deterministic")
    assert treeheap("verify", workdir, "--bitwise").status == 0 and entered
    assert "--deterministic\n" in (workdir / "flags.txt").read_text()


@enters_the_mode
def test_a_rerun_must_keep_the_mode(treeheap, tmp_path):
    outcome = treeheap(
        "posterior", shutil.copytree(treeheap.finished("posterior"), tmp_path / "a"), "--deterministic"
    )
    assert outcome.status == 2 and "it ran without --deterministic" in outcome.err


@pytest.mark.slow
@enters_the_mode
def test_training_resumes_only_in_its_own_mode(treeheap, tmp_path, interrupted_training):
    with interrupted_training():
        assert treeheap("codec", tmp_path, "--checkpoint_seconds=0", "--deterministic").status == 130
    outcome = treeheap("codec", tmp_path)
    assert (
        outcome.status == 2
        and "unfinished training of another run (it ran with --deterministic" in outcome.err
    )


def test_a_device_without_memory_is_one_message(treeheap, tmp_path, monkeypatch):
    def exhaust(*_):
        jax.numpy.zeros((1 << 24, 1 << 24)).block_until_ready()  # More than any address space holds.

    monkeypatch.setattr("treeheap_experiments.running.read_text", exhaust)
    outcome = treeheap("codec", tmp_path)
    assert outcome.status == 2 and "out of memory" in outcome.err and "--seed_group" in outcome.err
