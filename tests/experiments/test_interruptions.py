"""Signals, full disks, damaged caches, and resuming under other conditions."""

import errno
import functools
import os
import signal
import socket
import time

import jax
import pytest

from treeheap_jax import codec

HEEDING = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"

IN_A_COLLECTION = """
import gc, os, sys, time
def send(*_):
    if "jax" in sys.modules and gc.callbacks.count(send):
        gc.callbacks.remove(send)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(1)
gc.callbacks.append(send)
"""

IN_AN_IMPORT = """
import os, sys, time
class Finder:
    def find_spec(self, name, *_):
        if name == "absl":
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(5)
sys.meta_path.insert(0, Finder())
"""


@pytest.mark.parametrize("moment", [IN_AN_IMPORT, IN_A_COLLECTION], ids=["import", "collection"])
def test_ctrl_c_where_python_would_lose_it(treeheap, tmp_path, moment):
    outcome = treeheap.fresh("posterior", tmp_path, prelude=HEEDING + moment)
    said = [line for line in outcome.err.splitlines() if not line.startswith("Device:")]
    assert (outcome.status, len(said)) == (130, 1) and "same command" in said[0]


def send(treeheap, process, number):
    process.send_signal(number)
    start, outcome = time.monotonic(), treeheap.wait(process)
    assert time.monotonic() - start < 100, "It waited for something else to end."
    assert outcome.status == 128 + number and "Traceback" not in outcome.err, outcome.err
    assert outcome.err.count("treeheap: ") == 1 and "same command" in outcome.err.splitlines()[-1]
    return outcome


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0.1, 1.3, 3.4])
def test_ctrl_c_in_the_first_seconds(treeheap, tmp_path, seconds):
    ready = "import treeheap_experiments.__main__, sys; print(file=sys.stderr, flush=True)"
    process = treeheap.start("calibration", tmp_path, "--cache_dir=", prelude=HEEDING + ready)
    process.stderr.readline()
    time.sleep(seconds)
    send(treeheap, process, signal.SIGINT)


AT_EPOCH_3 = """
import os, signal, time
from treeheap_experiments.process import runtime
def bar(items, label):
    for number, item in enumerate(items):
        if "seed" in label and number == len(items) * 3 // 4 - 1:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(1)
        yield item
runtime._bar = bar
"""


@pytest.mark.slow
def test_sigterm_saves_a_network_which_resumes_to_the_same_bytes(treeheap, tmp_path, caplog):
    flags = "--task=next", "--checkpoint_seconds=1000"
    outcome = treeheap.fresh("sentence", tmp_path, *flags, prelude=AT_EPOCH_3)
    assert outcome.status == 143 and "is saved. Run the same command" in outcome.err
    caplog.set_level("INFO", "treeheap_jax")
    resumed, whole = treeheap.results("sentence", tmp_path, *flags), treeheap.finished("sentence", flags[0])
    assert "tree seed 0: resuming after epoch 3" in caplog.text
    assert resumed["checkpoints"] == treeheap.read(whole)["checkpoints"]


@pytest.mark.slow
def test_a_killed_translator_resumes_to_the_same_bytes(treeheap, tmp_path, caplog):
    kill = AT_EPOCH_3.replace("SIGTERM", "SIGKILL")
    assert treeheap.fresh("translation", tmp_path, "--checkpoint_seconds=0", prelude=kill).status == -9
    caplog.set_level("INFO", "treeheap_jax")
    resumed, whole = (
        treeheap.results("translation", tmp_path),
        treeheap.read(treeheap.finished("translation")),
    )
    assert "tree seed 0: resuming after epoch 2 and" in caplog.text
    assert resumed["checkpoints"] == whole["checkpoints"]
    assert resumed["tables"]["translations"] == whole["tables"]["translations"]
    assert treeheap("verify", tmp_path, "--bitwise").status == 0


@pytest.mark.slow
def test_sigterm_leaves_no_temporary_folder(treeheap, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    stall = "import time, treeheap_jax.text.cache as cache\n"
    stall += "cache._write = lambda *_: (print(flush=True), time.sleep(200))"
    process = treeheap.start("posterior", tmp_path / "run", "--cache_dir=", prelude=stall)
    process.stdout.readline()
    assert list(temporary.glob("treeheap-*"))
    send(treeheap, process, signal.SIGTERM)
    assert not list(temporary.glob("treeheap-*"))


JOINED = """
import time, jax
join = jax.distributed.initialize
def initialize(*arguments, **options):
    if {before}:
        print(flush=True)
    join(*arguments, **options)
    print(flush=True)
    time.sleep(200)
jax.distributed.initialize = initialize
"""


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2], ids=["waiting for a peer", "joined"])
def test_sigterm_ends_a_run_over_several_hosts(treeheap, tmp_path, processes):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        flags = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"
    prelude = JOINED.format(before=processes == 1)
    started = [
        treeheap.start("posterior", tmp_path, *flags, f"--process_id={i}", prelude=prelude)
        for i in range(processes)
    ]
    try:
        for process in started:
            process.stdout.readline()
        time.sleep(1)
        send(treeheap, started[-1], signal.SIGTERM)
    finally:
        for process in started[:-1]:
            process.kill()
            treeheap.wait(process)


FULL_IN = """
import builtins, errno, io, resource, signal
signal.alarm(150)
def no_room():
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
import orbax.checkpoint as orbax
save, opening = orbax.Checkpointer.save, builtins.open
def saving(*arguments, **options):
    no_room()
    return save(*arguments, **options)
class Filling(io.FileIO):
    def write(self, data):
        if self.tell() > 60:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)
def opened(path, *arguments, **options):
    if "tfevents" in str(path):
        return Filling(path, "w")
    return opening(path, *arguments, **options)
"""


@pytest.mark.slow
@pytest.mark.parametrize("patch", ["builtins.open = opened", "orbax.Checkpointer.save = saving"])
def test_a_full_disk_is_one_message(treeheap, tmp_path, patch):
    outcome = treeheap.fresh("codec", tmp_path, prelude=FULL_IN + patch)
    assert outcome.status == 2 and "Check the space" in outcome.err.splitlines()[-1], outcome.err
    usual = (" s", "are not scored", "JAX devices)")
    assert [line for line in outcome.err.splitlines()[:-1] if not line.endswith(usual)] == []


@pytest.mark.slow
def test_a_damaged_entry_of_the_compile_cache_is_repaired(treeheap, release, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    arguments = (
        "predict",
        release.workdirs / "calibration",
        "--text=of ____ people",
        "--reader=naive",
        f"--cache_dir={tmp_path}",
    )
    first = treeheap.fresh(*arguments)
    entry = max(tmp_path.glob("compiled/*/*-cache"), key=lambda path: path.stat().st_size)
    entry.write_bytes(damaged := entry.read_bytes()[:100])
    assert treeheap.fresh(*arguments) == first and first.status == 0
    assert len(entry.read_bytes()) > len(damaged)


@pytest.mark.slow
def test_seeds_that_were_stopped_on_a_cpu_resume_on_a_gpu(treeheap, release, cache_dir, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    try:
        outcome = treeheap.exactly(
            *release.arguments("stopped", workdir := release.copy("stopped"), cache_dir)
        )
    finally:
        jax.clear_caches()
    assert outcome.status == 0, outcome.err
    now, then = (
        treeheap.read(folder)["tables"]["runs"][2:] for folder in (workdir, release.workdirs / "unbroken")
    )
    assert [row["test_nll"] for row in now] == pytest.approx([row["test_nll"] for row in then], abs=1e-4)


@pytest.mark.slow
def test_errors_in_resuming_saving_and_committing_lose_no_training(
    treeheap, tmp_path, interrupted_training, monkeypatch, contents, caplog
):
    def run_with(function, error):
        def fail(*_, **__):
            raise error

        with monkeypatch.context() as patch:
            patch.setattr(function, fail)
            return treeheap("codec", tmp_path)

    with interrupted_training():
        assert treeheap("codec", tmp_path, "--checkpoint_seconds=0").status == 130
    saved, stale = (
        contents(resume := tmp_path / ".partial/resume"),
        OSError(errno.ESTALE, "Stale file handle"),
    )
    with pytest.raises(ImportError):
        run_with("orbax.checkpoint.CheckpointManager.restore", ImportError("no module"))
    for function, error, message in [
        ("orbax.checkpoint.CheckpointManager.restore", stale, "Stale file handle"),
        ("orbax.checkpoint.CheckpointManager.restore", MemoryError(), "Out of memory"),
        ("orbax.checkpoint.CheckpointManager.save", stale, "Stale file handle"),
    ]:
        outcome = run_with(function, error)
        assert outcome.status == 2 and message in outcome.err and contents(resume) == saved
    assert run_with("treeheap_jax.storage.results.write_results", stale).status == 2
    caplog.set_level("INFO", "treeheap_jax")
    resumed, whole = treeheap.results("codec", tmp_path), treeheap.read(treeheap.finished("codec"))
    assert "is trained already" in caplog.text and resumed["checkpoints"] == whole["checkpoints"]


@pytest.mark.slow
def test_other_values_in_a_recipe_are_another_run(treeheap, tmp_path, interrupted_training, monkeypatch):
    with interrupted_training():
        assert treeheap("codec", tmp_path, "--checkpoint_seconds=0").status == 130
    with monkeypatch.context() as patch:
        patch.setattr(codec.arms, "Recipe", functools.partial(codec.Recipe, learning_rate=0.01))
        outcome = treeheap("codec", tmp_path)
    assert outcome.status == 2 and "unfinished training of another run (its recipe" in outcome.err
    assert (
        treeheap.results("codec", tmp_path)["tables"] == treeheap.read(treeheap.finished("codec"))["tables"]
    )
    assert not os.path.exists(tmp_path / ".partial")
