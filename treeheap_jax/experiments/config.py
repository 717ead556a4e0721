"""Every setting of every experiment. A config decides the results, and an `Execution` changes none."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ..codec import ARMS, PUBLISHED_ARMS, Recipe, make_codec, make_recipe
from ..codec.arms import RECIPES
from ..codec.base import check_contexts
from ..codec.data import SPLIT_SEED
from ..codec.topology import TOPOLOGIES
from ..codec.training import MODEL_SEED
from ..devices.hosts import Hosts
from ..errors import InputError
from ..probability.posterior import ALPHA, SMOOTHINGS
from ..readers import READERS
from ..settings import Settings, setting, with_default
from ..storage.architecture import architecture
from ..storage.cache import Cache
from ..storage.digests import file_sha256, json_sha256
from ..text import Source
from ..trees.files import parse_tree

BUILT_TREES = ("spectral", "information")

_SEED = {"low": 0, "high": 2**31 - 1}
_MAX_VOCABULARY = 1 << 18
_MAX_POSTERIOR_CELLS = 1 << 28
_MAX_CODEC_CELLS = 1 << 24
_MAX_CODEC_STATE = 1 << 21  # Contexts × dim × seeds in a group.


@dataclass(frozen=True, kw_only=True)
class Execution(Cache):
    """Where and how a run happens."""

    checkpoint_seconds: int = setting(int, 20, "How often training is saved for resuming.", low=0)
    resume_dir: str | Path | None = None  # Where it is saved. Without one, training cannot be resumed.
    coordinator: str | None = setting(str, None, "HOST:PORT of process 0, for a run over several hosts.")
    processes: int = setting(int, 1, "How many processes count the corpus.", low=1, high=4096)
    process_id: int = setting(int, 0, "This process's number, from 0.", low=0, high=4095)

    @property
    def hosts(self) -> Hosts:
        return Hosts(self.coordinator, self.processes, self.process_id)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """What all experiments share: the corpus, its tokens and the vocabulary."""

    seed: int = setting(int, 0, "Seeds the control trees, shuffles and bootstrap.", **_SEED)
    corpus: Sequence[str | Path] | str | Path = setting(
        str, (), "Files or folders. The State of the Union addresses if absent.", many=True, path=True
    )
    column: str | int | None = setting(
        str, None, "The text's column: a number from 1, or a header or key name."
    )
    encoding: str = setting(str, Source.encoding, "The corpus's text encoding.")
    max_lines: int | None = setting(int, None, "Read only this many lines.", low=1, high=2**31 - 1)
    split_sentences: bool = setting(bool, False, "Cut each record into sentences.")
    dedupe: bool = setting(bool, False, "Drop lines that stood earlier in the corpus.")
    skip_bad_rows: bool = setting(bool, False, "Skip and count malformed rows.")
    tokenizer: str | Path | None = setting(
        str, None, "A SentencePiece model. One is trained if absent.", path=True
    )
    pieces: int = setting(
        int, 16_000, "The most pieces of a tokenizer that is trained.", low=8, high=_MAX_VOCABULARY
    )
    target_vocab: int = setting(
        int, 8192, "How many of the top tokens are targets.", low=2, high=_MAX_VOCABULARY
    )
    context_vocab: int = setting(int, 4096, "How many of them are contexts.", low=2, high=_MAX_VOCABULARY)

    @property
    def source(self) -> Source:
        options = [field.name for field in dataclasses.fields(Source) if field.name != "paths"]
        return Source(self.corpus, **{name: getattr(self, name) for name in options})

    def referred_to(self) -> dict[str, Any]:
        """Facts about what the settings only name, such as a file. Their hashes identify a run."""
        return {}

    def _limit_cells(self, most: int) -> None:
        if self.target_vocab * self.context_vocab > most:
            raise InputError(f"`target_vocab` times `context_vocab` may be at most {most:,} here. Lower one.")


@dataclass(frozen=True, kw_only=True)
class PosteriorConfig(Config):
    events: int = setting(int, 50_000, "The most held-out events to score.", low=1, high=5_000_000)
    resamples: int = setting(int, 1000, "Bootstrap resamples.", low=1, high=1_000_000)
    depth: int = setting(int, 4, "The tree's depth. It has 2^depth leaves.", low=1, high=18)
    tree: str | Path = setting(
        str,
        "spectral",
        "spectral, information, or a tree or Brown-cluster file.",
        choices=BUILT_TREES,
        path=True,
    )
    smoothing: str = setting(str, "leaf", "How α is spread over the scales.", choices=SMOOTHINGS)
    alpha: float | int = setting(
        float, ALPHA, "α, the count that is added to each bin of a target.", low=1e-6, high=1_000_000
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._limit_cells(_MAX_POSTERIOR_CELLS)
        deepest = (self.context_vocab - 1).bit_length()
        if self.depth > deepest:
            raise InputError(
                f"`depth={self.depth}` is too deep: at depth {deepest} each of the {self.context_vocab} "
                "contexts can have a leaf of its own. Lower `depth`."
            )

    def referred_to(self) -> dict[str, Any]:
        if self.tree in BUILT_TREES:
            return {}
        path = Path(self.tree)
        if not path.exists():
            raise InputError(f"{path} does not exist. `tree` is spectral, information, or a file.")
        parse_tree(path)  # A bad file is refused before the corpus is read.
        return {"tree_file_sha256": file_sha256(path)}


@dataclass(frozen=True, kw_only=True)
class PyramidConfig(PosteriorConfig):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.depth < 2:
            raise InputError("The pyramid compares a node with its parent, so it needs `depth=2` or more.")


@dataclass(frozen=True, kw_only=True)
class NumericsConfig(PosteriorConfig):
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
class CalibrationConfig(PosteriorConfig):
    readers: Sequence[str] = setting(
        str, lambda: tuple(READERS), "The readers to fit.", many=True, choices=READERS
    )
    open_sealed: bool = setting(bool, False, "Also score the sealed lines. A workdir records each opening.")


@dataclass(frozen=True, kw_only=True)
class CodecConfig(Config):
    target_vocab: int = with_default(Config, "target_vocab", 512)
    context_vocab: int = with_default(Config, "context_vocab", 1024)
    arms: Sequence[str] = setting(str, PUBLISHED_ARMS, "The codecs to train.", many=True, choices=ARMS)
    dims: Sequence[int] = setting(int, (4, 8, 16), "Sizes of the root.", many=True, low=1, high=256)
    seeds: Sequence[int] = setting(int, (MODEL_SEED,), "Model seeds.", many=True, **_SEED)
    topology: Sequence[str] = setting(
        str, ("frequency",), "Orders of the contexts.", many=True, choices=TOPOLOGIES
    )
    recipe: Sequence[str] = setting(str, ("published",), "Training settings.", many=True, choices=RECIPES)
    seed_group: int | None = setting(
        int, None, "Seeds under one vmap. By default 1, or 8 on a GPU.", low=1, high=256
    )
    epochs: int | None = setting(
        int, None, "Epochs, in place of the recipe's own number.", low=1, high=1_000_000
    )
    split_seed: int = setting(int, SPLIT_SEED, "Seeds the thinning into fit and dev.", **_SEED)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_contexts(self.context_vocab)
        self._limit_cells(_MAX_CODEC_CELLS)
        if (
            self.context_vocab * max(self.dims) * min(self.seed_group or 1, len(self.seeds))
            > _MAX_CODEC_STATE
        ):
            raise InputError(
                f"`context_vocab` × `dims` × `seed_group` may be at most {_MAX_CODEC_STATE:,}. Lower one."
            )

    def recipe_of(self, name: str, arm: str) -> Recipe:
        recipe = make_recipe(name, arm)
        return dataclasses.replace(recipe, epochs=self.epochs or recipe.epochs)

    def referred_to(self) -> dict[str, Any]:
        recipes = {
            f"{arm}, {name}": dataclasses.asdict(self.recipe_of(name, arm))
            for arm, name in product(self.arms, self.recipe)
        }
        modules = [make_codec(arm, dim, self.context_vocab) for arm, dim in product(self.arms, self.dims)]
        return {
            "recipes": recipes,
            "recipe_sha256": json_sha256(recipes),
            "architecture_sha256": json_sha256([architecture(module) for module in modules]),
        }


@dataclass(frozen=True, kw_only=True)
class DistortionConfig(CodecConfig):
    arms: Sequence[str] = with_default(CodecConfig, "arms", ("evidence_fold",))
    dims: Sequence[int] = with_default(CodecConfig, "dims", (16,))


@dataclass(frozen=True, kw_only=True)
class OccurrenceConfig(CodecConfig):
    arms: Sequence[str] = with_default(CodecConfig, "arms", ("evidence_fold",))
    dims: Sequence[int] = with_default(CodecConfig, "dims", (16,))
    events: int = with_default(PosteriorConfig, "events", 5_000)
    resamples: int = with_default(PosteriorConfig, "resamples", PosteriorConfig.resamples)
    open_sealed: bool = with_default(CalibrationConfig, "open_sealed", False)
