"""Which files a finished run wrote, and whether each is still as the run left it."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .digests import file_sha256
from .results import NAME, Record, csv_bytes, is_as_written
from .runs import FinishedRun

CODEC_NAME = "{arm}-d{dim}-{topology}-{recipe}-seed{seed}"  # Of a checkpoint, from its labels.

_PNG_END = b"IEND\xaeB`\x82"
_ALTERED = ""  # In place of a hash, so that nothing matches it.


def written_files(run: FinishedRun) -> dict[str, str | None]:
    """The hash that each file should have, by relative path. It is None where the run left no trace of it."""
    return run.results["file_sha256"] if "file_sha256" in run.results else _of_the_first_release(run)


def problems(run: FinishedRun) -> Iterator[str]:
    """A sentence for each file of the run that is missing or altered."""
    if not is_as_written(run.results):
        yield f"{run.path(NAME)} is altered."
    for name, digest in written_files(run).items():
        path = run.path(name)
        if not path.is_file():
            yield f"{path} is missing."
        elif not _matches(path, digest, run.results):
            yield f"{path} is truncated or altered."


def is_intact(run: FinishedRun, name: str) -> bool:
    """Says whether the run wrote this existing file, and it is still as the run left it."""
    files = written_files(run)
    return name in files and _matches(run.path(name), files[name], run.results)


def _matches(path: Path, digest: str | None, results: Record) -> bool:
    return _looks_whole(path, results) if digest is None else file_sha256(path) == digest


def _of_the_first_release(run: FinishedRun) -> dict[str, str | None]:
    """That release listed only names. Most hashes can be worked out from what else it recorded."""
    results = run.results
    names = [name for name in results.get("files", []) if name not in ("checkpoints", "tensorboard")]
    files: dict[str, str | None] = dict.fromkeys(names)
    files["tokenizer.model"] = results["data"].get("tokenizer_sha256")
    for table, rows in results["tables"].items():
        files[f"{table}.csv"] = hashlib.sha256(csv_bytes(list(rows[0]), rows) if rows else b"").hexdigest()
    for name in results["checkpoints"]:
        files |= _checkpoint_files(run, name)
        if "tensorboard" in results.get("files", []):
            curves = [path.name for path in run.path(f"tensorboard/{name}").glob("events.out.tfevents.*")]
            files |= {f"tensorboard/{name}/{file}": None for file in curves or ["events.out.tfevents.*"]}
    return files


def _checkpoint_files(run: FinishedRun, name: str) -> dict[str, str]:
    folder, manifest_name = f"checkpoints/{name}", f"checkpoints/{name}/manifest.json"
    try:
        manifest = json.loads(run.path(manifest_name).read_bytes())
        if manifest["sha256"] != run.results["checkpoints"][name]:
            return {manifest_name: _ALTERED}
        files = {f"{folder}/{file}": digest for file, digest in manifest["files"].items()}
        agrees = _about_agrees(manifest["about"], name, run.results)
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError, AttributeError):
        return {manifest_name: _ALTERED}
    return files | {manifest_name: file_sha256(run.path(manifest_name)) if agrees else _ALTERED}


def _about_agrees(about: dict[str, Any], name: str, results: Record) -> bool:
    """Whether a manifest describes the model that the run saved under this name."""
    if results["experiment"] == "posterior":
        return about == {"kind": "posterior"}
    if results["experiment"] == "calibration":
        rows = [row for row in results["tables"]["readers"] if (row["reader"], row["split"]) == (name, "dev")]
        candidates = [row for row in rows if row["tree"] != "random"]
        # The saved one had the lowest dev NLL, up to the rounding of a mean.
        best = [row for row in candidates if row["nll"] <= min(row["nll"] for row in candidates) + 1e-5]
        labels = ("reader", "tree", "bins", "contexts", "sees")
        return about in [{"kind": "reader"} | {label: row[label] for label in labels} for row in best]
    named = CODEC_NAME.format(**about)
    return (about["kind"], named, len(about)) == ("codec", name, 6)


def _looks_whole(path: Path, results: Record) -> bool:
    """For a file without a hash: whether it is as long as it should be."""
    contents, settings = path.read_bytes(), results["flags"]
    if path.name == "tree.tsv":
        return contents.count(b"\n") == settings["context_vocab"]
    if path.name == "flags.txt":
        return contents.count(b"\n") == sum(value is not None for value in settings.values())
    return contents.endswith(_PNG_END) if path.suffix == ".png" else bool(contents)
