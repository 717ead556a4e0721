import bz2
import subprocess
import sys

import pytest

from treeheap_experiments import cli


@pytest.mark.parametrize(
    ("command", "flag", "message"),
    [
        ("posterior", "--corpus=/no/such/file.txt", "file.txt does not exist"),
        ("posterior", "--corpus=/dev/null", "not a regular file"),
        ("posterior", "--target_vocab=8192", "Too little text"),
        ("posterior", "--events=0", "--events=0"),
        ("posterior", "--depht=3", "depht"),
        ("posterior", "--depth=7", "too deep"),
        ("posterior", "--tree=spectrl", "--tree is spectral"),
        ("posterior", "--flagfile=/no/such/flags.txt", "flags.txt"),
        ("posterior", "--processes=2", "--coordinator"),
        ("posterior", "corpus.txt", "Unexpected argument"),
        ("pyramid", "--depth=1", "--depth=2"),
        ("codec", "--context_vocab=24", "power of two"),
        ("codec", "--arms=a21", "choose from a19"),
        ("codec", "--dims=4,x", "whole numbers"),
        ("calibration", "--readers=", "choose from naive"),
        ("verify", "--nobitwise", "no finished run"),
        ("report", "--workdir=", "--workdir"),
        ("postrior", "--seed=1", "no command 'postrior'"),
    ],
)
def test_bad_input_gets_one_message(treeheap, tmp_path, command, flag, message):
    outcome = treeheap(command, tmp_path, flag)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_command_has_help(treeheap, command):
    assert command in treeheap.exactly("--help").out
    assert "--workdir" in treeheap.exactly(command, "--help").out


CAPS = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The caps are Linux's.")
@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("posterior", ["--target_vocab=200000", "--context_vocab=200000"], "may be at most"),
        ("posterior", ["--depth=60"], "--depth=60"),
        ("codec", ["--target_vocab=2", "--context_vocab=262144", "--dims=256"], "may be at most"),
        ("posterior", ["--corpus={}"], "line 1: longer than"),
    ],
)
def test_refusals_come_before_allocating(treeheap, tmp_path, command, flags, message):
    (endless := tmp_path / "line.txt.bz2").write_bytes(bz2.compress(b"word " * 2**18) * 4000)  # 5 GB.
    outcome = treeheap.fresh(command, tmp_path, *(flag.format(endless) for flag in flags), prelude=CAPS)
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.slow
def test_no_command_starts_by_loading_tensorboardx_or_pytorch():
    code = "import sys; from treeheap_experiments import catalog; [*map(catalog.command, catalog.COMMANDS)]"
    code += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "treeheap_experiments.output.tensorboard" in loaded
    assert not {"tensorboardX", "torch"} & set(loaded)
