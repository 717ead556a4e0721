"""The settings that all experiments on a tree over the contexts share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data.events import CONTEXT_COUNTS
from ..errors import InputError
from ..probability.posterior import ALPHA, SMOOTHINGS
from ..settings import setting
from ..storage.digests import file_sha256
from ..trees.files import parse_tree
from .config import MAX_WINDOW, PSEUDO_COUNT, Config

BUILT_TREES = ("spectral", "information")

_MAX_CELLS = 1 << 28


@dataclass(frozen=True, kw_only=True)
class TreeConfig(Config):
    """The tree, its controls, and the held-out events that are scored."""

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
    resamples: int = setting(int, 1000, "Bootstrap resamples.", low=1, high=1_000_000, trains=False)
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
    controls: int = setting(int, 3, "How many control trees of each kind.", low=1, high=100, trains=False)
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
            wide = "event_window" if self.event_window else "window"
            many = "event_contexts" if self.event_contexts else "contexts"
            raise InputError(
                f"`{wide}={reach}` has room for {2 * reach} contexts, and an event needs {needed}. "
                f"Raise `{wide}`, or lower `{many}`."
            )

    @property
    def event_rule(self) -> dict[str, int]:
        """Returns the window, and how many contexts a held-out target needs in it to be an event."""
        return {
            "event_window": self.event_window or self.window,
            "event_contexts": self.event_contexts or max(self.contexts),
        }

    def referred_to(self) -> dict[str, Any]:
        return tree_file_facts(self.tree, BUILT_TREES)


def tree_file_facts(tree: str | Path, built: Sequence[str]) -> dict[str, Any]:
    """Returns the hash of a tree's file, or nothing for one of the `built` trees."""
    if tree in built:
        return {}
    if not (path := Path(tree)).exists():
        raise InputError(f"{path} does not exist. `tree` is {', '.join(built)}, or a file.")
    parse_tree(path)  # A bad file is refused before the corpus is read.
    return {"tree_file_sha256": file_sha256(path)}
