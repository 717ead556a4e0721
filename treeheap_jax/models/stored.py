"""Saves and loads a model together with its tokenizer's identity, its vocabulary and its settings."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ..errors import InputError, IntegrityError
from ..storage import checkpoints
from ..storage.checkpoints import PROBE_INPUT, PROBE_OUTPUT
from ..storage.results import plain
from ..storage.runs import FinishedRun, read_run
from ..text.tokenizer import load_tokenizer

Arrays = dict[str, np.ndarray]

# The class of each kind of model, or of one model within a kind. It has `from_checkpoint`, `to_arrays`,
# `describe`, `probe` and `is_counted`. It is imported when needed, since Flax is slow to import.
_CLASSES: dict[Any, str] = {
    "posterior": "probability.model:TreePosterior",
    "reader": "readers:Reader",
    "codec": "codec:TrainedCodec",
    "sentence": "sentence.trained:TrainedNetwork",
    ("sentence", "kneser_ney"): "sentence.counted:NextNgrams",
    ("sentence", "chain"): "sentence.counted:NextChain",
    ("sentence", "_chain"): "sentence.counted:NetworkChain",  # The name of any network comes before it.
    "translator": "translation.trained:TrainedTranslator",
    "classifier": "probes.classifier:TrainedClassifier",
}
_NOT_LABELS = (
    "kind",
    "module",
    "cell_module",
    "architecture",
    "classifier",
    "tokenizer_sha256",
    "vocabulary",
    "settings",
)


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A model with its vocabulary and settings. Its targets and contexts are the first of `tokens`."""

    kind: str
    model: Any = field(repr=False)  # Of the class that `_CLASSES` gives for its kind.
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
        return self.model.describe(self.labels)["architecture"]

    def probe_output(self) -> np.ndarray:
        """Returns the output for a few stored inputs, by which `verify` checks the model."""
        return self.model.probe(self.probe)


class Saved(NamedTuple):
    sha256: str  # Of the arrays.
    reload_exact: bool  # Whether the reloaded model computes the same bytes.


def save_model(path: str | Path, stored: StoredModel) -> Saved:
    """Writes a new checkpoint, and loads it again to check it."""
    model, output = stored.model, stored.probe_output()
    arrays = model.to_arrays() | stored.probe | {"token_ids": stored.token_ids, PROBE_OUTPUT: output}
    if stored.roots is not None:
        arrays["roots"] = stored.roots
    about = {
        "kind": stored.kind,
        **stored.labels,
        **model.describe(stored.labels),
        "tokenizer_sha256": stored.tokenizer_sha256,
        "settings": stored.settings,
        "vocabulary": {"targets": stored.targets, "contexts": stored.contexts, "tokens": stored.tokens},
    }
    reloaded = checkpoints.save(path, arrays, plain(about), tables=model.is_counted)
    output_again = _from_checkpoint(reloaded, path).probe_output()
    return Saved(reloaded.sha256, output_again.tobytes() == output.tobytes())


def load_model(path: str | Path) -> StoredModel:
    """Loads a checkpoint of any kind. One of release 0.1.0 must lie in its workdir, which completes it.

    No code is imported: the module that registers a user's model must be loaded already.
    """
    path = Path(path).expanduser().resolve()
    checkpoint = checkpoints.load(path)
    _class_of(checkpoint.about, path)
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
    """Loads one of a run's models, and checks that it is the one that the run recorded."""
    return _from_checkpoint(_completed(run.checkpoint(name), run), run.path(f"checkpoints/{name}"))


def _class_of(about: Mapping[str, Any], path: object) -> Any:
    kind = about.get("kind")
    if not isinstance(kind, str):
        raise IntegrityError(f"Checkpoint {path} does not say what kind of model it holds.")
    if kind not in _CLASSES:
        raise InputError(f"This version knows no checkpoint of the kind {kind!r}. Upgrade treeheap_jax.")
    model = "_chain" if str(about.get("model")).endswith("_chain") else about.get("model")
    return pkgutil.resolve_name(f"treeheap_jax.{_CLASSES.get((kind, model), _CLASSES[kind])}")


def _completed(checkpoint: checkpoints.Checkpoint, run: FinishedRun) -> checkpoints.Checkpoint:
    """Adds what a checkpoint of the first release lacks."""
    if "vocabulary" in checkpoint.about:
        return checkpoint
    settings, pieces = run.results["flags"], load_tokenizer(run.tokenizer_model()).pieces
    sizes = {"targets": settings["target_vocab"], "contexts": settings["context_vocab"]}
    added = {
        "tokenizer_sha256": run.results["data"]["tokenizer_sha256"],
        "settings": settings,
        "vocabulary": sizes | {"tokens": [pieces[i] for i in checkpoint.arrays["token_ids"]]},
    }
    return checkpoint._replace(about=checkpoint.about | added)


def _from_checkpoint(checkpoint: checkpoints.Checkpoint, path: object) -> StoredModel:
    arrays, about, _ = checkpoint
    model_class = _class_of(about, path)
    try:
        return StoredModel(
            kind=about["kind"],
            model=model_class.from_checkpoint(arrays, about),
            labels={key: value for key, value in about.items() if key not in _NOT_LABELS},
            tokenizer_sha256=about["tokenizer_sha256"],
            tokens=tuple(about["vocabulary"]["tokens"]),
            token_ids=arrays["token_ids"],
            targets=about["vocabulary"]["targets"],
            contexts=about["vocabulary"]["contexts"],
            settings=about["settings"],
            roots=arrays.get("roots"),
            probe={name: arrays[name] for name in arrays if name.startswith((PROBE_INPUT, PROBE_OUTPUT))},
        )
    except (KeyError, TypeError) as error:
        raise IntegrityError(
            f"Checkpoint {path} does not fit the definition of its model ({error!r})."
        ) from None
