"""The settings of the experiments that read a tree over the contexts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..codec.arms import ARMS
from ..codec.base import check_contexts
from ..data.events import CONTEXT_COUNTS
from ..errors import InputError
from ..probability.posterior import ALPHA, SMOOTHINGS
from ..readers.base import READERS
from ..readers.chain import DEPTHS
from ..readers.definitions import CONTROL_TREES
from ..readers.kneser_ney import ORDERS
from ..readers.positional import BAND_CUTS, BETA
from ..settings import setting
from ..storage.digests import file_sha256
from ..trees.files import parse_tree
from .config import MAX_WINDOW, PSEUDO_COUNT, Config, open_sealed_setting

BUILT_TREES = ("spectral", "information")

_MAX_CELLS = 1 << 28
_MOST_ALPHAS = 8  # Under one vmap, and fewer if their tables or their events would pass these sizes.
_BATCH_CELLS, _BATCH_EVENTS = 1 << 25, 1 << 20


@dataclass(frozen=True, kw_only=True)
class TreeConfig(Config):
    events: int = setting(int, 50_000, "The most held-out events to score.", low=1, high=5_000_000)
    contexts: Sequence[int] = setting(
        int, CONTEXT_COUNTS, "The numbers of contexts to score.", many=True, low=1, high=2 * MAX_WINDOW
    )
    event_window: int | None = setting(
        int, None, "Choose the events as if the window were this.", low=1, high=MAX_WINDOW
    )
    event_contexts: int | None = setting(
        int,
        None,
        "The contexts that an event needs. By default the most that are scored.",
        low=1,
        high=2 * MAX_WINDOW,
    )
    resamples: int = setting(int, 1000, "Bootstrap resamples.", low=1, high=1_000_000)
    depth: int = setting(int, 4, "The tree's depth. It has 2^depth leaves.", low=1, high=18)
    tree: str | Path = setting(
        str,
        "spectral",
        "spectral, information, or a tree or Brown-cluster file.",
        choices=BUILT_TREES,
        path=True,
    )
    tree_alpha: float | int = setting(
        float, ALPHA, "The α with which the spectral tree is built.", **PSEUDO_COUNT
    )
    controls: int = setting(int, 3, "How many control trees of each kind.", low=1, high=100)
    smoothing: str = setting(str, "leaf", "How α is spread over the scales.", choices=SMOOTHINGS)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "contexts", tuple(sorted(self.contexts)))
        self._limit_cells(_MAX_CELLS)
        deepest = (self.context_vocab - 1).bit_length()
        if self.depth > deepest:
            raise InputError(
                f"`depth={self.depth}` is too deep: at depth {deepest} each of the {self.context_vocab} "
                "contexts can have a leaf of its own. Lower `depth`."
            )
        reach, needed = self.event_rule.values()
        if needed > 2 * reach:
            wide, many = (
                "event_window" if self.event_window else "window",
                "event_contexts" if self.event_contexts else "contexts",
            )
            raise InputError(
                f"`{wide}={reach}` has room for {2 * reach} contexts, and an event needs {needed}. "
                f"Raise `{wide}`, or lower `{many}`."
            )

    @property
    def event_rule(self) -> dict[str, int]:
        """A held-out target is an event if it has this many contexts within this window."""
        return {
            "event_window": self.event_window or self.window,
            "event_contexts": self.event_contexts or max(self.contexts),
        }

    def referred_to(self) -> dict[str, Any]:
        if self.tree in BUILT_TREES:
            return {}
        path = Path(self.tree)
        if not path.exists():
            raise InputError(f"{path} does not exist. `tree` is spectral, information, or a file.")
        parse_tree(path)  # A bad file is refused before the corpus is read.
        return {"tree_file_sha256": file_sha256(path)}


@dataclass(frozen=True, kw_only=True)
class PosteriorConfig(TreeConfig):
    TRAINS_ON_SEALED = True
    VMAPPED = ("alpha",)

    open_sealed: bool = open_sealed_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_sealed_lines(from_the_corpus=False)

    def trials_at_once(self) -> int:
        cells = 2**self.depth * self.target_vocab
        return max(1, min(_MOST_ALPHAS, _BATCH_CELLS // cells, _BATCH_EVENTS // self.events))


@dataclass(frozen=True, kw_only=True)
class PyramidConfig(TreeConfig):
    TRAINS_ON_SEALED = True

    kept_splits: Sequence[int] = setting(
        int,
        (1, 2, 4, 8, 15),
        "The numbers of splits from which a field is rebuilt.",
        many=True,
        low=1,
        high=2**18,
    )
    open_sealed: bool = open_sealed_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_sealed_lines(from_the_corpus=False)
        if self.depth < 2:
            raise InputError("The pyramid compares a node with its parent, so it needs `depth=2` or more.")


@dataclass(frozen=True, kw_only=True)
class NumericsConfig(TreeConfig):
    TRAINS_ON_SEALED = True

    arms: Sequence[str] = setting(
        str,
        lambda: tuple(name for name, arm in ARMS.items() if arm.reference),
        "The codecs to compare.",
        many=True,
        choices=ARMS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.context_vocab < 4:
            check_contexts(self.context_vocab)
        for name in self.arms:
            if ARMS[name].reference is None:
                raise InputError(
                    f"The arm {name!r} has no reference to compare with. Leave it out of `arms`."
                )


@dataclass(frozen=True, kw_only=True)
class CalibrationConfig(TreeConfig):
    readers: Sequence[str] = setting(
        str, lambda: tuple(READERS), "The readers to fit.", many=True, choices=READERS
    )
    orders: Sequence[int] = setting(
        int,
        ORDERS,
        "Orders of the n-grams, as far as the window allows. chain takes the highest.",
        many=True,
        low=2,
        high=9,
    )
    beta: float | int = setting(
        float, BETA, "β, the count that smooths each split of a context's path.", **PSEUDO_COUNT
    )
    band_cuts: Sequence[int] = setting(
        int,
        BAND_CUTS,
        "The depths after which a path's evidence gets new weights.",
        many=True,
        low=1,
        high=30,
    )
    class_depths: Sequence[int] = setting(
        int, DEPTHS, "The depths whose bins are the classes of chain.", many=True, low=1, high=12
    )
    chain_controls: Sequence[str] = setting(
        str,
        ("random",),
        "What takes the place of chain's tree in its controls.",
        many=True,
        choices=(*CONTROL_TREES, "none"),
    )
    open_sealed: bool = open_sealed_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_sealed_lines(from_the_corpus=True)
        if "flat" in self.chain_controls and max(self.band_cuts) > 12:
            raise InputError(
                "The flat control takes at most 2^12 classes, so `band_cuts` must be 12 or less."
            )
