"""The settings of `sentence`, on lines and on documents."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ...data.events import CONTEXTS_PER_EVENT
from ...errors import InputError
from ...sentence.base import TASKS
from ...sentence.catalogue import N_GRAMS, NETWORKS, WITH_CHAIN, is_counted, network_in
from ...sentence.cells import DEFAULT_CELL, DOCUMENT_CELL
from ...sentence.lines import MAX_LINE_TOKENS
from ...sentence.topic import SPANS
from ...sentence.tree import TreeNetwork
from ...sentence.window_scores import checked_stride
from ...settings import setting, with_default
from ...text import Source
from ...text.documents import CONTEXT, Documents, DocumentSource
from ..tree_config import BUILT_TREES, TreeConfig, tree_file_facts
from .config import OF_THE_WEIGHTS, NetworkConfig

_DEFAULT_MODELS = ("tree_chain", "tree", "transformer", "chain", "kneser_ney")
_TREES = (*BUILT_TREES, "random", "huffman", "flat")
_TREE_LAYERS = {"gap": 3, "next": 2}
_FOR_LINES = {"epochs": 3, "reach": 8, "cell": DEFAULT_CELL, "embedding": "path"}
_FOR_DOCUMENTS = {"epochs": 2, "reach": 4, "cell": DOCUMENT_CELL, "embedding": "counts"}
_TRANSFORMER_LAYERS = {"gap": 2, "next": 3}


class _ModelNames(Collection[str]):
    """Lists the networks that are registered by now, the n-gram models, and their products."""

    def __iter__(self) -> Iterator[str]:
        return iter([*NETWORKS, *N_GRAMS, *(name + WITH_CHAIN for name in NETWORKS)])

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __len__(self) -> int:
        return 2 * len(NETWORKS) + len(N_GRAMS)


@dataclass(frozen=True, kw_only=True)
class SentenceConfig(Documents, NetworkConfig):
    EXPERIMENT, INHERITED = "sentence", (*OF_THE_WEIGHTS, "leaves", "output_layer", "tree")
    EARLIER_DEFAULTS: ClassVar = dict(
        max_tokens=None,
        layers=4,
        epochs=4,
        learning_rate=0.008,
        weight_decay=0.1,
        dropout=0.1,
        reach=8,
        cell=DEFAULT_CELL,
    )

    task: str = setting(
        str, "gap", "gap predicts a token from both sides, and next from its left.", choices=TASKS
    )
    models: Sequence[str] | None = setting(
        str,
        None,
        "By default the tree, the Transformer and, on lines, the n-gram models and tree_chain.",
        many=True,
        choices=_ModelNames(),
        trains=False,
    )
    max_tokens: int | None = setting(
        int,
        None,
        "Cut each line after this many tokens. By default nothing is cut.",
        low=2,
        high=MAX_LINE_TOKENS,
    )
    reach: Any = with_default(
        NetworkConfig,
        "reach",
        None,
        help="The nodes that READ takes on a side, at each level. By default 8, and 4 in documents.",
    )
    cell: Any = with_default(
        NetworkConfig, "cell", None, help="FOLD's cell. By default gated, and weighted in documents."
    )
    epochs: Any = with_default(
        NetworkConfig,
        "epochs",
        None,
        help="Passes over the training text. By default 3, and 2 over documents.",
    )
    embedding: Any = with_default(
        NetworkConfig,
        "embedding",
        None,
        help="free starts at random, and counts from the training counts. path also adds a vector for each "
        "of a token's ancestors. By default path, and counts in documents.",
        choices=("path", "counts", "free"),
    )
    output_layer: str = setting(
        str, "flat", "flat is a softmax, and path predicts a token split by split.", choices=("flat", "path")
    )
    tree: str | Path = setting(
        str,
        "information",
        "The vocabulary's tree for both kinds of path: information, spectral or a file. Its controls are "
        "random, huffman, and flat classes for the embedding.",
        choices=_TREES,
        path=True,
    )
    steps: int | None = setting(
        int,
        None,
        "Train for at most so many steps. An epoch is then an equal share of them.",
        low=1,
        high=10**9,
    )
    equal_time: bool = setting(
        bool,
        False,
        "In documents: give each network as many steps as it takes in the tree's time.",
        trains=False,
    )
    copying: bool = setting(
        bool, True, "In documents: refine every network by counts from earlier in its window."
    )
    topic: bool = setting(
        bool, True, "In documents: add the mean embeddings of the spans that a network sees."
    )
    leaves: int | None = setting(
        int,
        None,
        "The window of nearest_leaves, on a side. By default it reads as many nodes as the tree.",
        low=1,
        high=MAX_LINE_TOKENS,
    )
    transformer_layers: int | None = setting(
        int,
        None,
        "The layers of one tower. By default 2 for gap, 3 for next, and the tree's in documents.",
        low=1,
        high=32,
    )
    coarse_share: float | int = setting(
        float,
        TreeNetwork.coarse_share,
        "The share of training positions that read only upper levels, in the tree and its controls on lines.",
        low=0,
        high=0.9,
    )
    events: int = setting(
        int,
        TreeConfig.events,
        "The most held-out gaps to score, and dev tokens to fit chain on.",
        low=1,
        high=5_000_000,
    )
    event_tokens: int | None = setting(
        int, None, "For gap: draw events from only so many first tokens of a line.", low=2
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "layers", self.layers or _TREE_LAYERS[self.task])
        for name, default in (_FOR_DOCUMENTS if self.reads_documents else _FOR_LINES).items():
            object.__setattr__(self, name, getattr(self, name) or default)
        if self.steps and self.steps < self.epochs:
            raise InputError(f"`steps={self.steps}` must be at least `epochs={self.epochs}`. Lower `epochs`.")
        self._settle_documents()
        if self.tree == "flat" and self.output_layer == "path":
            raise InputError("Flat classes have no paths. Choose another `tree`, or `output_layer=flat`.")
        for name in self.models or ():
            if name not in N_GRAMS and self.task not in (tasks := NETWORKS[network_in(name)].tasks):
                raise InputError(f"{name} needs `task={tasks[0]}`. Set that, or leave it out of `models`.")

    def _settle_documents(self) -> None:
        """Gives documents their context, and refuses the settings that do not go with them, or need them."""
        self.refuse_windows_on_lines()
        if self.equal_time and not (self.reads_documents and "tree" in self.model_names):
            raise InputError("`equal_time` needs `documents`, and tree among the `models`.")
        if not self.reads_documents:
            if not (self.copying and self.topic):
                raise InputError("Only documents have `copying` and `topic` to turn off. Give `documents`.")
            return
        if self.task != "next":
            raise InputError("Documents are read from left to right. Set `task=next`.")
        if counted := [name for name in self.models or () if is_counted(name)]:
            raise InputError(f"{counted[0]} reads lines, and not documents. Leave it out of `models`.")
        earlier = self.earlier_run.run.results["flags"].get("context") if self.init_from else None
        object.__setattr__(self, "context", self.context or earlier or CONTEXT)
        checked_stride(self.context or CONTEXT, self.stride)

    def _inherited_models(self) -> Sequence[str] | None:
        models = super()._inherited_models() or ()
        return [name for name in models if name in NETWORKS or not self.reads_documents]

    @property
    def model_names(self) -> list[str]:
        chosen = {*(self.models or (n for n in _DEFAULT_MODELS if n in NETWORKS or not self.reads_documents))}
        if products := [name for name in chosen if name.endswith(WITH_CHAIN)]:  # Each brings its parts.
            chosen |= {*map(network_in, products), "chain"}
        networks = self._networks_in_order()
        in_order = *(name + WITH_CHAIN for name in networks), *networks, *N_GRAMS
        return [name for name in in_order if name in chosen]

    @property
    def event_rule(self) -> dict[str, int]:
        """Returns the rule by which `calibration` chooses its events, so that both score the same gaps."""
        return {"event_window": self.window, "event_contexts": min(CONTEXTS_PER_EVENT, 2 * self.window)}

    @property
    def tower_layers(self) -> int:
        return (
            self.transformer_layers
            or (self.reads_documents and self.layers)
            or _TRANSFORMER_LAYERS[self.task]
        )

    def tree_network(self, symbols: int) -> TreeNetwork:
        fields = self._tree_fields("task", "coarse_share")
        fields["path_steps"] = int(self.output_layer == "path")  # A task gives it the steps of its tree.
        if self.reads_documents:
            fields |= {
                "layered": True,
                "copying": self.copying,
                "topic": SPANS[-1] * self.topic,
                "coarse_share": 0.0,
            }
        return TreeNetwork(symbols, hidden=5 * self.dim // 2, fold_hidden=self.dim, **fields)

    def referred_to(self) -> dict[str, Any]:
        return super().referred_to() | ({} if self.init_from else tree_file_facts(self.tree, _TREES))

    def _source(self, paths: Any, **changes: Any) -> Source:
        return self.build(DocumentSource if self.reads_documents else Source, paths=paths, **changes)
