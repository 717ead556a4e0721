"""Notices held-out lines that another run trained on, as when its tokenizer, tree or models are used."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..data.corpus import HELDOUT, OWN_SEALED, SEALED, TRAINING, UNSEALED
from ..errors import InputError
from ..settings import declared
from ..storage.results import Record
from ..storage.runs import FinishedRun, find_run
from ..text.source import Line, fingerprint
from ..text.tokenizer import normalise
from .config import Config
from .networks.config import TranslationConfig
from .text_warnings import NOTABLE_SHARE

_FILES = {"tokenizer": "tokenizer.model", "tree": "tree.tsv"}
_SPLITS = {"dev": HELDOUT, "sealed": SEALED + OWN_SEALED}
_log = logging.getLogger(__name__)


def check_origins(config: Config, facts: dict[str, Any]) -> dict[str, float]:
    """Returns the share of each held-out split that each given file has seen, as in `tree_saw_dev`.

    A run that would score sealed lines with a file that has seen them is refused.
    """
    found = {}
    for setting in _FILES:
        if not (origin := _origin(setting, getattr(config, setting, None))):
            continue
        for split, share in _shares_seen(config, facts, origin).items():
            found[f"{setting}_saw_{split}"] = share
            if share <= NOTABLE_SHARE:
                continue
            leak = (
                f"`{setting}` comes from the run in {origin.folder}, which split its text in another way and "
                f"trained on {share:.0%} of this run's {split} lines."
            )
            advice = f"Use that run's flags for the text and its splits, or leave `{setting}` out."
            if split == "sealed" and config.scores_sealed:
                raise InputError(f"{leak} They would test nothing. {advice}")
            _log.warning("%s %s", leak, advice)
    return found


def lines_in_training(record: Record, texts: Sequence[str]) -> list[bool]:
    """Tells which texts are training lines of a finished run or, for translators, training sources.

    It reads the run's corpus again, and raises an InputError if that is gone or has changed.
    """
    origin, wanted, seen, digest = _text_settings(record), set(map(normalise, texts)), set(), hashlib.sha256()
    source, trained_on = origin.source, TRAINING if record["experiment"] == "posterior" else UNSEALED
    for number, (part, line) in enumerate(origin.splits.read("corpus", source)):
        digest.update(f"{line.text}\n".encode())
        if part in trained_on and number % source.SIDES == 0 and (text := normalise(line.text)) in wanted:
            seen.add(text)
    if digest.hexdigest() != record["data"]["corpus_sha256"]:
        raise InputError("Its corpus has changed since.")
    return [normalise(text) in seen for text in texts]


def _text_settings(record: Record) -> Config:
    """Returns the settings with which a finished run read and split its text."""
    kind = TranslationConfig if "pair" in record["flags"] else Config
    names = {*declared(Config), "pair"} & set(record["flags"])
    return kind(**{name: record["flags"][name] for name in names})


def _origin(setting: str, path: str | None) -> FinishedRun | None:
    """Returns the run that built the file, which may have come through other runs' workdirs."""
    visited = set()
    while path and Path(path).name == _FILES[setting]:
        visited.add(folder := Path(path).parent)
        if not (run := find_run(folder)):
            break
        path = run.results["flags"].get(setting)
        # A rerun may have been given the file in its own workdir.
        if not path or not Path(path).is_absolute() or Path(path).parent in visited:
            return run
    return None


def _shares_seen(config: Config, facts: dict[str, Any], run: FinishedRun) -> dict[str, float]:
    """Returns the share of each split's lines that the origin trained on and this run does not."""
    origin = _text_settings(run.results)
    same_text = run.results["data"].get("corpus_sha256") == facts["corpus_sha256"]
    has_own_files = any(side.dev_corpus or side.sealed_corpus for side in (config, origin))
    if same_text and not has_own_files and origin.block_lines == config.block_lines:
        return {}
    is_cut_alike = (origin.split_sentences, origin.wrap) == (config.split_sentences, config.wrap)

    def key(line: Line) -> bytes:
        return fingerprint(line.text if is_cut_alike else f"{line.file} {line.number}")

    try:
        lines = origin.splits.read("corpus", config.source if same_text else origin.source)
        seen = {key(line) for part, line in lines if part in UNSEALED}
    except InputError as error:
        _log.warning("Cannot tell whether the run in %s trained on the held-out lines: %s", run.folder, error)
        return {}
    if is_cut_alike:  # What this run trains on too is a repeat, and no leak of the file.
        seen -= {key(line) for part, line in _lines(config) if part in UNSEALED}
    tally = Counter((part, key(line) in seen) for part, line in _lines(config))
    counts = {
        name: [sum(tally[part, was_seen] for part in parts) for was_seen in (False, True)]
        for name, parts in _SPLITS.items()
    }
    return {name: old / (new + old) for name, (new, old) in counts.items() if new + old}


def _lines(config: Config) -> Iterator[tuple[int, Line]]:
    for name, source in config.splits.sources(config.source).items():
        yield from config.splits.read(name, source)
