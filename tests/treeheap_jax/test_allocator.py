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

allocator.use_one_heap()
with allocator.keeping_freed_memory():
    print(faults_of_a_second_block())
print(faults_of_a_second_block())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators are left alone.")
def test_a_threads_large_block_is_used_again_only_while_memory_is_kept():
    untuned = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    kept, usual = map(int, subprocess.check_output([sys.executable, "-c", FAULTS], env=untuned).split())
    assert 5 * kept < usual
