"""The sentence model and its rivals. `Fold` and `Read` are Flax layers for your own models too."""

from .base import SentenceNetwork
from .catalogue import register_network
from .cells import TreeState, register_cell
from .fold import Fold
from .read import Read
from .scan import ScanNetwork
from .transformer import TransformerNetwork
from .tree import TreeNetwork

__all__ = [
    "Fold",
    "Read",
    "ScanNetwork",
    "SentenceNetwork",
    "TransformerNetwork",
    "TreeNetwork",
    "TreeState",
    "register_cell",
    "register_network",
]
