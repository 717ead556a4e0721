"""The settings of `sentence` and `translation`, and those that the two share."""

import dataclasses
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ...data.events import CONTEXTS_PER_EVENT
from ...errors import InputError
from ...evaluation.bleu import TOKENIZERS
from ...models.loading import StoredRun, runs_with_models
from ...models.text_model import Search
from ...registry import Registry
from ...sentence.base import TASKS, SentenceNetwork
from ...sentence.batches import ROWS
from ...sentence.catalogue import COUNTED_MODELS, NETWORKS, NetworkDefinition, Template
from ...sentence.cells import CELLS, DEFAULT_CELL, DOCUMENT_CELL
from ...sentence.lines import MAX_LINE_TOKENS
from ...sentence.loss import CANDIDATES
from ...sentence.topic import SPANS
from ...sentence.tree import TreeNetwork
from ...sentence.window_scores import checked_stride
from ...settings import declared, defaults, inherited, setting, with_default
from ...storage.architecture import architecture
from ...storage.digests import json_sha256
from ...text import Source, Splits
from ...text.documents import CONTEXT, Documents, DocumentSource
from ...text.pairs import PairSource
from ...training import MuonRecipe, Recipe
from ...translation.networks import TRANSLATORS, TreeTranslator
from ...translation.pairs import MAX_SIDE_TOKENS
from ..codec.config import CodecConfig
from ..config import SEED, Config, open_sealed_setting
from ..tree_config import TreeConfig

_DEFAULT_MODELS = ("tree_chain", "tree", "transformer", "chain", "kneser_ney")
_ONLY_FOR_GAPS = ("tree_chain", "chain")
_TREE_LAYERS = {"gap": 3, "next": 2}
_FOR_LINES = {"epochs": 3, "reach": 8, "cell": DEFAULT_CELL}
_FOR_DOCUMENTS = {"epochs": 2, "reach": 4, "cell": DOCUMENT_CELL}
_TRANSFORMER_LAYERS = {"gap": 2, "next": 3}
OF_THE_WEIGHTS = "task", "dim", "layers", "heads", "reach", "cell", "hidden", "transformer_layers"
_RECIPES = {"muon": MuonRecipe, "adamw": Recipe}
_WHAT_IT_NEEDS = (
    "Name a table and two of its columns or keys, as in `corpus=pairs.tsv` `pair=1,2`. Or name two aligned "
    "files: `corpus=train` `pair=en,de` reads train.en and train.de."
)


def _holds(path: Any, contents: bytes) -> bool:
    return Path(path).is_file() and Path(path).read_bytes() == contents


def not_a_setting(value: Any) -> Any:
    """Declares that a base class's setting has no use here, and keeps this value."""
    return dataclasses.field(default=value, init=False)


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The settings of any experiment on networks. A subclass names its models and builds its tree."""

    KEEPS_UNKNOWN = True
    EXPERIMENT: ClassVar[str]  # Of the runs that `init_from` may name.
    INHERITED: ClassVar[tuple[str, ...]] = OF_THE_WEIGHTS  # The settings that come from such a run.
    REGISTRY: ClassVar[Registry[NetworkDefinition]] = NETWORKS
    ONLY_FOR_NETWORKS: ClassVar[tuple[str, ...]] = (
        *("dim", "layers", "heads", "reach", "cell", "dropout", "transformer_layers", "coarse_share"),
        *("epochs", "learning_rate", "weight_decay", "batch_size", "candidates", "audit_tokens"),
        *("optimizer", "embedding", "steps", "leaves"),
    )

    models: Sequence[str] | None  # Each subclass declares its choices.
    seed: int = with_default(Config, "seed", Config.seed, trains=False)
    seeds: Sequence[int] = setting(int, (0,), "Model seeds.", many=True, trains=False, **SEED)
    seed_group: int | None = with_default(CodecConfig, "seed_group", None, trains=False)
    dim: int = setting(int, 128, "The width of a state.", low=2, high=2048)
    layers: int | None = setting(
        int, None, "READ's layers. By default 3 for gap, and 2 for next.", low=1, high=32
    )
    heads: int = setting(int, 4, "Attention heads.", low=1, high=64)
    reach: int = setting(int, 8, "The nodes that READ takes on each side, at each level.", low=1, high=64)
    cell: str = setting(str, DEFAULT_CELL, "The cell with which FOLD makes a parent.", choices=CELLS)
    dropout: float | int = setting(float, 0.06, "The dropout rate.", low=0, high=0.9)
    epochs: int = setting(int, 3, "Passes over the training lines.", low=1, high=100_000)
    embedding: str = setting(
        str,
        "counts",
        "The embedding starts from the training counts, or at random if free.",
        choices=("counts", "free"),
    )
    optimizer: str = setting(
        str, "muon", "What moves the layers' matrices. AdamW moves the rest.", choices=_RECIPES
    )
    learning_rate: float | int = setting(float, 0.01, "The peak learning rate.", low=1e-12, high=1_000_000)
    weight_decay: float | int = setting(float, 0.15, "The decay of the weights.", low=0, high=1_000)
    batch_size: int = setting(int, 3072, "Tokens in a batch, padding included.", low=1, high=1 << 18)
    candidates: int = setting(
        int, CANDIDATES, "The tokens that training's softmax samples.", low=2, high=1 << 16
    )
    audits: bool = setting(bool, True, "Audit the networks.", trains=False)
    audit_tokens: int = setting(
        int, 20_000, "About how many scored dev tokens the audits and the learning curves take.", low=1
    )
    resamples: int = with_default(TreeConfig, "resamples", TreeConfig.resamples, trains=False)
    init_from: str | Path | None = setting(
        str,
        None,
        "A finished run. Its networks are trained further, with their sizes and tokenizer.",
        path=True,
    )
    open_sealed: bool = open_sealed_setting()
    alpha: float | int = not_a_setting(Config.alpha)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init_from:
            self._inherit()
        self._require_sealed_lines(from_the_corpus=True)
        if self.dim % (2 * self.heads):
            raise InputError(
                f"`dim={self.dim}` must be a multiple of twice `heads={self.heads}`. Change one."
            )

    @cached_property
    def earlier_run(self) -> StoredRun:
        """Returns the run that `init_from` names. For a sweep, that is its best trial."""
        runs = runs_with_models(self.init_from)
        runs = [found for found in runs if found.run.results["experiment"] == self.EXPERIMENT]
        if len(runs) != 1:
            raise InputError(
                f"`init_from` must name one run of {self.EXPERIMENT}, and {self.init_from} holds {len(runs)}."
            )
        return runs[0]

    def _inherit(self) -> None:
        """Takes the sizes, the tokenizer and by default the models from `init_from`."""
        run, default = self.earlier_run.run, defaults(self)
        flags, tokenizer = run.results["flags"], run.folder / "tokenizer.model"
        for name in default.keys() & self.INHERITED:
            given, stored = getattr(self, name), flags.get(name, default[name])
            if given not in (default[name], stored):
                raise InputError(inherited(name, stored))
            object.__setattr__(self, name, stored)
        is_another = self.tokenizer not in (None, flags["tokenizer"])
        if is_another and not _holds(self.tokenizer, run.tokenizer_model()):
            raise InputError(inherited("tokenizer", tokenizer))
        object.__setattr__(self, "tokenizer", str(tokenizer))
        if self.models == default["models"] and (models := self._inherited_models()):
            object.__setattr__(self, "models", declared(self)["models"].checked("models", models))
        if not self.network_names:
            raise InputError("`init_from` is for networks, and this run has none. Name one in `models`.")
        if lacking := [name for name in self.network_names if not self.earlier_run.named(name)]:
            held = ", ".join(self.earlier_run.named(None))
            raise InputError(f"The run of `init_from` has no {lacking[0]}, only {held}. Change `models`.")

    def _inherited_models(self) -> Sequence[str] | None:
        return self.earlier_run.run.results["flags"]["models"]

    @property
    def model_names(self) -> list[str]:
        """Returns the run's models in the order of its tables. Each is compared with those after it."""
        raise NotImplementedError

    @property
    def network_names(self) -> list[str]:
        return [name for name in self.model_names if name in self.REGISTRY]

    @property
    def controls(self) -> list[str]:
        """Returns the names of all registered controls, whether or not the run has them."""
        return [name for name, definition in self.REGISTRY.items() if definition.control]

    @property
    def recipe(self) -> Recipe:
        rates = {"learning_rate": self.learning_rate, "weight_decay": self.weight_decay}
        return _RECIPES[self.optimizer](
            **rates, epochs=self.epochs, cosine=True, beta2=0.98, clip=1.0, batch=ROWS
        )

    @property
    def tower_layers(self) -> int | None:
        """Returns the layers of a Transformer's tower, or None if it has as many as the tree."""
        return None

    def tree_network(self, symbols: int) -> TreeNetwork:
        raise NotImplementedError

    def network_of(
        self, name: str, symbols: int, lengths: np.ndarray, source_lengths: np.ndarray | None = None
    ) -> SentenceNetwork:
        """Builds the named network, sized to match the tree on training lines of these lengths."""
        tree, leaves = self.tree_network(symbols), getattr(self, "leaves", None)
        template = Template(tree, lengths, source_lengths, self.tower_layers, leaves)
        return self.REGISTRY[name].build(template)

    def referred_to(self) -> dict[str, Any]:
        recipe, tree = dataclasses.asdict(self.recipe), architecture(self.tree_network(0))
        facts = {
            "recipe": recipe,
            "recipe_sha256": json_sha256(recipe),
            "architecture_sha256": json_sha256([tree, self.tower_layers] if self.tower_layers else tree),
        }
        if self.init_from:
            facts["init_from_file_sha256"] = json_sha256(self.earlier_run.run.results["checkpoints"])
        return facts

    def _networks_in_order(self) -> list[str]:
        return sorted(self.REGISTRY, key=lambda name: self.REGISTRY[name].control)

    def _tree_fields(self, *more: str) -> dict[str, Any]:
        names = "dim", "layers", "heads", "reach", "dropout", *more
        return {name: getattr(self, name) for name in names} | {"cell": CELLS[self.cell]}


@dataclass(frozen=True, kw_only=True)
class SentenceConfig(Documents, NetworkConfig):
    EXPERIMENT = "sentence"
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
        "By default the tree, the Transformer and the counted models that suit the task.",
        many=True,
        choices=ChainMap(dict.fromkeys(COUNTED_MODELS), NETWORKS),  # type: ignore[arg-type]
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
        int, TreeConfig.events, "For gap: the most held-out events to score.", low=1, high=5_000_000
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
        for name in self.models or ():
            if self.task not in (tasks := self._tasks_of(name)):
                raise InputError(f"{name} needs `task={tasks[0]}`. Set that, or leave it out of `models`.")

    def _settle_documents(self) -> None:
        """Gives documents their context, and refuses the settings that do not go with them, or need them."""
        self.refuse_windows_on_lines()
        if self.equal_time and not (self.reads_documents and "tree" in self.model_names):
            raise InputError("`equal_time` needs `documents`, and tree among the `models`.")
        if not self.reads_documents:
            return
        if self.task != "next":
            raise InputError("Documents are read from left to right. Set `task=next`.")
        if counted := [name for name in self.models or () if name in COUNTED_MODELS]:
            raise InputError(f"{counted[0]} reads lines, and not documents. Leave it out of `models`.")
        earlier = self.earlier_run.run.results["flags"].get("context") if self.init_from else None
        object.__setattr__(self, "context", self.context or earlier or CONTEXT)
        checked_stride(self.context or CONTEXT, self.stride)

    def _inherited_models(self) -> Sequence[str] | None:
        models = super()._inherited_models() or ()
        return [name for name in models if name in NETWORKS or not self.reads_documents]

    @property
    def model_names(self) -> list[str]:
        suited = [name for name in _DEFAULT_MODELS if self.task in self._tasks_of(name)]
        chosen = {*(self.models or (name for name in suited if name in NETWORKS or not self.reads_documents))}
        if "tree_chain" in chosen:  # It brings its two parts along.
            chosen |= {"tree", "chain"}
        in_order = "tree_chain", *self._networks_in_order(), "chain", "kneser_ney"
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
        if self.reads_documents:
            fields |= {
                "layered": True,
                "copying": self.copying,
                "topic": SPANS[-1] * self.topic,
                "coarse_share": 0.0,
            }
        return TreeNetwork(symbols, hidden=5 * self.dim // 2, fold_hidden=self.dim, **fields)

    def _source(self, paths: Any, **changes: Any) -> Source:
        return self.build(DocumentSource if self.reads_documents else Source, paths=paths, **changes)

    @staticmethod
    def _tasks_of(name: str) -> tuple[str, ...]:
        if name in NETWORKS:
            return NETWORKS[name].tasks
        return ("gap",) if name in _ONLY_FOR_GAPS else TASKS


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(NetworkConfig):
    EXPERIMENT, REGISTRY = "translation", TRANSLATORS
    EARLIER_DEFAULTS: ClassVar = dict(
        max_tokens=None, epochs=24, learning_rate=0.005, weight_decay=0.2, dropout=0.2, batch_size=1536
    )

    corpus: Sequence[str | Path] | str | Path = setting(
        str,
        (),
        "Tables of pairs, or the stems of aligned files. Folders and globs too.",
        many=True,
        path=True,
        trains=False,
    )
    pair: Sequence[str] | None = setting(
        str,
        None,
        "Source and target: two columns, two keys, or two suffixes, as in en,de.",
        many=True,
        trains=False,
    )
    models: Sequence[str] = setting(
        str, ("tree", "transformer"), "The models to train.", many=True, choices=TRANSLATORS, trains=False
    )
    pieces: int = with_default(Config, "pieces", 8_000)
    max_tokens: int | None = setting(
        int,
        None,
        "Cut each side after this many tokens. By default nothing is cut.",
        low=2,
        high=MAX_SIDE_TOKENS,
    )
    hidden: int | None = setting(
        int, None, "The width of the tree's GLUs. By default twice dim.", low=1, high=16_384
    )
    layers: int = setting(int, 3, "The layers of the encoder, and of the decoder.", low=1, high=32)
    dropout: float | int = with_default(NetworkConfig, "dropout", 0.15)
    level_dropout: float | int = setting(
        float,
        TreeTranslator.level_dropout,
        "The chance that a line in training lacks an upper level.",
        low=0,
        high=0.9,
    )
    label_smoothing: float | int = setting(
        float, 0.1, "The share of a label that is spread over all answers.", low=0, high=0.9
    )
    epochs: int = with_default(NetworkConfig, "epochs", 12)
    learning_rate: float | int = with_default(NetworkConfig, "learning_rate", 0.008)
    weight_decay: float | int = with_default(NetworkConfig, "weight_decay", 0.3)
    batch_size: int = setting(
        int, 3072, "Tokens on each side of a batch, padding included.", low=1, high=1 << 18
    )
    beam: int = with_default(Search, "beam", 5, trains=False)
    length_penalty: float | int = with_default(Search, "length_penalty", 1.0, trains=False)
    bleu_tokenizer: str | None = setting(
        str,
        None,
        "sacreBLEU's tokenizer. By default it suits the targets' script. Give none for tokenised text.",
        choices=TOKENIZERS,
        trains=False,
    )
    bleu_pairs: int = setting(
        int, 5_000, "The most pairs of a split to translate, evenly spaced.", low=1, trains=False
    )

    column: None = not_a_setting(Config.column)
    # These two would part a line from its translation.
    split_sentences: bool = not_a_setting(Config.split_sentences)
    wrap: None = not_a_setting(Config.wrap)
    target_vocab: int = not_a_setting(Config.target_vocab)
    context_vocab: int = not_a_setting(Config.context_vocab)
    window: int = not_a_setting(Config.window)

    def __post_init__(self) -> None:
        if not self.corpus:
            raise InputError(f"There is no default parallel text. {_WHAT_IT_NEEDS}")
        super().__post_init__()
        if len(self.pair or ()) != 2 or not all(self.pair or ()):
            raise InputError(f"`pair` takes two different names, the source's first. {_WHAT_IT_NEEDS}")

    @property
    def splits(self) -> Splits:
        splits = super().splits
        dev, sealed = (
            dataclasses.replace(source, held_out=True) if isinstance(source, PairSource) else None
            for source in (splits.dev, splits.sealed)
        )
        return dataclasses.replace(splits, dev=dev, sealed=sealed)

    @property
    def model_names(self) -> list[str]:
        return [name for name in self._networks_in_order() if name in self.models]

    def tree_network(self, symbols: int) -> TreeTranslator:
        hidden, fields = self.hidden or 2 * self.dim, self._tree_fields("level_dropout")
        return TreeTranslator(symbols, hidden=hidden, fold_hidden=self.dim // 2, **fields)

    def _source(self, paths: Any, **changes: Any) -> PairSource:
        return PairSource(**dataclasses.asdict(super()._source(paths, **changes)), pair=self.pair or ())
