import os

import jax
import numpy as np
import pytest

from treeheap_experiments import runtime
from treeheap_jax.corpus import Corpus, rank_tokens
from treeheap_jax.text import Source, load_corpus, read_texts

os.environ["JAX_NUM_CPU_DEVICES"] = "2"
jax.config.update("jax_num_cpu_devices", 2)
# Compiling is most of the tests' time. The test of `numerics` turns the optimiser back on.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
runtime.configure_jax(cache_dir=None)


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory, worker_id):
    """All workers, and the commands' own processes, share one cache of compiled programs."""
    base = tmp_path_factory.getbasetemp()
    runtime.configure_jax(str(base if worker_id == "master" else base.parent))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = jax.config.jax_compilation_cache_dir
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    return tmp_path_factory.mktemp("cache")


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
