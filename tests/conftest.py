import contextlib
import gc
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import filelock
import jax
import jaxtyping
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

if sys.version_info < (3, 15):  # jaxtyping 0.3's import hook fails on later versions.
    jaxtyping.install_import_hook("treeheap_jax", "beartype.beartype")

from treeheap_experiments import cli
from treeheap_experiments.process import runtime
from treeheap_jax import experiments, models, progress  # noqa: F401 (They make every registry.)
from treeheap_jax.allocator import drop_programs_if_many
from treeheap_jax.data.corpus import Corpus, rank_tokens
from treeheap_jax.devices import configure_devices
from treeheap_jax.registry import Registry
from treeheap_jax.text import Source, load_corpus, read_texts

# Compiling is most of the tests' time. These flags cut it to 40%, on top of the optimiser being off.
_QUICK_COMPILING = "--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"


def _compile_quickly():
    """Workers and commands inherit the flags. An unknown flag aborts XLA, so a process tries them first."""
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    jax.config.update("jax_disable_most_optimizations", True)
    trial = [sys.executable, "-c", "from jaxlib import xla_client; xla_client.make_cpu_client()"]
    for flag in () if "PYTEST_XDIST_WORKER" in os.environ else _QUICK_COMPILING:
        flags = {"XLA_FLAGS": f"{flag} {os.environ.get('XLA_FLAGS', '')}"}
        if subprocess.run(trial, env=os.environ | flags, capture_output=True).returncode == 0:
            os.environ.update(flags)


_compile_quickly()
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
configure_devices()


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Run the tests that are marked slow too.")


def pytest_configure(config):
    # The workers take the files in their order, and so end on the library's, which are short. Otherwise a
    # file of a few long tests comes last, and one worker waits for the other.
    config.option.loadscopereorder = False


def pytest_collection_modifyitems(config, items):
    on_cpu = jax.default_backend() == "cpu"
    for item in items:
        if item.get_closest_marker("slow") and not config.getoption("slow"):
            item.add_marker(pytest.mark.skip(reason="It is slow. Pass --slow."))
        if (marker := item.get_closest_marker("cpu")) and not on_cpu:
            item.add_marker(pytest.mark.skip(reason=f"It assumes a CPU. {marker.args[0]}"))


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """The folder that all workers see."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


def _written_once(path, text):
    path.parent.mkdir(exist_ok=True)
    with filelock.FileLock(path.parent.with_suffix(".lock")):
        if not path.exists():
            path.write_text(text, encoding="utf-8")
    return path


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory, shared_folder):
    """All workers, and the commands' processes, share one cache of compiled programs."""
    runtime.use_compile_cache(str(shared_folder))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = jax.config.jax_compilation_cache_dir
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def optimised(monkeypatch):
    """Processes that the test starts compile as users' do."""
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    flags = [flag for flag in os.environ.get("XLA_FLAGS", "").split() if flag not in _QUICK_COMPILING]
    monkeypatch.setenv("XLA_FLAGS", " ".join(flags))


@pytest.fixture(autouse=True)
def numerics_without_sentence_cases(monkeypatch):
    """They take minutes to compile. The test of `numerics` runs them, in a process of its own."""
    for cases in ("sentence_cases", "path_cases"):
        monkeypatch.setattr(f"treeheap_jax.experiments.numerics.run.{cases}", lambda *_: [])


@pytest.fixture(autouse=True)
def room_for_programs():
    """Drops programs earlier than the experiments would, so that none of them does it within a test."""
    start = time.process_time()
    yield
    if time.process_time() - start > 0.1:  # Counting them takes longer than most tests that compile nothing.
        drop_programs_if_many(share=0.35)


@pytest.fixture(scope="session")
def sentences():
    """Real text: the first State of the Union addresses."""
    return list(read_texts(Source(max_lines=1500)))


@pytest.fixture(scope="session")
def corpus_file(shared_folder, sentences):
    return _written_once(shared_folder / "corpus/addresses.txt", "\n".join(sentences) + "\n")


@pytest.fixture(scope="session")
def pairs_file(shared_folder):
    """Three columns: a few random letters, the same again, and the same backwards."""
    rng = np.random.default_rng(0)
    lines = dict.fromkeys(
        " ".join(rng.choice([*"abcdefghijklmnop"], rng.integers(3, 8))) for _ in range(2500)
    )
    rows = "".join(f"{line}\t{line}\t{line[::-1]}\n" for line in lines)
    return _written_once(shared_folder / "pairs/letters.tsv", rows)


@pytest.fixture(scope="session")
def tokenizer_json(shared_folder):
    """A byte-level BPE in Hugging Face's format, with a few merges."""
    seen = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    alphabet = [*map(chr, seen), *(chr(256 + number) for number in range(256 - len(seen)))]
    merges = ["Ġ t", "h e", "Ġt he", "Ċ Ċ", "Ġ o", "Ġo f"]
    entries = [*alphabet, *(merge.replace(" ", "") for merge in merges)]
    by_byte = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    model = {"type": "BPE", "vocab": {entry: i for i, entry in enumerate(entries)}, "merges": merges}
    whole = {"version": "1.0", "pre_tokenizer": by_byte, "decoder": by_byte, "model": model}
    return _written_once(shared_folder / "tokenizer/tokenizer.json", json.dumps(whole))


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
    "concepts": (*_TREE, "--depth=3"),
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
    "probe": ("--dim=16", "--layers=1", "--steps=4", "--batch_size=256", "--resamples=50"),
    "translation": (
        *("--tokenizer=words", "--dim=32", "--heads=2", "--layers=1", "--dropout=0", "--epochs=4"),
        *("--learning_rate=0.02", "--batch_size=384", "--beam=2", "--resamples=50"),
    ),
}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@cache
def _blank_figure(file_format, save=Figure.savefig):
    save(Figure((1, 1)), stream := io.BytesIO(), format=file_format)
    return stream.getvalue()


@contextlib.contextmanager
def _figures_saved_blank():
    """Figures are built, but neither laid out nor rendered. That would be half of a tiny run."""

    def save_blank(figure, stream, format, **options):
        stream.write(_blank_figure(format))

    with (
        mock.patch.object(Figure, "savefig", save_blank),
        mock.patch.object(ConstrainedLayoutEngine, "execute"),
    ):
        yield


class Commands:
    """Runs commands at a small size on real text. Later flags override the small ones.

    An experiment saves blank figures, unless it runs with `draw=True` or by `exactly`, `finished` or `start`.
    """

    def __init__(self, corpus_file, pairs_file, cache_dir, shared_folder):
        self.for_pairs = [f"--corpus={pairs_file}", f"--cache_dir={cache_dir}", "--pair=1,2"]
        self.for_probes = [f"--cache_dir={cache_dir}"]
        self.shared = [f"--corpus={corpus_file}", f"--cache_dir={cache_dir}", "--pieces=600"]
        self.shared += ["--target_vocab=96", "--context_vocab=64"]
        self._finished = shared_folder / "finished"

    def arguments(self, command, workdir, *flags):
        words = command.split()  # As in "sweep posterior".
        shared = {"translation": self.for_pairs, "probe": self.for_probes}.get(words[-1], self.shared)
        small = [*shared, *_SMALL[words[-1]]] if words[-1] in _SMALL else []
        return [*words, *small, f"--workdir={workdir}", *flags]

    def exactly(self, *arguments):
        with (
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            return Outcome(cli.run(arguments), out.getvalue(), err.getvalue())

    def __call__(self, command, *arguments, draw=False):
        saves_blank = command.split()[-1] in _SMALL and not draw
        with _figures_saved_blank() if saves_blank else contextlib.nullcontext():
            return self.exactly(*self.arguments(command, *arguments))

    def results(self, command, workdir, *flags, draw=False):
        outcome = self(command, workdir, *flags, draw=draw)
        assert outcome.status == 0, outcome.err
        return self.read(workdir)

    def finished(self, command, *flags):
        """Returns a workdir that the tests of all workers share, and so must not change."""
        key = hashlib.sha256(repr(flags).encode()).hexdigest()[:6]
        workdir = self._finished / f"{command}-{key}"
        self._finished.mkdir(exist_ok=True)
        with filelock.FileLock(f"{workdir}.lock"):
            if not (done := Path(f"{workdir}.done")).exists():
                shutil.rmtree(workdir, ignore_errors=True)
                self.results(command, workdir, *flags, draw=True)
                done.touch()
        return workdir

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
def treeheap(corpus_file, pairs_file, cache_dir, shared_folder):
    return Commands(corpus_file, pairs_file, cache_dir, shared_folder)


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
    """Within its block, Ctrl-C comes after three quarters of a seed's steps."""

    def interrupting(items, label):
        for number, item in enumerate(items):
            if "seed" in label and number == len(items) * 3 // 4 - 1:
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
    kinds = Registry, *Registry.__subclasses__()
    for registry in gc.get_referrers(*kinds):  # An instance refers to its class.
        if type(registry) in kinds:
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

    def __init__(self, name, folders):
        self._source, self._folders = Path(__file__).parent / "release" / name, folders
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


@pytest.fixture(scope="session")
def third_release(tmp_path_factory):
    return Release("0.3.0", tmp_path_factory)


@pytest.fixture(scope="session")
def program():
    """Finds a program on the path. Without it the test is skipped, or fails in CI."""

    def find(*names):
        if not (path := next(filter(None, map(shutil.which, names)), None)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH.")
        return path

    return find
