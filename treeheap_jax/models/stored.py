"""Saves and loads a model together with its tokenizer's identity, its vocabulary and its settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ..errors import InputError, IntegrityError
from ..storage import checkpoints
from ..storage.results import plain
from ..storage.runs import FinishedRun, read_run
from ..text.tokenizer import load_tokenizer
from .kinds import KINDS, PROBE_INPUT, PROBE_OUTPUT, Arrays, kind_of

_NOT_LABELS = ("kind", "module", "architecture", "tokenizer_sha256", "vocabulary", "settings")


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A model and what it means. Its targets and contexts are the first tokens of `tokens`."""

    kind: str
    # By kind, a `TreePosterior`, a `Reader`, a `TrainedCodec`, a `SentenceModel` or a `TrainedTranslator`.
    model: Any = field(repr=False)
    labels: dict[str, Any]  # Such as its arm and seed.
    tokenizer_sha256: str
    tokens: tuple[str, ...] = field(repr=False)  # By rank.
    token_ids: Int[np.ndarray, " tokens"] = field(repr=False)
    targets: int
    contexts: int
    settings: dict[str, Any] = field(repr=False)  # Of the run that made it.
    probe: Arrays = field(repr=False)
    roots: Float[np.ndarray, "targets dim"] | None = field(default=None, repr=False)  # Of a codec's targets.

    @property
    def architecture(self) -> dict[str, Any]:
        return KINDS[self.kind].describe(self.model, self.labels)["architecture"]

    def probe_output(self) -> np.ndarray:
        return KINDS[self.kind].probe(self.model, self.probe)


class Saved(NamedTuple):
    sha256: str  # Of the arrays.
    reload_exact: bool  # Whether the reloaded model computes the same bytes.


def save_model(path: str | Path, stored: StoredModel) -> Saved:
    """Writes a new checkpoint, and loads it again to check it."""
    kind, output = KINDS[stored.kind], stored.probe_output()
    arrays = kind.arrays(stored.model) | stored.probe | {"token_ids": stored.token_ids, PROBE_OUTPUT: output}
    if stored.roots is not None:
        arrays["roots"] = stored.roots
    about = {
        "kind": stored.kind,
        **stored.labels,
        **kind.describe(stored.model, stored.labels),
        "tokenizer_sha256": stored.tokenizer_sha256,
        "settings": stored.settings,
        "vocabulary": {"targets": stored.targets, "contexts": stored.contexts, "tokens": stored.tokens},
    }
    save = checkpoints.save_tables if kind.is_counted(stored.model) else checkpoints.save
    reloaded = save(path, arrays, plain(about))
    return Saved(
        reloaded.sha256, _from_checkpoint(reloaded, path).probe_output().tobytes() == output.tobytes()
    )


def load_model(path: str | Path) -> StoredModel:
    """A checkpoint of any kind. One of the first release must still lie in its workdir, which completes it.

    No code is imported: the module that registers a user's arm or reader must be loaded already.
    """
    path = Path(path).expanduser().resolve()
    checkpoint = checkpoints.load(path)
    kind_of(checkpoint.about, path)
    if "vocabulary" not in checkpoint.about:
        try:
            run = read_run(path.parent.parent)
        except InputError:
            run = None
        if run is None or checkpoint.sha256 not in run.results["checkpoints"].values():
            raise InputError(
                f"Checkpoint {path} is of the first release, which kept the vocabulary in the workdir. Put "
                "it back in its workdir, or get the bare model from `load_codec` or `load_reader`."
            )
        checkpoint = _completed(checkpoint, run)
    return _from_checkpoint(checkpoint, path)


def load_from_run(run: FinishedRun, name: str) -> StoredModel:
    """One of a run's models, if it is the one that the run recorded."""
    return _from_checkpoint(_completed(run.checkpoint(name), run), run.path(f"checkpoints/{name}"))


def _completed(checkpoint: checkpoints.Checkpoint, run: FinishedRun) -> checkpoints.Checkpoint:
    """Adds what a checkpoint of the first release lacks."""
    if "vocabulary" in checkpoint.about:
        return checkpoint
    settings, pieces = run.results["flags"], load_tokenizer(run.tokenizer_model()).pieces
    vocabulary = {
        "targets": settings["target_vocab"],
        "contexts": settings["context_vocab"],
        "tokens": [pieces[i] for i in checkpoint.arrays["token_ids"]],
    }
    added = {
        "tokenizer_sha256": run.results["data"]["tokenizer_sha256"],
        "settings": settings,
        "vocabulary": vocabulary,
    }
    return checkpoint._replace(about=checkpoint.about | added)


def _from_checkpoint(checkpoint: checkpoints.Checkpoint, path: object) -> StoredModel:
    arrays, about, _ = checkpoint
    kind = kind_of(about, path)
    try:
        return StoredModel(
            kind=about["kind"],
            model=kind.load(arrays, about),
            labels={key: value for key, value in about.items() if key not in _NOT_LABELS},
            tokenizer_sha256=about["tokenizer_sha256"],
            tokens=tuple(about["vocabulary"]["tokens"]),
            token_ids=arrays["token_ids"],
            targets=about["vocabulary"]["targets"],
            contexts=about["vocabulary"]["contexts"],
            settings=about["settings"],
            roots=arrays.get("roots"),
            probe={
                name: array for name, array in arrays.items() if name.startswith((PROBE_INPUT, PROBE_OUTPUT))
            },
        )
    except (KeyError, TypeError) as error:
        raise IntegrityError(
            f"Checkpoint {path} does not fit the definition of its model ({error!r})."
        ) from None
