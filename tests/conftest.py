import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

import jax
import jaxtyping
import numpy as np
import pytest

if sys.version_info < (3, 15):  # jaxtyping 0.3's import hook fails on later versions.
    jaxtyping.install_import_hook("treeheap_jax", "beartype.beartype")

from treeheap_experiments import cli
from treeheap_experiments.process import runtime
from treeheap_jax import codec, progress, readers
from treeheap_jax.data.corpus import Corpus, rank_tokens
from treeheap_jax.devices import configure_devices
from treeheap_jax.devices.programs import drop_programs_if_many
from treeheap_jax.text import Source, load_corpus, read_texts

os.environ["JAX_NUM_CPU_DEVICES"] = "2"
jax.config.update("jax_num_cpu_devices", 2)
# Compiling is most of the tests' time. The test of `numerics` turns the optimiser back on.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
configure_devices()


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Run the tests that are marked slow too.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("slow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="It is slow. Pass --slow."))


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory, worker_id):
    """All workers, and the commands' own processes, share one cache of compiled programs."""
    base = tmp_path_factory.getbasetemp()
    runtime.use_compile_cache(str(base if worker_id == "master" else base.parent))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = jax.config.jax_compilation_cache_dir
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def numerics_without_sentence_cases(monkeypatch):
    """They take minutes to compile. The test of `numerics` runs them, in a process of its own."""
    monkeypatch.setattr("treeheap_jax.experiments.numerics.run.sentence_cases", lambda *_: [])


@pytest.fixture(autouse=True)
def room_for_programs():
    """Earlier than the experiments would, so that none of them does it within a test."""
    drop_programs_if_many(share=0.35)


@pytest.fixture(scope="session")
def sentences():
    """Real text: the first State of the Union addresses."""
    return list(read_texts(Source(max_lines=1500)))


@pytest.fixture(scope="session")
def corpus_file(tmp_path_factory, sentences):
    path = tmp_path_factory.mktemp("corpus") / "addresses.txt"
    path.write_text("\n".join(sentences) + "\n", encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def pairs_file(tmp_path_factory):
    """Three columns: a few random letters, the same again, and the same backwards."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("pairs") / "letters.tsv"
    lines = dict.fromkeys(
        " ".join(rng.choice([*"abcdefghijklmnop"], rng.integers(3, 8))) for _ in range(2500)
    )
    path.write_text("".join(f"{line}\t{line}\t{line[::-1]}\n" for line in lines))
    return path


@pytest.fixture(scope="session")
def text(corpus_file, cache_dir):
    return load_corpus(Source((corpus_file,)), cache_dir, pieces=600)


@pytest.fixture(scope="session")
def vocabulary(text):
    return rank_tokens(text.corpus, 96, 64)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def random_lines():
    """Makes (lines, corpus) of Zipf-like tokens, with empty and one-token lines among them."""

    def make(seed, size=200, pieces=20, longest=14):
        rng = np.random.default_rng(seed)
        odds = rng.permutation(1 / np.arange(1, pieces + 1) ** 1.3)
        lines = [rng.choice(pieces, rng.integers(longest), p=odds / odds.sum()).tolist() for _ in range(size)]
        return lines, Corpus.from_lines(lines, pieces)

    return make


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
    "sentence": (
        *(
            *_TREE,
            "--max_tokens=14",
            "--dim=8",
            "--heads=2",
            "--layers=1",
            "--transformer_layers=1",
            "--reach=2",
        ),
        *("--epochs=4", "--learning_rate=0.02", "--batch_size=512", "--candidates=128"),
    ),
    "translation": (
        *("--tokenizer=words", "--dim=32", "--heads=2", "--layers=1", "--dropout=0", "--epochs=4"),
        *("--learning_rate=0.02", "--batch_size=384", "--beam=2", "--resamples=50"),
    ),
}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Commands:
    """Runs commands at a small size on real text. Later flags override the small ones."""

    def __init__(self, corpus_file, pairs_file, cache_dir, folders):
        self.for_pairs = [f"--corpus={pairs_file}", f"--cache_dir={cache_dir}", "--pair=1,2"]
        self.shared = [f"--corpus={corpus_file}", f"--cache_dir={cache_dir}", "--pieces=600"]
        self.shared += ["--target_vocab=96", "--context_vocab=64"]
        self._folders, self._finished = folders, {}

    def arguments(self, command, workdir, *flags):
        words = command.split()  # As in "sweep posterior".
        shared = self.for_pairs if words[-1] == "translation" else self.shared
        small = [*shared, *_SMALL[words[-1]]] if words[-1] in _SMALL else []
        return [*words, *small, f"--workdir={workdir}", *flags]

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
        code = f"{prelude}\nimport runpy\nrunpy.run_module('treeheap_experiments', run_name='__main__')"
        return subprocess.Popen(
            [sys.executable, "-P", "-c", code, *self.arguments(*arguments)],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def wait(self, process):
        with process:
            try:
                streams = process.communicate(timeout=900)
            finally:
                process.kill()
        return Outcome(process.returncode, *streams)

    def fresh(self, *arguments, **options):
        return self.wait(self.start(*arguments, **options))

    @staticmethod
    def read(workdir):
        return json.loads((workdir / "results.json").read_text(), parse_constant=pytest.fail)


@pytest.fixture(scope="session")
def treeheap(corpus_file, pairs_file, cache_dir, tmp_path_factory):
    return Commands(corpus_file, pairs_file, cache_dir, tmp_path_factory)


@pytest.fixture
def records(treeheap):
    """Runs a command with --json, and gives its records."""

    def records(*arguments):
        outcome = treeheap(*arguments, "--json")
        assert outcome.status == 0, outcome.err
        return [json.loads(line) for line in outcome.out.splitlines()]

    return records


@pytest.fixture
def with_lines_changed(tmp_path, sentences):
    """A --corpus flag for the same text, but with other lines at one residue mod 10."""

    def flag(residue):
        lines = [f"Zebra {sentences[-i]}" if i % 10 == residue else line for i, line in enumerate(sentences)]
        (tmp_path / "changed.txt").write_text("\n".join(lines), encoding="utf-8")
        return f"--corpus={tmp_path / 'changed.txt'}"

    return flag


@pytest.fixture
def interrupted_training():
    """Within its block, Ctrl-C comes at the third step of a seed's progress bar."""

    def interrupting(items, label):
        for number, item in enumerate(items):
            if number == 2 and "seed" in label:
                raise KeyboardInterrupt
            yield item

    @contextlib.contextmanager
    def block():
        token = progress.display.set(interrupting)
        try:
            yield
        finally:
            progress.display.reset(token)

    return block


@pytest.fixture
def unchecked():
    """Calls as users make them, without the tests' checks of types and shapes."""
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)


@pytest.fixture
def own_registries(monkeypatch):
    """What the test registers or imports from a plugin's folder is forgotten afterwards."""
    for registry in (codec.arms.ARMS, readers.base.READERS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


@pytest.fixture
def contents():
    """The bytes of each file below a folder, hidden ones too, and None for each folder."""
    return lambda folder: {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


class Release:
    """The fixtures of a release. `copy` gives a workdir that the test may change."""

    def __init__(self, commit, folders):
        self._source, self._folders = Path(__file__).parent / "release" / commit, folders
        self.interface = json.loads((self._source / "interface.json").read_text("utf-8"))
        self.workdirs = folders.mktemp("released")
        with tarfile.open(self._source / "workdirs.tar.xz") as archive:
            archive.extractall(self.workdirs, filter="data")

    def copy(self, name):
        return shutil.copytree(self.workdirs / name, self._folders.mktemp("copy") / name)

    def arguments(self, name, workdir, cache_dir):
        return [*self.interface["runs"][name], f"--workdir={workdir}", f"--cache_dir={cache_dir}"]


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release("5b2336a", tmp_path_factory)


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    return Release("41ddf37", tmp_path_factory)
