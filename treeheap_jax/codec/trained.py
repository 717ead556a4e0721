"""Holds a codec with its trained weights, which folds and reads arrays, and is stored as a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float, Int

from ..errors import InputError
from ..storage import checkpoints
from ..storage.architecture import architecture, with_architecture
from .arms import ARMS, make_codec
from .base import Codec, Frame

_ROWS = 64  # Every call gets this many rows, so one program is compiled and memory is bounded.


@dataclass(frozen=True, eq=False)
class TrainedCodec:
    """Folds and reads with trained weights. Its inputs and outputs have the contexts in frequency order.

    The module and the `frame` have them in leaf order, and `order` gives the context at each leaf.
    """

    module: Codec
    params: Any
    frame: Frame
    order: Int[np.ndarray, " contexts"]

    is_counted: ClassVar[bool] = False  # A checkpoint of it holds weights, and not counted tables.

    def fold(self, p: Float[Array | np.ndarray, "targets contexts"]) -> Float[np.ndarray, "targets dim"]:
        """Returns the root of each context distribution."""
        p = _matrix(p, len(self.order))
        if not (p.min() >= 0 and np.allclose(p.sum(1), 1, atol=1e-3)):
            raise InputError(
                "Each row must be probabilities that sum to 1. `codec.smooth` makes them of counts."
            )
        return self.fold_leaves(p[:, self.order])

    def fold_leaves(self, inputs: Float[np.ndarray, "targets inputs"]) -> Float[np.ndarray, "targets dim"]:
        """Returns the roots of inputs that are already in leaf order, and does not check them."""
        return self._by_rows("fold", inputs)

    def read(self, roots: Float[Array | np.ndarray, "targets dim"]) -> Float[np.ndarray, "targets contexts"]:
        """Returns each root's logits over the contexts."""
        return self._by_rows("read", _matrix(roots, self.module.dim))[:, np.argsort(self.order)]

    def read_levels(
        self, roots: Float[Array | np.ndarray, "targets dim"]
    ) -> Float[np.ndarray, "levels targets contexts"]:
        """Returns the logits when READ stops after 0, 1, … levels of branching."""
        return self._by_rows("read_levels", _matrix(roots, self.module.dim))[..., np.argsort(self.order)]

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.params))

    def describe(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        """Returns what `from_checkpoint` needs beside the arrays and the labels."""
        return {"module": ARMS.module_of(labels["arm"]), "architecture": architecture(self.module)}

    def probe(self, arrays: Mapping[str, np.ndarray]) -> Float[np.ndarray, "targets contexts"]:
        """Folds and reads the few distributions that are stored with the codec."""
        return self.read(self.fold(arrays[checkpoints.PROBE_INPUT]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays that a checkpoint stores."""
        weights = checkpoints.flatten(self.params, "weights")
        return weights | checkpoints.flatten(self.frame, "frame") | {"order": self.order}

    @classmethod
    def from_checkpoint(cls, arrays: dict[str, np.ndarray], about: Mapping[str, Any]) -> "TrainedCodec":
        """Rebuilds a stored codec, as the arm that is registered under its name."""
        ARMS.require_stored(about["arm"], about.get("module"))
        module = make_codec(about["arm"], about["dim"], len(arrays["order"]))
        module = with_architecture(module, about.get("architecture", {}))
        nested = traverse_util.unflatten_dict(arrays, sep=".")
        return cls(module, nested["weights"], Frame(**nested["frame"]), arrays["order"])

    def _by_rows(self, method: str, rows: np.ndarray) -> np.ndarray:
        """Applies a method of the module to blocks of `_ROWS` rows, and joins the results."""
        padded = np.pad(rows.astype(np.float32), ((0, -len(rows) % _ROWS), (0, 0)), mode="edge")
        blocks = np.split(padded, len(padded) // _ROWS)
        found = [np.asarray(_apply(self.module, method, self.params, block, self.frame)) for block in blocks]
        return np.concatenate(found, -2)[..., : len(rows), :]


def load_codec(path: str | Path) -> TrainedCodec:
    """Loads a checkpoint of a `codec` workdir."""
    arrays, about, _ = checkpoints.load(path)
    if about.get("kind") != "codec":
        raise InputError(f"{path} is not a codec's checkpoint.")
    return TrainedCodec.from_checkpoint(arrays, about)


@partial(jax.jit, static_argnums=(0, 1))
def _apply(module: Codec, method: str, params: Any, rows: Array, frame: Frame) -> Any:
    return module.apply(params, rows, frame, method=method)


def _matrix(rows: Array | np.ndarray, width: int) -> np.ndarray:
    if np.shape(rows)[1:] != (width,) or not len(rows):
        raise InputError(f"Give one or more rows of {width} numbers, not an array of shape {np.shape(rows)}.")
    return np.asarray(rows)
