import csv
import os
import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, threading
from treeheap_jax import allocator

def faults_of_a_second_block():
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        thread = threading.Thread(target=lambda: b"x" * (100 << 20))
        thread.start()
        thread.join()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with allocator.keeping_freed_memory():
    print(faults_of_a_second_block())
allocator.allow_tuning()
with allocator.keeping_freed_memory():
    print(faults_of_a_second_block())
print(faults_of_a_second_block())
"""


AS_A_LIBRARY = """
import csv, logging, os, signal, sys
from pathlib import Path
from unittest import mock
import jax, treeheap_jax

def settings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return dict(os.environ), dict(jax.config.values), handlers, csv.field_size_limit(), logging.root.level

before, folder = settings(), Path(sys.argv[1])
from treeheap_jax import allocator, experiments
allocator._LIMIT = folder / "limit"
with mock.patch("jax.clear_caches") as clear_caches, mock.patch.object(allocator, "_glibc") as glibc:
    config = experiments.CodecConfig(
        corpus=folder / "a.csv", column="text", pieces=600,
        target_vocab=32, context_vocab=16, arms=["evidence_fold"], dims=[4], epochs=4,
    )
    execution = experiments.Execution(cache_dir=folder, resume_dir=folder / "resume", checkpoint_seconds=0)
    experiments.run_codec(config, execution)
for old, new in zip(before, settings()):
    assert old == new, (old, new)
assert not clear_caches.called and not glibc().mallopt.called
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's /proc.")
def test_library_calls_leave_the_process_as_it_was(tmp_path, sentences):
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([("id", "text"), *enumerate(sentences)])
    (tmp_path / "limit").write_text("1")
    done = subprocess.run(
        [sys.executable, "-P", "-c", AS_A_LIBRARY, tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Call jax.clear_caches()" in done.stderr


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators are left alone.")
def test_a_threads_large_block_is_used_again_only_while_memory_is_kept_and_that_is_allowed():
    untuned = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    one_heap = untuned | {"GLIBC_TUNABLES": "glibc.malloc.arena_max=1"}
    before, kept, after = map(
        int, subprocess.check_output([sys.executable, "-c", FAULTS], env=one_heap).split()
    )
    assert 5 * kept < min(before, after)
