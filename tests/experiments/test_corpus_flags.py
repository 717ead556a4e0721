"""How the commands take users' paths, and what they say about the text."""

import json
import logging
import os
import shutil

import pytest

from treeheap_experiments import cli, flags
from treeheap_jax.errors import InputError
from treeheap_jax.experiments import Execution, PosteriorConfig
from treeheap_jax.experiments.prepare import read_text
from treeheap_jax.text import Source, read_texts


@pytest.fixture
def tokens(cache_dir, caplog):
    """The text that a command would read with these flags."""
    caplog.set_level(logging.INFO, "treeheap_jax")

    def tokens(*arguments):
        config = flags.build(cli.parse("posterior", ["--pieces=600", *arguments]), PosteriorConfig)
        return read_text(config, Execution(cache_dir=cache_dir))

    return tokens


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def test_a_link_into_a_download_cache_keeps_its_suffix(tokens, text, sentences, tmp_path):
    blob = write(tmp_path / "blobs/9f2c", (json.dumps({"text": line}) for line in sentences))
    (tmp_path / "train.jsonl").symlink_to(blob)
    facts = tokens(f"--corpus={tmp_path / 'train.jsonl'}").facts
    assert facts["corpus_sha256"] == text.facts["corpus_sha256"]
    assert facts["corpus_files"] == [str(tmp_path / "train.jsonl")]


def test_a_run_says_and_records_which_files_it_read(tokens, sentences, tmp_path, caplog):
    files = [str(write(tmp_path / f"{n}.txt", sentences[n * 100 :][:100])) for n in range(3)]
    assert tokens(f"--corpus={tmp_path}/*.txt").facts["corpus_files"] == files
    assert "300 lines" in caplog.text and "from 3 files" in caplog.text
    assert tokens(f"--corpus={tmp_path}", "--max_lines=150").facts["corpus_files"] == files[:2]


def test_a_path_may_hold_a_comma(tmp_path):
    files = [str(write(tmp_path / name, ["a"])) for name in ("news, 2019,b.txt", "c.txt")]
    assert cli.parse("posterior", [f"--corpus={','.join(files)}"]).corpus == files


@pytest.mark.parametrize("command", ["posterior", "demo", "score", "predict", "embed", "sweep posterior"])
def test_an_empty_corpus_is_refused(treeheap, tmp_path, command):
    for empty in (["--corpus="], ["--corpus", ""]):
        outcome = treeheap(command, tmp_path, *empty)
        assert outcome.status == 2 and "--corpus is empty" in outcome.err


@pytest.mark.parametrize("flag", ["--tree=", "--tokenizer=", "--sealed_corpus=", "--corpus=a.txt,"])
def test_other_empty_paths_are_named(treeheap, tmp_path, flag):
    outcome = treeheap("posterior", tmp_path, flag)
    assert outcome.status == 2 and f"{flag.partition('=')[0]} is empty" in outcome.err


def test_an_experiment_refuses_a_pipe_as_one(treeheap, tmp_path):
    reading, writing = os.pipe()
    with open(reading), open(writing, "w"):
        assert "not a regular file" in treeheap("posterior", tmp_path, f"--corpus=/dev/fd/{reading}").err


def test_a_released_flagfile_still_names_the_default_corpus_by_an_empty_one(release):
    assert "--corpus=\n" in (path := release.workdirs / "posterior/flags.txt").read_text()
    config = flags.build(cli.parse("posterior", [f"--flagfile={path}"]), PosteriorConfig)
    assert config.corpus == () and "--corpus" not in flags.flagfile(config.record())


@pytest.mark.parametrize("inside", ["runs/one", "."])
def test_a_workdir_within_the_corpus_is_no_part_of_it(treeheap, tmp_path, inside):
    shutil.copytree(treeheap.finished("posterior"), tmp_path / inside, dirs_exist_ok=True)
    write(tmp_path / "mine.txt", ["my text"])
    for paths in (tmp_path, tmp_path / "**/*.txt"):
        assert list(read_texts(Source(paths))) == ["my text"]


def test_the_advice_for_one_long_line_works(tokens, sentences, tmp_path):
    words = [word for line in sentences[:300] for word in line.lower().split() if word.isalpha()]
    corpus = f"--corpus={write(tmp_path / 'a.txt', [' '.join(words)])}"
    with pytest.raises(InputError, match="many lines: try `wrap=200`"):
        tokens(corpus, "--split_sentences")
    facts = tokens(corpus, "--split_sentences", "--wrap=200").facts
    assert facts["lines"] > 100 and facts["cut_tokens"] < 0.01 * facts["tokens"]


def test_lost_text_and_repeats_are_warned_of(tokens, sentences, tmp_path, caplog):
    corpus = write(tmp_path / "long.txt", [" ".join(sentences[i : i + 6]) for i in range(33)] * 3)
    tokens(f"--corpus={corpus}", "--max_tokens=96", "--score_repeats")
    assert "`split_sentences`" in caplog.text and "Without `score_repeats`" in caplog.text


def test_a_warning_does_not_advise_a_flag_that_is_set(tokens, sentences, tmp_path, caplog):
    lines = [" ".join(sentences[i : i + 6]).lower().translate(dict.fromkeys(b".?!")) for i in range(99)]
    tokens(f"--corpus={write(tmp_path / 'long.txt', lines)}", "--split_sentences", "--max_tokens=96")
    assert "past a line's first 96" in caplog.text and "split_sentences" not in caplog.text


def test_markers_change_nothing_and_unk_is_never_cut_into_pieces(tokens, text, sentences, tmp_path, caplog):
    marked = (f"<s> <unk> {line.replace(' ', ' <unk> ', 5)} </s>" for line in sentences)
    found = tokens(f"--corpus={write(tmp_path / 'a.txt', marked)}")
    assert found.tokenizer.pieces == text.tokenizer.pieces
    assert found.corpus.tokens.tolist() == text.corpus.tokens.tolist()
    assert found.facts["unk_marks"] == sum(1 + min(line.count(" "), 5) for line in sentences)
    assert "are a literal <unk>" in caplog.text and "Check `tokenizer`" not in caplog.text


def test_the_warning_counts_each_unknown_character(tokens, text, tmp_path, caplog):
    (tmp_path / "model").write_bytes(text.tokenizer.model)
    corpus = write(tmp_path / "a.txt", ["of " * 45 + "☃" * 10] * 20)
    facts = tokens(f"--corpus={corpus}", f"--tokenizer={tmp_path / 'model'}", "--score_repeats").facts
    assert (facts["unknown_characters"], facts["characters"]) == (200, 2000)
    assert "10% of the characters are unknown" in caplog.text
