"""The settings of `translation`."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ...errors import InputError
from ...evaluation.bleu import TOKENIZERS
from ...models.text_model import Search
from ...settings import setting, with_default
from ...text import Splits
from ...text.pairs import PairSource
from ...translation.networks import TRANSLATORS, TreeTranslator
from ...translation.pairs import MAX_SIDE_TOKENS
from ..config import Config
from .config import NetworkConfig, not_a_setting

_WHAT_IT_NEEDS = (
    "Name a table and two of its columns or keys, as in `corpus=pairs.tsv` `pair=1,2`. Or name two aligned "
    "files: `corpus=train` `pair=en,de` reads train.en and train.de."
)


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
