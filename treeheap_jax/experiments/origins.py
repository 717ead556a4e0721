"""Notices held-out lines that another run trained on, as when its tokenizer, tree or models are used."""

import dataclasses
import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ..data.corpus import HELDOUT, OWN_SEALED, REPEATED, SEALED, TRAINING, UNSEALED, count_repeats
from ..errors import InputError
from ..settings import declared
from ..storage.results import Record
from ..storage.runs import FinishedRun, find_run
from ..text import Source, Tokenized
from ..text.documents import DocumentSource
from ..text.source import Line, fingerprint
from ..text.tokenizer import normalise
from .config import Config
from .networks.config import NetworkConfig
from .networks.sentence_config import SentenceConfig
from .networks.translation_config import TranslationConfig
from .text_warnings import NOTABLE_SHARE

_FILES = {"tokenizer": "tokenizer.model", "tree": "tree.tsv"}
_OF_DOCUMENTS = "documents", "document_start"
_OF_THE_TEXT = *declared(Config), "pair", *_OF_DOCUMENTS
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
    """Tells which texts are training lines of a finished run, or of the runs that it started from.

    For translators those are the sources. It reads each run's corpus again, and raises an InputError if
    that is gone or has changed.
    """
    seen = set(map(normalise, texts)).intersection(_training_texts(record))
    return [normalise(text) in seen for text in texts]


def documents_in_training(record: Record, source: DocumentSource) -> list[bool]:
    """Does for documents what `lines_in_training` does. One counts if most of its text is in such lines."""
    seen = set(map(fingerprint, _training_texts(record)))
    return [
        sum(len(text) if fingerprint(text) in seen else -len(text) for text in map(normalise, passages)) > 0
        for _, passages in source.each(Counter())
    ]


def _training_texts(record: Record) -> Iterator[str]:
    for run in (record, *record["data"].get("origins", ())):
        trained_on = TRAINING if run["experiment"] == "posterior" else UNSEALED
        yield from (
            normalise(line.text) for part, line in _lines_read_by(run, "corpus") if part in trained_on
        )


def with_inherited_repeats(config: NetworkConfig, text: Tokenized) -> Tokenized:
    """Records the runs behind `init_from`, and marks as repeated the held-out lines that they trained on.

    A sealed line also counts if it was among their dev lines, on which they chose their best epoch.
    """
    run, sides = config.earlier_run.run, config.source.SIDES
    origins = [_described(run), *run.results["data"].get("origins", ())]
    repeats = np.array(text.corpus.repeats)
    for origin in origins:
        try:
            seen = np.array([*_held_out_lines_seen(config, text.facts, origin)], int)
        except InputError as error:
            doubt = (
                f"Cannot tell whether the run in {origin['workdir']} trained on the held-out lines: {error}"
            )
            if config.scores_sealed:
                raise InputError(f"{doubt} Put its text back, or drop `open_sealed`.") from None
            _log.warning("%s", doubt)
        else:
            repeats.reshape(-1, sides)[seen] = REPEATED
    corpus = dataclasses.replace(text.corpus, repeats=repeats)
    return Tokenized(corpus, text.tokenizer, text.facts | count_repeats(corpus) | {"origins": origins})


def _described(run: FinishedRun) -> Record:
    """Returns as much of a run's record as names its models and finds its text, should the run be deleted."""
    flags, data = run.results["flags"], run.results["data"]
    return {
        "workdir": str(run.folder),
        "experiment": run.results["experiment"],
        "checkpoints": run.results["checkpoints"],
        "flags": {name: flags[name] for name in _OF_THE_TEXT if name in flags},
        "data": {name: data[name] for name in ("corpus_sha256", "dev_corpus_sha256") if name in data},
    }


def _held_out_lines_seen(config: Config, facts: dict[str, Any], record: Record) -> set[int]:
    """Returns the numbers of this run's held-out examples of which an earlier run has seen most."""
    origin, same_text = _text_settings(record), record["data"]["corpus_sha256"] == facts["corpus_sha256"]
    if same_text and _is_split_alike(config, origin):
        return set()
    is_cut_otherwise = origin.column == config.column and not _is_cut_alike(config, origin)

    def keys(line: Line) -> list[Any]:
        return [fingerprint(normalise(line.text)), *[(line.file, line.number)] * is_cut_otherwise]

    held_out, unseen, sizes = defaultdict(list), {}, Counter[int]()
    for place, (example, part, line) in enumerate(_examples(config)):
        if part not in UNSEALED and (size := len(line.text.strip())):
            unseen[place] = example, size
            sizes[example] += size
            for key in keys(line):
                held_out[key].append((place, part in HELDOUT))
    seen = Counter[int]()
    for name in ("corpus", "dev_corpus")[: 1 + bool(origin.dev_corpus)]:
        moved = config.source if same_text and name == "corpus" else None
        for part, line in _lines_read_by(record, name, moved):
            for place, is_dev in (match for key in keys(line) for match in held_out.get(key, ())):
                if place in unseen and (part in UNSEALED or (part in HELDOUT and not is_dev)):
                    example, size = unseen.pop(place)
                    seen[example] += size
    return {example for example, size in seen.items() if 2 * size > sizes[example]}


def _examples(config: Config) -> Iterator[tuple[int, int, Line]]:
    """Yields each line, or each source of a pair, with its example's number in the corpus and its part."""
    example = 0
    for name, source in config.splits.sources(config.source).items():
        for number, lines in groupby(source.numbered(Counter()), itemgetter(0)):
            part = config.splits.part_of(name, number)
            yield from ((example, part, line) for _, line in islice(lines, 0, None, source.SIDES))
            example += 1


def _lines_read_by(record: Record, name: str, source: Source | None = None) -> Iterator[tuple[int, Line]]:
    """Yields the lines of a run's `corpus` or `dev_corpus` with their parts, of pairs only the sources."""
    origin, digest = _text_settings(record), hashlib.sha256()
    source = source or origin.splits.sources(origin.source)[name]
    for number, (part, line) in enumerate(origin.splits.read(name, source)):
        digest.update(f"{line.text}\n".encode())
        if number % source.SIDES == 0:
            yield part, line
    if digest.hexdigest() != record["data"][f"{name}_sha256"]:
        raise InputError("Its corpus has changed since.")


def _is_split_alike(config: Config, origin: Config) -> bool:
    has_own_files = any(side.dev_corpus or side.sealed_corpus for side in (config, origin))
    same_units = all(getattr(origin, name, None) == getattr(config, name, None) for name in _OF_DOCUMENTS)
    return not has_own_files and same_units and origin.block_lines == config.block_lines


def _is_cut_alike(config: Config, origin: Config) -> bool:
    ours, theirs = ((side.split_sentences, side.wrap, side.source.UNIT) for side in (config, origin))
    return ours == theirs


def _text_settings(record: Record) -> Config:
    """Returns the settings with which a finished run read and split its text."""
    flags = {name: value for name in _OF_THE_TEXT if (value := record["flags"].get(name)) is not None}
    if flags.keys() & _OF_DOCUMENTS:
        return SentenceConfig(task="next", **flags)
    return (TranslationConfig if "pair" in flags else Config)(**flags)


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
    if same_text and _is_split_alike(config, origin):
        return {}
    is_cut_alike = _is_cut_alike(config, origin)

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
