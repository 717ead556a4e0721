"""The settings of `probe`."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ...errors import InputError
from ...probes.generated import GeneratedSource
from ...probes.tasks import TASKS
from ...sentence.catalogue import NETWORKS
from ...sentence.lines import MAX_LINE_TOKENS
from ...sentence.tree import TreeNetwork
from ...settings import declared, defaults, setting, with_default
from ...sharing import shared
from ...storage.digests import json_sha256
from ...text import Source, Splits
from ...text.labelled import LabelledLine, LabelledSource, labels_each_word
from ...text.tokenizer import WORDS
from ...training import Recipe
from ..config import Config
from .config import OF_THE_WEIGHTS, NetworkConfig, not_a_setting
from .translation_config import TranslationConfig

STEPS, PASSES = 2_000, 2  # The default: so many steps, or so many passes over a file if that is more.
ROUNDS = 10  # Training is measured on dev at most so many times. The trainer calls a round an epoch.

_DEFAULT_TASK = "s3"
_SHORTEST = 4
_TRAINING_SYMBOLS, _DEV_SYMBOLS = 1 << 20, 1 << 15
_FOR_FILES = "corpus", "dev_corpus", "sealed_corpus", "init_from", "tokenizer", "max_lines", "max_tokens"
_FOR_TASKS = "task", "train_length", "test_lengths", "test_symbols"
_LENGTH = {"low": _SHORTEST, "high": MAX_LINE_TOKENS}
# The defaults that differ: first that for a generated task, and then that for a file.
_BY_KIND = {
    "embedding": ("free", "counts"),
    "learning_rate": (0.01, 0.005),
    "batch_size": (768, 1_536),
    "label_smoothing": (0.1, 0.0),
}


def _by_kind(name: str, owner: type = NetworkConfig) -> Any:
    usual, text = declared(owner)[name].help, "By default {} for a task, and {} for a file."
    return with_default(owner, name, None, help=f"{usual} {text.format(*_BY_KIND[name])}")


@dataclass(frozen=True, kw_only=True)
class ProbeConfig(NetworkConfig):
    EXPERIMENT = "sentence"
    INHERITED: ClassVar = tuple(name for name in OF_THE_WEIGHTS if name != "task")
    PREDICTS_TOKENS = False

    task: str | None = setting(
        str, None, f"A generated task. Without a corpus, {_DEFAULT_TASK}.", choices=TASKS
    )
    train_length: int = setting(int, 32, "The longest training sequences of a generated task.", **_LENGTH)
    test_lengths: Sequence[int] = setting(
        int, (128, 512, 4096), "The lengths at which it is tested.", many=True, trains=False, **_LENGTH
    )
    test_symbols: int = setting(
        int, 1 << 17, "About how many symbols are drawn for each length.", low=1, high=1 << 24, trains=False
    )
    corpus: Sequence[str | Path] | str | Path = with_default(
        Config, "corpus", (), help="Tables of your own labelled rows, in place of a generated task."
    )
    column: str | int | None = with_default(Config, "column", "1")
    label: str | int = setting(str, "2", "The column with a row's label, or with one for each word.")
    tokenizer: str | Path | None = with_default(
        Config,
        "tokenizer",
        None,
        help="A SentencePiece model, or words. By default words if each has a label, or a trained model.",
    )
    pieces: int = with_default(Config, "pieces", 8_000)
    seed: int = with_default(NetworkConfig, "seed", 0, help="Seeds the generated rows and the bootstrap.")
    models: Sequence[str] = setting(
        str,
        ("scan", "tree", "transformer", "lstm"),
        "The networks.",
        many=True,
        choices=NETWORKS,
        trains=False,
    )
    seed_group: int | None = with_default(
        NetworkConfig, "seed_group", 8, help="The most seeds under one vmap."
    )
    steps: int | None = setting(
        int,
        None,
        f"Training steps. By default {STEPS:,}, or {PASSES} passes over a long file.",
        low=1,
        high=10**8,
    )
    dim: int = with_default(NetworkConfig, "dim", 32)
    layers: int = setting(int, 2, "The layers of the tree's READ, and of the Transformer.", low=1, high=32)
    heads: int = with_default(NetworkConfig, "heads", 2)
    cell: str = with_default(NetworkConfig, "cell", "bilinear")
    label_smoothing: Any = _by_kind("label_smoothing", TranslationConfig)
    dropout: float | int = with_default(NetworkConfig, "dropout", 0.03)
    embedding: Any = _by_kind("embedding")
    learning_rate: Any = _by_kind("learning_rate")
    weight_decay: float | int = with_default(NetworkConfig, "weight_decay", 0.1)
    batch_size: Any = _by_kind("batch_size")
    audit_tokens: int = setting(
        int, 1 << 15, "About how many tokens of dev choose the weights to keep.", low=1
    )
    init_from: str | Path | None = with_default(
        NetworkConfig, "init_from", None, help="A finished run of sentence, whose networks are probed."
    )
    fine_tune: bool = setting(
        bool, False, "With init_from, train the whole network and not only a last layer."
    )

    epochs: int = not_a_setting(ROUNDS)
    audits: bool = not_a_setting(False)
    candidates: int = not_a_setting(NetworkConfig.candidates)
    target_vocab: int = not_a_setting(Config.target_vocab)
    context_vocab: int = not_a_setting(Config.context_vocab)
    window: int = not_a_setting(Config.window)
    # These two would part a text from its labels.
    split_sentences: bool = not_a_setting(False)
    wrap: None = not_a_setting(None)

    def __post_init__(self) -> None:
        self._require_one_kind_of_task()
        super().__post_init__()
        if not self.corpus:
            object.__setattr__(self, "task", self.task or _DEFAULT_TASK)
        for name, (for_tasks, for_files) in _BY_KIND.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, for_files if self.corpus else for_tasks)
        rounds = max(n for n in range(1, ROUNDS + 1) if (self.steps or ROUNDS) % n == 0)
        object.__setattr__(self, "epochs", rounds)
        if self.fine_tune and not self.init_from:
            raise InputError(
                "`fine_tune` needs `init_from`. Without that, the whole network is trained anyway."
            )
        for name in self.models:
            if "next" not in NETWORKS[name].tasks and not self.init_from:
                raise InputError(f"{name} only fills gaps, so it is probed only with `init_from`.")

    def _require_one_kind_of_task(self) -> None:
        default = defaults(self)
        for name in _FOR_TASKS if self.corpus else _FOR_FILES:
            value = getattr(self, name)
            if value and (tuple(value) if isinstance(value, list) else value) != default[name]:
                kind = (
                    "a generated task, and not for `corpus`" if self.corpus else "your own rows in `corpus`"
                )
                raise InputError(f"`{name}` is for {kind}. Leave it out.")

    def _inherited_models(self) -> Sequence[str]:
        return [name for name in NETWORKS if self.earlier_run.named(name)]

    @property
    def model_names(self) -> list[str]:
        in_order = sorted(self._networks_in_order(), key=lambda name: name != "scan")
        return [name for name in in_order if name in self.models]

    @property
    def is_frozen(self) -> bool:
        return bool(self.init_from) and not self.fine_tune

    @property
    def recipe(self) -> Recipe:
        """A frozen network gets no gradient, so only decay could move it."""
        return dataclasses.replace(super().recipe, weight_decay=0.0) if self.is_frozen else super().recipe

    def tree_network(self, symbols: int) -> TreeNetwork:
        width, fields = 2 * self.dim, self._tree_fields()
        return TreeNetwork(symbols, "next", hidden=width, fold_hidden=width, coarse_share=0.0, **fields)

    @property
    def training_lengths(self) -> tuple[int, ...]:
        """Returns the lengths of the generated training rows. A product is first learned from short ones."""
        return tuple(sorted({_SHORTEST, round(math.sqrt(_SHORTEST * self.train_length)), self.train_length}))

    @property
    def source(self) -> Source:
        return (
            super().source
            if self.corpus
            else self.generated("training", self.training_lengths, _TRAINING_SYMBOLS)
        )

    @property
    def splits(self) -> Splits:
        return (
            super().splits
            if self.corpus
            else Splits(self.generated("dev", (self.train_length,), _DEV_SYMBOLS))
        )

    def generated(self, purpose: str, lengths: tuple[int, ...], symbols: int) -> GeneratedSource:
        return GeneratedSource(
            task=str(self.task), purpose=purpose, lengths=lengths, symbols=symbols, seed=self.seed
        )

    @cached_property
    def rows(self) -> dict[str, list[LabelledLine]]:
        """Returns the rows of each source, in the order of the corpus's lines."""
        sources: dict[str, Any] = self.splits.sources(self.source)
        return shared("rows", sources, lambda: {name: [*sources[name].rows(Counter())] for name in sources})

    @cached_property
    def per_row(self) -> bool:
        """Says whether a row has one label, and not one for each word."""
        return not labels_each_word(self.rows["corpus"])

    @property
    def chosen_tokenizer(self) -> str | Path | None:
        return self.tokenizer or (None if self.per_row else WORDS)

    def referred_to(self) -> dict[str, Any]:
        labels = {name: [row.label for row in rows] for name, rows in self.rows.items()}
        facts = (
            {"sealed_labels_sha256": json_sha256(labels.pop("sealed_corpus"))} if self.sealed_corpus else {}
        )
        generated = {"generated_task": self.task} if self.task else {}
        return super().referred_to() | facts | generated | {"label_file_sha256": json_sha256(labels)}

    def _source(self, paths: Any, **changes: Any) -> LabelledSource:
        return self.build(LabelledSource, paths=paths, **changes)
