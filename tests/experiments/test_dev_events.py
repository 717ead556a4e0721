"""No reader is fitted on fewer dev events than it has weights."""

import numpy as np
import pytest

from treeheap_jax import readers, trees
from treeheap_jax.data.events import collect_events
from treeheap_jax.errors import InputError
from treeheap_jax.experiments import CalibrationConfig, calibration
from treeheap_jax.experiments.prepare import prepare
from treeheap_jax.readers.positional import offset_counts, positional


@pytest.fixture
def three_dev_lines(tmp_path):
    (tmp_path / "dev.txt").write_text("It is in the law of the land.\n" * 3, "utf-8")
    return f"--dev_corpus={tmp_path / 'dev.txt'}"


@pytest.fixture
def no_long_work(monkeypatch):
    for step in ("readers.fit", "training.fit", "readers.definitions.count_ngrams"):
        monkeypatch.setattr(f"treeheap_jax.{step}", lambda *_, **__: pytest.fail("The long work began."))


@pytest.mark.parametrize("command", ["calibration", "sentence"])
def test_three_dev_lines_are_refused_at_once(treeheap, tmp_path, three_dev_lines, no_long_work, command):
    outcome = treeheap(command, tmp_path / "run", three_dev_lines)
    assert outcome.status == 2 and "chain fits 61 weights" in outcome.err
    assert "at least 61" in outcome.err and "Add dev lines" in outcome.err


def test_the_number_that_a_refusal_names_is_enough(treeheap, tmp_path, caplog):
    flags = "--readers=positional", "--contexts=2"
    outcome = treeheap("calibration", tmp_path, *flags, "--events=8")
    assert outcome.status == 2 and "at least 9" in outcome.err and "Raise --events" in outcome.err
    assert treeheap.results("calibration", tmp_path, *flags, "--events=9")["data"]["events"] == 9
    assert "positional fits 9 weights on only 9 dev events" in caplog.text


def test_a_fit_refuses_fewer_events_than_weights(text, vocabulary):
    tree = trees.Tree(np.arange(vocabulary.contexts) % 4, 2)
    reader = positional("positional", offset_counts(text.corpus, vocabulary), tree)
    with pytest.raises(InputError, match="at least 9"):
        readers.fit(reader, collect_events(text.corpus, vocabulary, 8)[0])


@pytest.mark.slow
def test_each_reader_declares_the_weights_that_it_fits(text):
    sizes = {"window": 3, "depth": 3, "band_cuts": (2, 9, 12), "class_depths": (1, 3)}
    config = CalibrationConfig(
        target_vocab=48, context_vocab=32, events=50, chain_controls=("none",), **sizes
    )
    training = calibration._training_data(config, prepare(config, None, text, []))
    for name, definition in readers.base.READERS.items():
        built = [variant.reader.free_params.values() for variant in definition.variants(training)]
        assert definition.weights(training) == max(sum(map(np.size, arrays)) for arrays in built), name
