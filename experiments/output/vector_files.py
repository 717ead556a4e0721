"""Named vectors as files for gensim, TensorBoard's projector and NumPy."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from treeheap_jax.errors import InputError
from treeheap_jax.storage.replacing import drafts_of

_LABELS = {".vec": None, ".tsv": ".metadata.tsv", ".npy": ".labels.txt"}  # The file beside each format's own.


def files_for(output: Path) -> list[Path]:
    """Returns the files that `write_vectors` will write: the vectors, and for some formats their labels."""
    if output.suffix.lower() not in _LABELS:
        raise InputError(f"--output must end in .vec (word2vec text), .tsv (projector) or .npy: {output}.")
    labels = _LABELS[output.suffix.lower()]
    return [output, output.with_suffix(labels)] if labels else [output]


def require_free(files: Sequence[Path], overwrite: bool) -> None:
    for file in files:
        if file.is_dir() or (os.path.lexists(file) and not overwrite):
            raise InputError(f"{file} exists. Name another --output, or replace a file with --overwrite.")


def partial_files(output: Path) -> list[Path]:
    """Returns the files for the first of NAME.partial-1.npy, NAME.partial-2.npy, … that replaces nothing."""
    choices = (files_for(output.with_stem(f"{output.stem}.partial-{number}")) for number in count(1))
    return next(files for files in choices if not any(map(os.path.lexists, files)))


def write_vectors(files: Sequence[Path], names: Sequence[str], rows: Float[np.ndarray, "names dim"]) -> None:
    """A row of NaN is a text without a vector. Only `.npy` keeps it, so that its rows stay the lines."""
    known = np.flatnonzero(~np.isnan(rows[:, 0])).tolist()
    kind = files[0].suffix.lower()
    if kind == ".vec":  # A key ends at the first space, and stands once.
        keyed = {re.sub("[ \t\r\n]", "_", names[row]): row for row in known}
        body = (f"{key} {_numbers(rows[row], ' ')}" for key, row in keyed.items())
        writers = [_lines([f"{len(keyed)} {rows.shape[1]}"], body)]
    elif kind == ".tsv":
        writers = [_lines(_numbers(rows[row], "\t") for row in known), _lines(names[row] for row in known)]
    else:
        writers = [lambda stream: np.save(stream, rows), _lines(names)]
    with drafts_of(*files) as drafts:
        for draft, write in zip(drafts, writers, strict=True):
            with draft.open("wb") as stream:
                write(stream)


def _numbers(vector: np.ndarray, separator: str) -> str:
    return separator.join(map(str, vector))  # The fewest digits that give the same float32 back.


def _lines(*parts: Iterable[str]) -> Callable[[Any], Any]:
    return lambda stream: stream.writelines(f"{line}\n".encode() for lines in parts for line in lines)
