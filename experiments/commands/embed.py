"""`embed`: a model's vectors, for the vocabulary, for a file's lines or for their tokens."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from treeheap_jax.errors import InputError
from treeheap_jax.models import TextModel
from treeheap_jax.models.loading import FOR_VECTORS
from treeheap_jax.settings import setting

from .. import flags
from ..output import terminal, vector_files
from ..queries import Query, UnknownTokens, place, print_json

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EmbedConfig(Query):
    text: str = setting(str, "", "A word or a sentence. Its nearest tokens are listed.")
    top: int = setting(int, 10, "How many neighbours to list.", low=1)
    output: str | None = setting(
        str, None, "FILE.vec for gensim, FILE.tsv for TensorBoard's projector, or FILE.npy.", path=True
    )
    overwrite: bool = setting(bool, False, "Replace the output if it exists.")
    per_token: bool = setting(bool, False, "With a sentence model: a vector for each token, in its sentence.")


define_flags = EmbedConfig.define_flags


def main(values: flags.Values) -> None:
    config = flags.build(values, EmbedConfig)
    if not (config.output or config.json or config.text):
        raise InputError(
            "Give --output=FILE.vec, .tsv or .npy, or --json, or --text for a word's neighbours."
        )
    if config.per_token and not ((config.text or config.corpus) and (config.output or config.json)):
        raise InputError("--per_token needs sentences, as --text or --corpus, and --output or --json.")
    files = _output_files(config, Path(config.output)) if config.output else []
    model = config.load(FOR_VECTORS)
    unknown = UnknownTokens(model.vectors.unknown)
    if files or config.json:
        _export(config, _records(config, model, unknown), files, model.vectors.table.shape[1])
    else:
        rows = [
            {"token": name, "cosine": cosine} for name, cosine in model.neighbours(config.text, config.top)
        ]
        terminal.print_table(f"{model.name}: nearest to {config.text}", rows)
        unknown.count(config.text)
    unknown.warn()


def _export(config: EmbedConfig, records: Iterator[dict[str, Any]], files: list[Path], dim: int) -> None:
    names, vectors = [], []
    try:
        for record in records:
            if config.json:
                print_json(record)
            if files:
                names.append(record["text"])
                vectors.append(np.full(dim, np.nan) if record["vector"] is None else record["vector"])
    except InputError:
        if names:  # Under the output's own name, they would pass for the whole input's.
            _write(vector_files.partial_files(files[0]), names, vectors, dim)
        raise
    if files:
        _write(files, names, vectors, dim)


def _output_files(config: EmbedConfig, output: Path) -> list[Path]:
    if config.per_token and output.suffix.lower() == ".vec":
        raise InputError(
            "A .vec file holds one vector for each word, and --per_token gives one for each occurrence. "
            f"Write --output={output.with_suffix('.npy')} instead."
        )
    files = vector_files.files_for(output)
    for file in files:
        config.require_unread(file)
    vector_files.require_free(files, config.overwrite)
    return files


def _write(files: list[Path], names: list[str], vectors: list[np.ndarray], dim: int) -> None:
    vector_files.write_vectors(files, names, np.array(vectors, np.float32).reshape(-1, dim))
    _log.info("Wrote %s", " and ".join(map(str, files)))


def _records(config: EmbedConfig, model: TextModel, unknown: UnknownTokens) -> Iterator[dict[str, Any]]:
    check = model.vectors.require_short_enough
    if config.per_token:
        for line, found in config.answers(model.in_context, check):
            unknown.count(line.text)
            unknown_token = model.tokenizer.pieces[model.tokenizer.unknown_id]
            for position, (token, vector) in enumerate(
                zip(found["tokens"], found["vectors"], strict=True), 1
            ):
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
