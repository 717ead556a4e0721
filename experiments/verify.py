"""`verify`: do a workdir's checkpoints still hold, and still compute, what the run recorded?"""

from pathlib import Path

import numpy as np
from absl import flags

from treeheap_jax import checkpoints
from treeheap_jax.digests import file_sha256
from treeheap_jax.errors import IntegrityError

from . import probes, terminal
from .flags import Config, define_switch
from .results import Results
from .workdir import finished_runs

_TOLERANCE = 1e-3  # In nats. Another device, or another JAX, may round differently.
_NO_CHECKPOINTS = "The tokenizer is intact. This kind of run saves no checkpoints."


def define_flags(values: Config) -> None:
    flags.DEFINE_string("workdir", None, "A finished run, or a folder of them.", values)
    define_switch(values, "bitwise", "Also fail if an output differs only by rounding.")


def main(config: Config) -> None:
    rows, failures = [], []
    for folder, results in finished_runs(config.workdir).items():
        for name, digest in results["checkpoints"].items():
            try:
                outcome = _verify(folder / "checkpoints" / name, digest, config.bitwise)
            except IntegrityError as error:
                outcome = "FAILED"
                failures.append(str(error))
            rows.append({"run": folder.name, "checkpoint": name, "sha256": digest[:12], "outputs": outcome})
        try:
            require_tokenizer(folder, results)
        except IntegrityError as error:
            failures.append(str(error))
    terminal.print_table("checkpoints", rows)
    if failures:
        raise IntegrityError(" ".join(failures))
    print(f"\n{len(rows)} checkpoint(s) and the tokenizer are intact." if rows else _NO_CHECKPOINTS)


def load_recorded(path: Path, digest: str) -> checkpoints.Checkpoint:
    """A checkpoint, if it is the one that results.json records."""
    checkpoint = checkpoints.load(path)
    if checkpoint.sha256 != digest:
        raise IntegrityError(f"Checkpoint {path} is not the one whose SHA-256 results.json records.")
    return checkpoint


def require_tokenizer(folder: Path, results: Results) -> Path:
    path = folder / "tokenizer.model"
    if not path.is_file() or file_sha256(path) != results["data"].get("tokenizer_sha256"):
        raise IntegrityError(f"{path} is missing or altered.")
    return path


def _verify(path: Path, digest: str, bitwise: bool) -> str:
    arrays, about, _ = load_recorded(path, digest)
    computed, stored = probes.compute(arrays, about), arrays[probes.OUTPUT]
    if computed.tobytes() == stored.tobytes():
        return "bitwise"
    error = np.abs(computed - stored).max()
    if bitwise or not error <= _TOLERANCE:
        raise IntegrityError(
            f"Checkpoint {path} computes other outputs than it did: they differ by {error:.1e}."
        )
    return f"within {error:.0e}"
