import contextlib
import io
import json
import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from treeheap_experiments import cli

_TREE = ("--events=300", "--resamples=50")
_CODEC = ("--target_vocab=32", "--context_vocab=16", "--arms=evidence_fold", "--dims=4", "--epochs=4")
_SMALL = {
    "posterior": _TREE,
    "pyramid": _TREE,
    "demo": (*_TREE, "--epochs=2", "--target_vocab=32", "--context_vocab=24"),
    "numerics": (*_TREE, "--context_vocab=8", "--depth=2", "--arms=compact"),
    "calibration": (*_TREE, "--depth=2"),
    "codec": _CODEC,
    "distortion": _CODEC,
    "occurrence": (*_CODEC, *_TREE),
}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Commands:
    """Runs commands at a small size on real text. Later flags override the small ones."""

    def __init__(self, corpus_file, cache_dir, folders):
        self.shared = [f"--corpus={corpus_file}", f"--cache_dir={cache_dir}", "--pieces=600"]
        self.shared += ["--target_vocab=96", "--context_vocab=64"]
        self._folders, self._finished = folders, {}

    def arguments(self, command, workdir, *flags):
        small = [*self.shared, *_SMALL[command]] if command in _SMALL else []
        return [command, *small, f"--workdir={workdir}", *flags]

    def exactly(self, *arguments):
        with (
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            return Outcome(cli.run(arguments), out.getvalue(), err.getvalue())

    def __call__(self, *arguments):
        return self.exactly(*self.arguments(*arguments))

    def results(self, command, workdir, *flags):
        outcome = self(command, workdir, *flags)
        assert outcome.status == 0, outcome.err
        return self.read(workdir)

    def finished(self, command, *flags):
        """A workdir that tests share, and so must not change."""
        if (command, flags) not in self._finished:
            workdir = self._folders.mktemp(command)
            self.results(command, workdir, *flags)
            self._finished[command, flags] = workdir
        return self._finished[command, flags]

    def start(self, *arguments, prelude="", devices=2):
        """The command in a process of its own, after the Python statements in `prelude`."""
        code = f"{prelude}\nfrom treeheap_experiments.cli import main\nmain()"
        return subprocess.Popen(
            [sys.executable, "-c", code, *self.arguments(*arguments)],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def wait(self, process):
        with process:
            try:
                streams = process.communicate(timeout=400)
            finally:
                process.kill()
        return Outcome(process.returncode, *streams)

    def fresh(self, *arguments, **options):
        return self.wait(self.start(*arguments, **options))

    @staticmethod
    def read(workdir):
        return json.loads((workdir / "results.json").read_text(), parse_constant=pytest.fail)


@pytest.fixture(scope="session")
def treeheap(corpus_file, cache_dir, tmp_path_factory):
    return Commands(corpus_file, cache_dir, tmp_path_factory)


@pytest.fixture
def with_lines_changed(tmp_path, sentences):
    """A --corpus flag for the same text, but with other lines at one residue mod 10."""

    def flag(residue):
        lines = [f"Zebra {sentences[-i]}" if i % 10 == residue else line for i, line in enumerate(sentences)]
        (tmp_path / "changed.txt").write_text("\n".join(lines), encoding="utf-8")
        return f"--corpus={tmp_path / 'changed.txt'}"

    return flag
