"""The sentence model and its rivals. `Fold` and `Read` are Flax layers for your own models too."""

from .transformer import TransformerNetwork
from .tree import Fold, Read, TreeNetwork, TreeState

__all__ = ["Fold", "Read", "TransformerNetwork", "TreeNetwork", "TreeState"]
