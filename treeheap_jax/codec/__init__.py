"""The recursive codec: FOLD a context distribution into one root, and READ it back."""

from .arms import ARMS, PUBLISHED_ARMS, make_codec, make_recipe
from .base import Codec, pair_nll
from .data import CodecData, Frame, make_frame, smooth, split_counts
from .trained import TrainedCodec, load_codec
from .training import Recipe, TrainState, init_state, train

__all__ = [
    "ARMS",
    "PUBLISHED_ARMS",
    "Codec",
    "CodecData",
    "Frame",
    "Recipe",
    "TrainState",
    "TrainedCodec",
    "init_state",
    "load_codec",
    "make_codec",
    "make_frame",
    "make_recipe",
    "pair_nll",
    "smooth",
    "split_counts",
    "train",
]
