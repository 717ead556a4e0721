"""`embed`: a model's vectors, for the vocabulary, for a file's lines or for their tokens."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from treeheap_jax.errors import InputError
from treeheap_jax.models import TextModel
from treeheap_jax.models.loading import FOR_VECTORS
from treeheap_jax.settings import setting
from treeheap_jax.storage.replacing import drafts_of

from .. import flags
from ..output import terminal
from ..queries import Query, UnknownTokens, place, print_json

_LABELS = {".vec": None, ".tsv": ".metadata.tsv", ".npy": ".labels.txt"}  # The file beside each format.
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Embed(Query):
    text: str = setting(str, "", "A word or a sentence. Its nearest tokens are listed.")
    top: int = setting(int, 10, "How many neighbours to list.", low=1)
    output: str | None = setting(
        str, None, "FILE.vec for gensim, FILE.tsv for TensorBoard's projector, or FILE.npy.", path=True
    )
    overwrite: bool = setting(bool, False, "Replace the output if it exists.")
    per_token: bool = setting(bool, False, "With a sentence model: a vector for each token, in its sentence.")

    def run(self, values: flags.Values) -> None:
        if not (self.output or self.json or self.text):
            raise InputError(
                "Give --output=FILE.vec, .tsv or .npy, or --json, or --text for a word's neighbours."
            )
        if self.per_token and not ((self.text or self.corpus) and (self.output or self.json)):
            raise InputError("--per_token needs sentences, as --text or --corpus, and --output or --json.")
        files = _output_files(self, Path(self.output)) if self.output else []
        model = self.load(FOR_VECTORS)
        vectors = model.vectors
        unknown = UnknownTokens(lambda text: 0 if vectors.is_name(text) else model.unknown(text))
        if files or self.json:
            _export(self, _records(self, model, unknown), files, vectors.table.shape[1])
        else:
            nearest = model.neighbours(self.text, self.top)
            rows = [{"token": name, "cosine": cosine} for name, cosine in nearest]
            terminal.print_table(f"{model.name}: nearest to {self.text}", rows)
            unknown.count(self.text)
        unknown.warn()


def _export(config: Embed, records: Iterator[dict[str, Any]], files: list[Path], dim: int) -> None:
    names, vectors = [], []
    try:
        for record in records:
            if config.json:
                print_json(record)
            if files:
                names.append(record["text"])
                vectors.append(np.full(dim, np.nan) if record["vector"] is None else record["vector"])
    except InputError:
        if names:  # Under the output's name, they would pass for the whole input's.
            _write(_partial_files(files[0]), names, vectors, dim)
        raise
    if files:
        _write(files, names, vectors, dim)


def _records(config: Embed, model: TextModel, unknown: UnknownTokens) -> Iterator[dict[str, Any]]:
    """Yields a record for each token of the lines, for the text, for the vocabulary or for each line."""
    check = model.vectors.require_short_enough
    if config.per_token:
        for line, found in config.answers(model.sentence_vectors.in_context, check):
            unknown.count(line.text)
            unknown_token = model.tokenizer.pieces[model.tokenizer.unknown_id]
            for position, token, vector in zip(count(1), found["tokens"], found["vectors"]):
                record = {"text": token, "vector": vector, "unknown": int(token == unknown_token)}
                yield {**record, **place(line), "position": position}
        return
    if config.text:
        yield {"text": config.text, "vector": model.embed(config.text), "unknown": unknown.count(config.text)}
        return
    model.vectors.require_all()
    if not config.corpus:
        for name, vector in zip(model.words, model.vectors.table, strict=True):
            yield {"text": name, "vector": vector, "unknown": 0}
        return
    lacking = 0
    for line, vector in config.answers(model.vectors.each, check):
        lacking += vector is None and bool(line.text)
        yield {"text": line.text, "vector": vector, "unknown": unknown.count(line.text), **place(line)}
    if lacking:
        _log.warning("%d line(s) have no vector: their words are not among the model's targets.", lacking)


def _output_files(config: Embed, output: Path) -> list[Path]:
    """Returns the files to write, and refuses those that may not be replaced."""
    if output.suffix.lower() not in _LABELS:
        raise InputError(f"--output must end in .vec (word2vec text), .tsv (projector) or .npy: {output}.")
    if config.per_token and output.suffix.lower() == ".vec":
        raise InputError(
            "A .vec file holds one vector for each word, and --per_token gives one for each occurrence. "
            f"Write --output={output.with_suffix('.npy')} instead."
        )
    files = _with_labels(output)
    for file in files:
        config.require_unread(file)
    for file in files:
        if file.is_dir() or (os.path.lexists(file) and not config.overwrite):
            raise InputError(f"{file} exists. Name another --output, or replace a file with --overwrite.")
    return files


def _with_labels(output: Path) -> list[Path]:
    labels = _LABELS[output.suffix.lower()]
    return [output, output.with_suffix(labels)] if labels else [output]


def _partial_files(output: Path) -> list[Path]:
    """Returns the files for the first of NAME.partial-1.npy, NAME.partial-2.npy, … that replaces nothing."""
    choices = (_with_labels(output.with_stem(f"{output.stem}.partial-{number}")) for number in count(1))
    return next(files for files in choices if not any(map(os.path.lexists, files)))


def _write(files: list[Path], names: list[str], vectors: list[np.ndarray], dim: int) -> None:
    """Writes the vectors. A row of NaN is a text without one, which only `.npy` keeps."""
    rows, suffix = np.array(vectors, np.float32).reshape(-1, dim), files[0].suffix.lower()
    known = np.flatnonzero(~np.isnan(rows[:, 0])).tolist()
    with drafts_of(*files) as drafts:
        if suffix == ".vec":  # A key ends at the first space, and stands once.
            keyed = {re.sub("[ \t\r\n]", "_", names[row]): row for row in known}
            body = (f"{key} {_numbers(rows[row], ' ')}" for key, row in keyed.items())
            _write_lines(drafts[0], chain([f"{len(keyed)} {dim}"], body))
        elif suffix == ".tsv":
            _write_lines(drafts[0], (_numbers(rows[row], "\t") for row in known))
            _write_lines(drafts[1], (names[row] for row in known))
        else:
            with drafts[0].open("wb") as stream:
                np.save(stream, rows)
            _write_lines(drafts[1], names)
    _log.info("Wrote %s", " and ".join(map(str, files)))


def _numbers(vector: np.ndarray, separator: str) -> str:
    return separator.join(map(str, vector))  # The fewest digits that give the same float32 back.


def _write_lines(file: Path, lines: Iterable[str]) -> None:
    with file.open("wb") as stream:
        stream.writelines(f"{line}\n".encode() for line in lines)
