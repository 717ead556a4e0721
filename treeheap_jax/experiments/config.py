"""The settings that all experiments share. A config decides the results, and an `Execution` changes none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from .. import training
from ..data.counts import WINDOW
from ..devices.hosts import Hosts
from ..errors import InputError
from ..probability.posterior import ALPHA
from ..settings import Settings, empty_path, setting, with_default
from ..sharing import shared
from ..storage.cache import Cache
from ..storage.runs import FinishedRun
from ..storage.trained import TrainedModels
from ..text import Source, Splits
from ..text.source import Reading
from ..text.tokenizer import NAMED_TOKENIZERS
from .lending import lend_networks

SEED = {"low": 0, "high": 2**31 - 1}
PSEUDO_COUNT = {"low": 1e-6, "high": 1_000_000}
MAX_WINDOW = 32

_MAX_VOCABULARY = 1 << 18

AnyConfig = TypeVar("AnyConfig", bound="Config")
Value = TypeVar("Value")
Paths = Sequence[str | Path] | str | Path

# The settings that find, read and tokenise the text shape training only through the tokens that they give.
_of_text = partial(setting, trains=False)
_files = partial(_of_text, str, many=True, path=True)


@dataclass(frozen=True, kw_only=True)
class Execution(Cache):
    """Where and how a run happens."""

    checkpoint_seconds: int = setting(int, 20, "How often training is saved for resuming.", low=0)
    resume_dir: str | Path | None = None  # Where it is saved. Without one, training cannot be resumed.
    coordinator: str | None = setting(str, None, "HOST:PORT of process 0, for a run over several hosts.")
    processes: int = setting(
        int, 1, "How many processes share the counting or the training.", low=1, high=4096
    )
    process_id: int = setting(int, 0, "This process's number, from 0.", low=0, high=4095)
    memory_gb: float | int | None = setting(
        float, None, "Refuse n-gram readers that need more memory. By default the machine's.", low=0, high=1e6
    )
    batch: tuple[Any, ...] = ()  # In a sweep: this run's config, among others that differ in `VMAPPED` alone.
    store: TrainedModels | None = None  # Keeps finished models. By default they are kept in `resume_dir`.
    lenders: tuple[FinishedRun, ...] = ()  # Runs of release 0.2.0 whose networks this one reuses.
    watch: Callable[[training.Steps], None] | None = None  # Gets the latest losses while a model trains.

    @property
    def hosts(self) -> Hosts:
        return Hosts(self.coordinator, self.processes, self.process_id)

    @property
    def trained(self) -> TrainedModels:
        """The store of finished models. It keeps none if there is no folder, or on any host but the first."""
        return TrainedModels() if self.process_id else self.store or TrainedModels(self.resume_dir)

    def fit(self, job: training.Job, group: int | None = None, alone: bool = False) -> list[training.Fitted]:
        """Trains the seeds of a job that are not trained yet, on all hosts or on this one `alone`."""
        for run in self.lenders:
            lend_networks(run, job, self.trained)
        hosts = None if alone else self.hosts
        watch = (
            None if job.rates else self.watch
        )  # Such a job also trains the seeds of a sweep's other trials.
        return training.fit(job, self.resume_dir, self.checkpoint_seconds, group, hosts, self.trained, watch)

    def in_batch(
        self, kind: str, config: AnyConfig, compute: Callable[[Sequence[AnyConfig]], list[Value]]
    ) -> Value:
        """Calls `compute` once for a sweep's batch of trials, and returns this trial's result."""
        batch = self.batch or (config,)
        return shared(kind, batch, lambda: compute(batch))[batch.index(config)]


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """Describes the corpus, its splits, its tokens and its counts."""

    VMAPPED: ClassVar[tuple[str, ...]] = ()  # Trials that differ only in these can run under one `vmap`.
    KEEPS_UNKNOWN: ClassVar[bool] = False  # Characters that a given tokenizer lacks keep their place.
    PREDICTS_TOKENS: ClassVar[bool] = True  # Or else labels, for which tokens are only read.
    TRAINS_ON_SEALED: ClassVar[bool] = False  # It trains on all nine tenths that are not dev.
    EARLIER_DEFAULTS: ClassVar[
        Mapping[str, Any]
    ] = {}  # Those of release 0.2.0, where they differ from today's.

    seed: int = setting(int, 0, "Seeds the control trees, shuffles and bootstrap.", **SEED)
    corpus: Paths = _files((), "Files, folders or globs. The State of the Union addresses if absent.")
    dev_corpus: Paths | None = _files(None, "Your own dev files. The whole corpus is then training text.")
    sealed_corpus: Paths | None = _files(None, "Your own test files. Nothing is trained or chosen on them.")
    keep_sealed_tenth: bool | None = _of_text(
        bool, None, "With sealed_corpus, still keep the corpus's sealed tenth out of training."
    )
    block_lines: int = setting(
        int, 1, "Split the corpus by blocks of this many lines.", low=1, high=2**31 - 1
    )
    score_repeats: bool = setting(
        bool, False, "Also score the held-out lines that occur in training, as the publications do."
    )
    column: str | int | None = with_default(Reading, "column", None, trains=False)
    format: str | None = with_default(Reading, "format", None, trains=False)
    encoding: str = with_default(Reading, "encoding", Reading.encoding, trains=False)
    max_lines: int | None = with_default(Reading, "max_lines", None, trains=False)
    max_tokens: int | None = setting(
        int, None, "Cut each line after this many tokens. By default nothing is cut.", low=2, high=1_000_000
    )
    split_sentences: bool = with_default(Reading, "split_sentences", False, trains=False)
    wrap: int | None = with_default(Reading, "wrap", None, trains=False)
    dedupe: bool = _of_text(bool, False, "Drop lines that stood earlier in the corpus.")
    skip_bad_rows: bool = with_default(Reading, "skip_bad_rows", False, trains=False)
    tokenizer: str | Path | None = _of_text(
        str,
        None,
        "words, chars, bytes, a SentencePiece model or a tokenizer.json. By default a BPE is trained.",
        choices=NAMED_TOKENIZERS,
        path=True,
    )
    pieces: int = _of_text(
        int, 16_000, "The most pieces of a tokenizer that is trained.", low=8, high=_MAX_VOCABULARY
    )
    lossy_tokenizer: bool = _of_text(
        bool, False, "Train the tokenizer of release 0.2.0, which drops the rarest characters."
    )
    target_vocab: int = setting(
        int, 8192, "How many of the top tokens are targets.", low=2, high=_MAX_VOCABULARY
    )
    context_vocab: int = setting(int, 4096, "How many of them are contexts.", low=2, high=_MAX_VOCABULARY)
    window: int = setting(int, WINDOW, "How far a context may stand from its target.", low=1, high=MAX_WINDOW)
    alpha: float | int = setting(
        float, ALPHA, "α, the count that is added to each bin of a target.", **PSEUDO_COUNT
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("dev_corpus", "sealed_corpus"):
            if getattr(self, name) == ():
                raise InputError(empty_path(name))

    @property
    def source(self) -> Source:
        # The bundled corpus has no columns, but the user's dev and sealed files may.
        only_for_own_files = not self.corpus and (self.dev_corpus or self.sealed_corpus)
        return self._source(self.corpus, column=None if only_for_own_files else self.column)

    @property
    def splits(self) -> Splits:
        dev, sealed = (
            self._source(paths, max_lines=None) if paths else None
            for paths in (self.dev_corpus, self.sealed_corpus)
        )
        return Splits(dev, sealed, self.block_lines, bool(self.keep_sealed_tenth))

    @property
    def chosen_tokenizer(self) -> str | Path | None:
        """Returns `tokenizer`, or the default that suits the text. None trains a SentencePiece model."""
        return self.tokenizer

    @property
    def text_identity(self) -> tuple[Any, ...]:
        """The key under which a sweep's trials share tokens in memory."""
        tokens = self.tokenizer, self.pieces, self.lossy_tokenizer, self.max_tokens, self.KEEPS_UNKNOWN
        return self.source, self.splits, self.score_repeats, self.TRAINS_ON_SEALED, *tokens

    @property
    def counts_identity(self) -> tuple[Any, ...]:
        return *self.text_identity, self.target_vocab, self.context_vocab, self.window

    @property
    def scores_sealed(self) -> bool:
        return getattr(self, "open_sealed", False)

    def trials_at_once(self) -> int:
        """Returns how many trials like this one a sweep runs under one `vmap`."""
        return 1

    def referred_to(self) -> dict[str, Any]:
        """Returns facts about what the settings only name, such as a file. Their hashes identify a run."""
        return {}

    def _source(self, paths: Paths, **changes: Any) -> Source:
        return self.build(Source, paths=paths, **changes)

    def _limit_cells(self, most: int) -> None:
        if self.target_vocab * self.context_vocab > most:
            raise InputError(f"`target_vocab` times `context_vocab` may be at most {most:,} here. Lower one.")

    def _require_sealed_lines(self, from_the_corpus: bool) -> None:
        """Refuses `open_sealed` without sealed lines. `from_the_corpus` says whether a tenth is sealed."""
        if self.scores_sealed and not self.sealed_corpus and (self.dev_corpus or not from_the_corpus):
            raise InputError(
                "This run has no sealed lines to open. Give `sealed_corpus`, or drop `open_sealed`."
            )


def open_sealed_setting() -> Any:
    return setting(bool, False, "Also score the sealed lines. A workdir records each opening.", trains=False)
