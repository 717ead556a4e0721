"""The networks by name, and how each is given the tree's number of parameters."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Integer

from ..errors import InputError
from ..registry import Registry
from .base import TASKS, SentenceNetwork
from .cells import WeightedCell
from .frontier import nodes_read
from .lstm import LstmNetwork
from .read import FIRST_UPPER_LEVEL
from .scan import ScanNetwork
from .transformer import TransformerNetwork
from .tree import TreeNetwork

N_GRAMS = ("chain", "kneser_ney")
WITH_CHAIN = "_chain"  # After a network's name, it names the product of that network and `chain`.

_ROUND_WIDTH = 8


class Template(NamedTuple):
    """What every network of a run is modelled on."""

    tree: TreeNetwork
    lengths: Integer[np.ndarray, " lines"]  # Of the training lines, or of a translator's targets.
    source_lengths: Integer[np.ndarray, " lines"] | None = None
    transformer_layers: int | None = None  # By default the tree's.
    leaves: int | None = None  # The reach of `nearest_leaves`, if it is not to match the tree.


@dataclasses.dataclass(frozen=True)
class NetworkDefinition:
    network: type[SentenceNetwork]
    tasks: tuple[str, ...] = TASKS
    control: bool = False  # It is the tree with one thing changed, and never stands for a run.
    fields: Callable[[Template], dict[str, Any]] | None = None  # Those in which it differs from the tree.

    def build(self, template: Template) -> SentenceNetwork:
        """Returns the network with the tree's settings and about the tree's number of parameters.

        A field that the network's class declares itself keeps its default.
        """
        tree = template.tree
        classes = [cls for cls in self.network.__mro__ if not isinstance(tree, cls)]
        declared = {name for cls in classes for name in inspect.get_annotations(cls)} - {"symbols", "task"}
        names = (tree.__dataclass_fields__.keys() & self.network.__dataclass_fields__.keys()) - declared
        changed = self.fields(template) if self.fields else {}
        network = self.network(**{name: getattr(tree, name) for name in names} | changed)
        return network if network == tree else matched(network, tree)


NETWORKS: Registry[NetworkDefinition] = Registry("network")


def is_counted(name: str) -> bool:
    """Says whether a model of `sentence` counts n-grams, by itself or joined with a network."""
    return name in N_GRAMS or name.endswith(WITH_CHAIN)


def network_in(name: str) -> str:
    """Returns the name of the network that a model joins with `chain`. Any other name stays as it is."""
    return name.removesuffix(WITH_CHAIN)


def register_network(
    name: str,
    network: type[SentenceNetwork],
    *,
    tasks: tuple[str, ...] = TASKS,
    control: bool = False,
    fields: Callable[[Template], dict[str, Any]] | None = None,
) -> None:
    """Makes a subclass of `SentenceNetwork` a choice of the setting `models`, for the given `tasks`."""
    if not (isinstance(network, type) and issubclass(network, SentenceNetwork)):
        raise InputError(f"The network {name!r} must be a subclass of sentence.SentenceNetwork.")
    if is_counted(name):
        raise InputError(f"{name!r} would be the name of a counted model. Choose another name.")
    if not tasks or not set(tasks) <= set(TASKS):
        raise InputError(f"The tasks of the network {name!r} must be a tuple of some of {TASKS}.")
    NETWORKS.add(name, NetworkDefinition(network, tasks, control, fields))


@cache
def weight_shapes(network: SentenceNetwork) -> Any:
    """Returns the shapes of the network's variables, without computing them."""
    return jax.eval_shape(network.init, jax.random.key(0), *network.example())


def count_parameters(network: SentenceNetwork) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(weight_shapes(network)["params"]))


def matched(rival: Any, tree: SentenceNetwork) -> Any:
    """Gives a rival the tree's number of parameters through its `hidden` or, if that is unused, its `dim`."""
    wanted = count_parameters(tree)
    if hidden := width_for(wanted, lambda width: rival.clone(hidden=width), rival.hidden):
        step = _ROUND_WIDTH if hidden > 16 * _ROUND_WIDTH else 1
        return rival.clone(hidden=step * round(hidden / step))
    try:
        weight_shapes(rival.clone(dim=rival.dim + 1))
        step = 1
    except Exception:  # It divides its `dim` among heads, and fails in a way of its own if it cannot.
        step = 2 * rival.heads
    steps = width_for(wanted, lambda steps: rival.clone(dim=step * steps), rival.dim // step)
    return rival.clone(dim=step * round(steps)) if steps else rival


def width_for(parameters: int, with_width: Callable[[int], Any], start: int) -> float | None:
    """Finds the width that gives so many parameters by the secant method, or None if it has no effect."""
    counts = {width: count_parameters(with_width(width)) for width in (start, 2 * start)}
    while True:
        *_, (a, at_a), (b, at_b) = counts.items()
        if at_a == at_b:
            return None if len(counts) == 2 else float(b)
        width = max(b + (parameters - at_b) * (b - a) / (at_b - at_a), 1.0)
        if round(width) in counts:
            return width
        counts[round(width)] = count_parameters(with_width(round(width)))


def only_leaves(template: Template) -> dict[str, Any]:
    """Defines the control without upper levels, which reads as many leaves as the tree reads nodes."""
    tree = template.tree
    reach = template.leaves or _matching_reach(tree, template.lengths + 2, both_sides=tree.task == "gap")
    if template.source_lengths is not None:
        reach = max(reach, _matching_reach(tree, template.source_lengths + 1, both_sides=True))
    return {"upper_levels": "none", "reach": reach, "topic": min(tree.topic, reach)}


def _matching_reach(tree: TreeNetwork, widths: Integer[np.ndarray, " lines"], both_sides: bool) -> int:
    """Returns the least reach at which the leaves read in these lines are as many as the tree's nodes."""
    distinct, times = np.unique(widths, return_counts=True)

    def total(reach: int, levels: int | None = None) -> int:
        return int(times @ [nodes_read(int(width), reach, both_sides, levels) for width in distinct])

    wanted, longest = total(tree.reach), int(distinct[-1])
    if tree.layered:
        wanted += total(tree.leaves_read, 1) - total(tree.reach, FIRST_UPPER_LEVEL)
    return next((reach for reach in range(tree.reach, longest) if total(reach, 1) >= wanted), longest)


def _cell_of_a_scan(template: Template) -> dict[str, Any]:
    """Gives the scan the tree's cell, unless that is the documents' default, which is too small for it."""
    return (
        {} if template.tree.layered and template.tree.cell is WeightedCell else {"cell": template.tree.cell}
    )


register_network("tree", TreeNetwork)
register_network("scan", ScanNetwork, tasks=("next",), fields=_cell_of_a_scan)
register_network(
    "transformer",
    TransformerNetwork,
    fields=lambda like: {"layers": like.transformer_layers or like.tree.layers},
)
register_network("lstm", LstmNetwork)
register_network("nearest_leaves", TreeNetwork, control=True, fields=only_leaves)
register_network("mean_fold", TreeNetwork, control=True, fields=lambda _: {"upper_levels": "mean"})

CONTROLS = tuple(name for name, definition in NETWORKS.items() if definition.control)  # The built-in ones.
