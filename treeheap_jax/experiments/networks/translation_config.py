"""The settings of the experiment that trains the translators."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...evaluation.bleu import TOKENIZERS
from ...models.text_model import Search
from ...sentence import catalogue as sizes
from ...settings import setting, with_default
from ...storage.architecture import architecture
from ...storage.digests import json_sha256
from ...text import Splits
from ...text.pairs import PairSource
from ...training import Recipe
from ...translation.networks import PairNetwork, TransformerTranslator, TreeTranslator
from ...translation.pairs import MAX_SIDE_TOKENS
from ...translation.stored import NETWORKS
from ..config import Config, open_sealed_setting
from .config import RECIPE, SentenceConfig, require_whole_heads

CONTROL = "nearest_leaves"

_WHAT_IT_NEEDS = (
    "Name a table and two of its columns or keys, as in `corpus=pairs.tsv` `pair=1,2`. Or name two aligned "
    "files: `corpus=train` `pair=en,de` reads train.en and train.de."
)


def _as_in_sentence(name: str, default: Any) -> Any:
    return with_default(SentenceConfig, name, default)


def _not_a_setting(name: str) -> Any:
    return dataclasses.field(default=getattr(Config, name), init=False)


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(Config):
    KEEPS_UNKNOWN = True

    corpus: Sequence[str | Path] | str | Path = setting(
        str,
        (),
        "Tables of pairs, or the stems of aligned files. Folders and globs too.",
        many=True,
        path=True,
    )
    pair: Sequence[str] | None = setting(
        str, None, "Source and target: two columns, two keys, or two suffixes, as in en,de.", many=True
    )
    models: Sequence[str] = setting(
        str, ("tree", "transformer"), "The models to train.", many=True, choices=tuple(NETWORKS)
    )
    seeds: Sequence[int] = _as_in_sentence("seeds", (0,))
    seed_group: int | None = _as_in_sentence("seed_group", None)
    pieces: int = with_default(Config, "pieces", 8_000)
    max_tokens: int | None = setting(
        int,
        None,
        "Cut each side after this many tokens. By default nothing is cut.",
        low=2,
        high=MAX_SIDE_TOKENS,
    )
    dim: int = _as_in_sentence("dim", 128)
    hidden: int | None = setting(
        int, None, "The width of the tree's GLUs. By default twice dim.", low=1, high=16_384
    )
    layers: int = setting(int, 3, "The layers of the encoder, and of the decoder.", low=1, high=32)
    heads: int = _as_in_sentence("heads", 4)
    reach: int = _as_in_sentence("reach", 8)
    dropout: float | int = _as_in_sentence("dropout", 0.2)
    level_dropout: float | int = setting(
        float,
        TreeTranslator.level_dropout,
        "The chance that a line in training lacks an upper level.",
        low=0,
        high=0.9,
    )
    label_smoothing: float | int = setting(
        float, 0.1, "The share of a label that is spread over all tokens.", low=0, high=0.9
    )
    epochs: int = _as_in_sentence("epochs", 24)
    learning_rate: float | int = _as_in_sentence("learning_rate", 0.005)
    weight_decay: float | int = _as_in_sentence("weight_decay", 0.2)
    batch_size: int = setting(
        int, 1536, "Tokens on each side of a batch, padding included.", low=1, high=1 << 18
    )
    candidates: int = _as_in_sentence("candidates", SentenceConfig.candidates)
    beam: int = with_default(Search, "beam", 5)
    length_penalty: float | int = with_default(Search, "length_penalty", 1.0)
    bleu_tokenizer: str | None = setting(
        str,
        None,
        "sacreBLEU's tokenizer. By default it suits the targets' script. Give none for tokenised text.",
        choices=TOKENIZERS,
    )
    bleu_pairs: int = setting(int, 5_000, "The most pairs of a split to translate, evenly spaced.", low=1)
    audits: bool = _as_in_sentence("audits", True)
    audit_tokens: int = _as_in_sentence("audit_tokens", SentenceConfig.audit_tokens)
    resamples: int = _as_in_sentence("resamples", SentenceConfig.resamples)
    open_sealed: bool = open_sealed_setting()

    column: None = _not_a_setting("column")
    # These two would part a line from its translation.
    split_sentences: bool = _not_a_setting("split_sentences")
    wrap: None = _not_a_setting("wrap")
    target_vocab: int = _not_a_setting("target_vocab")
    context_vocab: int = _not_a_setting("context_vocab")
    window: int = _not_a_setting("window")
    alpha: float | int = _not_a_setting("alpha")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.corpus:
            raise InputError(f"There is no default parallel text. {_WHAT_IT_NEEDS}")
        if len(self.pair or ()) != 2 or not all(self.pair or ()):
            raise InputError(f"`pair` takes two different names, the source's first. {_WHAT_IT_NEEDS}")
        self._require_sealed_lines(from_the_corpus=True)
        require_whole_heads(self.dim, self.heads)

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
        """Each is compared with those after it."""
        return [name for name in NETWORKS if name in self.models]

    @property
    def recipe(self) -> Recipe:
        return dataclasses.replace(
            RECIPE, learning_rate=self.learning_rate, epochs=self.epochs, weight_decay=self.weight_decay
        )

    def network_of(
        self, name: str, symbols: int, lengths: np.ndarray, source_lengths: np.ndarray | None = None
    ) -> PairNetwork:
        """Builds the named network, sized to match the tree on targets and sources of these lengths."""
        shared = {name: getattr(self, name) for name in ("dim", "layers", "heads", "dropout")}
        tree = TreeTranslator(
            symbols,
            hidden=self.hidden or 2 * self.dim,
            reach=self.reach,
            fold_hidden=self.dim // 2,
            level_dropout=self.level_dropout,
            **shared,
        )
        if name == "transformer":
            return sizes.matched(TransformerTranslator(symbols, **shared), tree)
        if name == CONTROL:
            return sizes.nearest_leaves_like(tree, lengths, source_lengths)  # type: ignore[return-value]
        return tree

    def referred_to(self) -> dict[str, Any]:
        recipe = dataclasses.asdict(self.recipe)
        return {
            "recipe": recipe,
            "recipe_sha256": json_sha256(recipe),
            "architecture_sha256": json_sha256(architecture(self.network_of("tree", 0, np.zeros(0)))),
        }

    def _source(self, paths: Any, **own: Any) -> PairSource:
        return PairSource(**dataclasses.asdict(super()._source(paths, **own)), pair=self.pair or ())
