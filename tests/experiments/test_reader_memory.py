"""What the n-gram readers take, in memory and on disk."""

import re
import shutil

import numpy as np
import pytest

import treeheap_jax
from treeheap_jax import allocator, readers
from treeheap_jax.data.corpus import UNSEALED
from treeheap_jax.models import load_model, save_model
from treeheap_jax.readers import ngrams as memory

NGRAM_READERS = "--readers=kneser_ney,chain"


def test_the_estimate_is_near_what_the_tries_take(text, vocabulary, monkeypatch):
    monkeypatch.setattr(memory, "_SAMPLED_BITS", 2)
    monkeypatch.setattr(memory, "_PROCESS", 0)
    words = readers.ngrams.count_ngrams(text.corpus.chunks(UNSEALED), vocabulary.ranks, 5)
    distinct = memory.distinct_ngrams(text.corpus.chunks(UNSEALED), text.corpus.pieces, 5)
    np.testing.assert_allclose(distinct[1:], [len(level.last) for level in words.trie.levels[2:]], rtol=0.05)
    tries = words.trie, words.cut(3).trie, words.relabel(np.arange(text.corpus.pieces) % 16, 16).trie
    held = sum(array.nbytes for trie in tries for array in trie.arrays().values())
    assert 0.95 < memory.Plan([3, 5], [16]).bytes_needed(0, distinct) / held < 1.2


def test_a_run_that_cannot_fit_says_so_before_it_counts(treeheap, tmp_path, monkeypatch):
    class Started(Exception):
        pass

    def start(*_, **__):
        raise Started

    monkeypatch.setattr(memory, "_PROCESS", 0)
    monkeypatch.setattr("treeheap_jax.experiments.calibration.prepare", start)
    needs, estimate = [], memory.Plan.bytes_needed
    monkeypatch.setattr(
        memory.Plan, "bytes_needed", lambda *given: needs.append(estimate(*given)) or needs[-1]
    )
    treeheap("calibration", tmp_path, NGRAM_READERS, "--memory_gb=0")
    limit = f"--memory_gb={0.9 * needs[1] / 1e9}"  # The first is an upper bound.
    refused = treeheap("calibration", tmp_path, NGRAM_READERS, limit)
    assert refused.status == 2 and re.search(r"about [\d.]+ GB for [\d,]+ training tokens", refused.err)
    advice = re.findall(r"--\w+=[\w,]*\w", refused.err)
    assert {"--chain_controls=none", "--readers=kneser_ney"} < set(advice)
    assert advice[-1].startswith("--max_lines=")
    for flag in advice:
        with pytest.raises(Started):
            treeheap("calibration", tmp_path, NGRAM_READERS, limit, flag)
    monkeypatch.setattr("treeheap_jax.experiments.calibration.host_memory", lambda: 1000)
    assert "this machine has" in treeheap("calibration", tmp_path, NGRAM_READERS).err
    assert "this machine has" in treeheap("sentence", tmp_path, "--models=kneser_ney").err


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")]
)
def test_a_jobs_limit_counts_as_the_machines_memory(tmp_path, monkeypatch, line, file):
    monkeypatch.setattr(allocator, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(allocator, "_GROUPS", tmp_path)
    whole = allocator.host_memory()
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    (tmp_path / file).parent.mkdir()
    for limit, expected in (("max\n", whole), ("12345\n", 12345)):
        (tmp_path / file).write_text(limit)
        assert allocator.host_memory() == expected


@pytest.mark.slow
def test_shared_counts_are_stored_once_and_each_checkpoint_is_whole(treeheap, tmp_path):
    def files(folder):
        return {path.stat().st_ino: path.stat().st_size for path in folder.glob("arrays/*")}

    workdir = treeheap.finished("calibration")
    words, chain = (files(workdir / "checkpoints" / name) for name in ("kneser_ney", "chain"))
    assert sum(size for file, size in words.items() if file in chain) > 0.95 * sum(words.values())

    alone = load_model(shutil.copytree(workdir / "checkpoints/chain", tmp_path / "alone"))
    assert (
        alone.probe_output().tobytes() == treeheap_jax.load(workdir, "chain").stored.probe_output().tobytes()
    )
    save_model(tmp_path / "backup", alone)
    assert not files(tmp_path / "backup").keys() & files(tmp_path / "alone").keys()
