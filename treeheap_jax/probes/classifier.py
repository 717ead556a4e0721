"""Any sentence network under a linear layer that predicts labels, its loss, and its trained form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ..sentence.base import SentenceNetwork
from ..sentence.layers import Linear, shifted
from ..sentence.lines import Lines
from ..sentence.output_layers import FlatOutput
from ..sentence.trained import Arrays, TrainedModule, scoring_lengths
from ..storage.architecture import architecture
from ..storage.checkpoints import flatten
from ..training import Loss
from .rows import Labelled

_MARKS = 2
_SHORT_LENGTHS = np.array([32, 128, 512])  # Rows are scored at one of these, or at a higher power of two.


class Classifier(SentenceNetwork):
    """Predicts a row's label from the network's root, or a token's from a state that has seen that token.

    The network's weights keep their names, beside those of the layer `classifier`. Build it with `of`.
    """

    network: Any = None
    classes: tuple[str, ...] = ()
    per_row: bool = False
    frozen: bool = False  # The network gets no gradient and no dropout.

    @classmethod
    def of(
        cls, network: SentenceNetwork, classes: tuple[str, ...], per_row: bool, frozen: bool
    ) -> "Classifier":
        dim = network.dim * (2 if network.task == "gap" and not per_row else 1)
        return cls(network.symbols, dim=dim, network=network, classes=classes, per_row=per_row, frozen=frozen)

    def setup(self) -> None:
        nn.share_scope(self, self.network)
        self.classifier = Linear(len(self.classes), use_bias=True)

    @property
    def cell(self) -> type[nn.Module] | None:
        return getattr(self.network, "cell", None)

    def states(
        self, tokens: Int[Array, "lines length"], present: Bool[Array, "lines length"]
    ) -> Float[Array, "lines length dim"]:
        network = self.network
        if self.per_row:
            states = jnp.broadcast_to(network.root(tokens, present)[:, None], (*tokens.shape, self.dim))
        elif network.task == "gap":  # A gap's state has seen all but its token.
            states = jnp.concatenate([network.states(tokens, present), network.leaves(tokens)], -1)
        else:
            states = shifted(network.states(tokens, present), 1)
        return jax.lax.stop_gradient(states) if self.frozen else states

    def logits(self, states: Float[Array, "*positions dim"]) -> Float[Array, "*positions classes"]:
        return self.classifier(states)

    def chained(self, tokens: Array, present: Array, from_the_right: bool) -> tuple[Array, Array]:
        """Returns what a scan's `chained` does, and the class that it guesses from that."""
        states = self.network.chained(tokens, present, from_the_right)
        return states, self.logits(self.network.read_out(states)).argmax(-1)


def label_loss(
    classifier: Classifier, variables: Any, batch: Any, smoothing: Float[ArrayLike, ""], key: PRNGKeyArray
) -> Loss:
    """Adds up the cross entropies of a batch's labels. `smoothing` of each is spread over all classes."""
    tokens, present, labels = (field.reshape(-1, field.shape[-1]) for field in batch)
    logits: Any = classifier.apply(
        variables, tokens, present, rngs={} if classifier.frozen else {"dropout": key}
    )
    is_gold = jax.nn.one_hot(labels, len(classifier.classes), dtype=logits.dtype)
    targets = (1 - smoothing) * is_gold + smoothing * is_gold.mean(-1, keepdims=True)
    return Loss(-(targets * nn.log_softmax(logits)).sum(), is_gold.sum())


@dataclass(frozen=True, eq=False)
class TrainedClassifier(TrainedModule):
    """Scores the labels of `Labelled` rows. Its targets are the classes."""

    module: Classifier

    TEXT: ClassVar[Any] = Labelled
    POSITIONS_PER_CALL: ClassVar[int] = 4_096

    @classmethod
    def of(cls, classifier: Classifier, variables: Any) -> "TrainedClassifier":
        return cls(classifier, variables, len(classifier.classes))

    @classmethod
    def from_checkpoint(cls, arrays: Arrays, about: Mapping[str, Any]) -> "TrainedClassifier":
        (network, variables), head = cls._restored(arrays, about), about["classifier"]
        return cls.of(
            Classifier.of(network, tuple(head["classes"]), head["per_row"], head["frozen"]), variables
        )

    def to_arrays(self) -> Arrays:
        return flatten(self.variables, "weights")

    def describe(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        head = {name: getattr(self.module, name) for name in ("classes", "per_row", "frozen")}
        return super().describe(labels) | {
            "architecture": architecture(self.module.network),
            "classifier": head,
        }

    @property
    def output(self) -> FlatOutput:
        layer = self.variables["params"]["classifier"]
        return FlatOutput(layer["kernel"].T, layer["bias"])

    def states(self, rows: Labelled | Lines) -> Float[np.ndarray, "scored dim"]:
        return self.states_by("states", rows.lines if isinstance(rows, Labelled) else rows)

    def padded_lengths(self, widths: Any) -> Any:
        """Rounds up the tokens without their marks, since a task's rows often have a power of two."""
        shortest = _SHORT_LENGTHS[np.searchsorted(_SHORT_LENGTHS[:-1], widths - _MARKS)]
        return np.maximum(scoring_lengths(np.maximum(widths - _MARKS, 1)), shortest) + _MARKS
