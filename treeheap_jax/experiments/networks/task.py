"""What the engine needs to know about a task: its text as batches, its loss and its measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from jaxtyping import Int, Integer

from ...data.corpus import HELDOUT, UNSEALED, Corpus, Vocabulary
from ...errors import InputError
from ...evaluation.event_scores import SplitScores
from ...evaluation.measures import Scores
from ...evaluation.paired import Bounds
from ...models import StoredModel
from ...models.stored import load_from_run
from ...progress import stage
from ...sentence.base import SentenceNetwork
from ...sentence.batches import CorpusLines, LineBatches
from ...sentence.cells import CELLS, DEFAULT_CELL
from ...sentence.count_vectors import count_vectors
from ...sentence.loss import Candidates, Shared
from ...sentence.trained import TrainedModule
from ...sources import definition_sha256
from ...text import Tokenized
from ..identity import model_identity
from ..results import Curve, RunContext
from .config import NetworkConfig
from .vocabulary_trees import VocabularyTrees

AnyConfig = TypeVar("AnyConfig", bound=NetworkConfig, covariant=True)

_WORK_OF_COMPILING = 1 << 25  # A shape takes about as long to compile as this many places · `dim` to train.
# These fields of a network are this run's, even with `init_from`.
_NOT_INHERITED = "dropout", "coarse_share", "level_dropout", "copying", "topic"


@dataclass(frozen=True, eq=False)
class RunModel:
    """One trained or counted model of a run."""

    name: str
    seed: int | None  # The n-gram models have none.
    model: Any
    tokens_per_second: float  # Of training, or of counting and fitting.
    curve: Curve | None = None
    group: int = 1  # How many seeds were trained at once.
    steps: int | None = None
    training_seconds: float | None = None  # With compiling, and without scoring.

    @property
    def full_name(self) -> str:
        return self.name if self.seed is None else f"{self.name}-seed{self.seed}"

    def columns(self, split: str, tokens: Scores) -> dict[str, Any]:
        """Returns the columns that its record in `runs` has under every task."""
        return {
            "model": self.name,
            "seed": self.seed,
            "split": split,
            "tokens": len(tokens.nll),
            "nll": float(np.asarray(tokens.nll, np.float64).mean()),
            "best_epoch": int(np.nanargmin(self.curve.dev_nll)) + 1 if self.curve else None,
            "tokens_per_second": self.tokens_per_second,
            "checkpoint": self.full_name,
        }


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The dev or the sealed examples, as the models take them."""

    split: str
    inputs: Any  # `Lines`, `Pairs` or `Labelled`.
    numbers: Int[np.ndarray, " examples"]  # In the corpus.

    @property
    def example_of_tokens(self) -> Int[np.ndarray, " scored"]:
        """Returns the number of the example in which each scored token stands."""
        return self.numbers[self.inputs.target.scored_rows]


def evenly_spaced(rows: int, most: int) -> Int[np.ndarray, " chosen"]:
    return np.arange(min(most, rows)) * rows // min(most, rows)


@dataclass(frozen=True, eq=False)
class Scored:
    """One model's results on one split."""

    model: RunModel
    tokens: Scores
    run: Any  # Its record in `runs`.

    @property
    def nll(self) -> np.ndarray:
        return np.asarray(self.tokens.nll, np.float64)


@dataclass(frozen=True, eq=False)
class Task(ABC, Generic[AnyConfig]):
    """A run's text, and how its networks learn from that and are measured.

    An example is `SIDES` consecutive lines of the corpus, of which the last is predicted.
    """

    config: AnyConfig
    text: Tokenized
    vocabulary: Vocabulary

    SIDES: ClassVar[int]
    EXAMPLES: ClassVar[str]  # Their name in messages.
    BATCHES: ClassVar[type[LineBatches]]
    WHOLE_LINES: ClassVar[bool] = True  # A batch must hold each line whole, as in release 0.2.0.
    SIGNS: ClassVar[dict[str, int]]  # Of the measures with an interval over seeds: 1 if higher is better.

    # What each task defines.

    @abstractmethod
    def held_out(self, split: str) -> HeldOut:
        """Returns the examples of `dev` or `sealed`."""

    @abstractmethod
    def loss(self) -> tuple[Any, Any]:
        """Returns the trainer's loss function, and the arrays that each call of it gets."""

    @abstractmethod
    def with_weights(self, network: Any, variables: Any) -> TrainedModule:
        """Returns the network as a model that scores held-out examples."""

    @abstractmethod
    def score(self, model: RunModel, held_out: Any) -> Scored:
        """Measures one model on one split."""

    @abstractmethod
    def leads(self, ours: Sequence[Any], theirs: Sequence[Any], held_out: Any) -> dict[str, Bounds]:
        """Returns, by measure, how far one model's seeds are ahead of another's, with an interval by line."""

    def audit(self, network: Any) -> Iterable[tuple[str, float]]:
        """Yields each audit's name and the network's NLL on the sample under it, `intact` first."""
        return ()

    @abstractmethod
    def event_definition(self) -> dict[str, Any]:
        """Returns what makes a position an event, as `split_scores` needs it."""

    @abstractmethod
    def stored(self, run_context: RunContext, model: RunModel) -> StoredModel:
        """Returns the model as a checkpoint holds it, with a probe from the sample."""

    @abstractmethod
    def notes(self) -> Iterable[str]:
        """Yields what a reader of the figures should know about the text."""

    # The text.

    @property
    def symbols(self) -> int:
        """Returns the number of tokens, with the end mark."""
        return self.text.corpus.pieces + 1

    @property
    def unknown(self) -> int:
        """Returns the rank of the unknown token."""
        return int(self.vocabulary.ranks[self.text.tokenizer.unknown_id])

    @property
    def corpus_lines(self) -> CorpusLines:
        return CorpusLines(self.text.corpus, self.vocabulary.ranks)

    @property
    def examples(self) -> Corpus:
        """Returns the corpus with one line for each example."""
        return self.text.corpus

    @property
    def counted_text(self) -> Corpus:
        """Returns the corpus from which frequencies and neighbours are counted."""
        return self.text.corpus

    @property
    def lengths(self) -> Integer[np.ndarray, "examples sides"]:
        return self.text.corpus.lengths.reshape(-1, self.SIDES)

    @property
    def training_lengths(self) -> Integer[np.ndarray, "rows sides"]:
        """Returns the lengths of what the networks read in an epoch, without the end marks."""
        return self.lengths[self.training]

    @property
    def sample_lengths(self) -> Integer[np.ndarray, " rows"]:
        """Returns the lengths of what they predict in the sample."""
        return self.lengths[self.sample.numbers, -1]

    @property
    def training(self) -> Int[np.ndarray, " examples"]:
        return self._numbers_in(UNSEALED)

    @property
    def training_tokens(self) -> int:
        """Returns how many tokens the training examples have on the side that is predicted."""
        return int(self.lengths[self.training, -1].sum())

    @property
    def facts(self) -> dict[str, Any]:
        """Returns what the run records beside the facts of its text."""
        return {"audit_tokens": len(self.sample.example_of_tokens), "training_tokens": self.training_tokens}

    @property
    def split_names(self) -> list[str]:
        return ["dev", "sealed"][: 1 + self.config.open_sealed]

    @cached_property
    def splits(self) -> dict[str, Any]:
        """Returns the `HeldOut` examples of each split that is scored."""
        with stage(self.EXAMPLES):
            return {split: self.held_out(split) for split in self.split_names}

    @cached_property
    def sample(self) -> HeldOut:
        """Returns evenly spaced examples of dev, which have about `audit_tokens` scored tokens."""
        dev = self.splits["dev"]
        wanted = -(-len(dev.numbers) * self.config.audit_tokens // len(dev.example_of_tokens))
        rows = evenly_spaced(len(dev.numbers), wanted)
        return HeldOut("dev", dev.inputs.take(rows), dev.numbers[rows])

    def numbers_of(self, split: str) -> Int[np.ndarray, " examples"]:
        """Returns the examples of `dev` or `sealed` that are scored."""
        numbers = self._numbers_in(self.parts_of(split))
        if not len(numbers):
            raise InputError(f"Too little text: there are no {split} {self.EXAMPLES}. Add text.")
        return numbers

    def parts_of(self, split: str) -> tuple[int, ...]:
        return HELDOUT if split == "dev" else self.text.corpus.sealed

    def _numbers_in(self, parts: Sequence[int]) -> Int[np.ndarray, " examples"]:
        numbers = self.examples.lines_of(parts)
        return numbers[self.examples.lengths[numbers] > 0]

    @cached_property
    def target_counts(self) -> Int[np.ndarray, " symbols"]:
        """Counts how often training predicts each symbol."""
        counts = np.zeros(self.text.corpus.pieces, np.int64)
        for chunk in self.counted_text.chunks(UNSEALED):
            is_target = (chunk.lines + 1) % self.SIDES == 0
            counts += np.bincount(chunk.tokens[is_target], minlength=len(counts))
        return np.append(counts[self.vocabulary.ids], len(self.training))

    @cached_property
    def count_vectors(self) -> Callable[[int], np.ndarray]:
        """Returns the function from a width to the tokens' vectors from counts, which all networks share."""
        return cache(partial(count_vectors, self.counted_text, self.vocabulary.ranks))

    @cached_property
    def trees(self) -> VocabularyTrees:
        return VocabularyTrees(self.config, self.text, self.counted_text, self.vocabulary)

    @property
    def _shared(self) -> Shared:
        candidates = Candidates.for_counts(self.target_counts, self.config.candidates)
        return Shared(candidates, np.array(self.unknown, np.int32))

    # The networks.

    def network(self, name: str) -> SentenceNetwork:
        """Builds the named network for this text. With `init_from` it has the sizes of the stored one."""
        *sources, targets = self.training_lengths.T
        network = self.config.network_of(name, self.symbols, targets, *sources)
        if not self.config.init_from:
            return (
                network.clone(path_steps=self.trees.paths.sides.shape[1]) if network.path_steps else network
            )
        rates = {field: getattr(network, field) for field in _NOT_INHERITED if hasattr(network, field)}
        return self.earlier_model(name, self.config.seeds[0]).model.module.clone(**rates)

    def earlier_model(self, name: str, seed: int) -> StoredModel:
        """Loads the network of `init_from` that has this seed, or else its best on dev."""
        earlier = self.config.earlier_run
        return load_from_run(
            earlier.run, earlier.best(earlier.named(f"{name}-seed{seed}") or earlier.named(name))
        )

    def ranks_in(self, stored: StoredModel) -> Int[np.ndarray, " symbols"]:
        """Returns each symbol's rank in a stored model with the same tokenizer."""
        return np.append(np.argsort(stored.token_ids)[self.vocabulary.ids], self.symbols - 1)

    def batches(self) -> LineBatches:
        worth_a_shape = self.worth_a_shape(self.config.epochs)
        return self.BATCHES(self.corpus_lines, self.training, self.config.batch_size, worth_a_shape)

    def worth_a_shape(self, passes: int) -> int:
        """Returns the places of padding in each pass that cost as much as compiling one more shape."""
        return _WORK_OF_COMPILING // (self.config.dim * passes)

    def steps_per_epoch(self, batches: LineBatches) -> int:
        """Returns the steps between two measurements on dev."""
        steps = self.config.steps
        return steps // self.config.epochs if steps else batches.steps_per_epoch

    def tokens_per_epoch(self, batches: LineBatches) -> int:
        return self.training_tokens * self.steps_per_epoch(batches) // batches.steps_per_epoch

    def split_scores(self, run_context: RunContext, held_out: Any, scored: Sequence[Any]) -> SplitScores:
        """Packs each model's scores on a split, so that another run's can be paired with them."""
        return run_context.token_scores(
            *(self.examples, held_out.split, held_out.inputs.target.gold, held_out.example_of_tokens),
            nll=[seed.tokens.nll for seed in scored],
            rank=[seed.tokens.rank for seed in scored],
            **self.event_definition(),
        )

    def scores_by_byte(self, held_out: Any, scored: Sequence[Any]) -> SplitScores | None:
        """Packs each model's bits per byte on a split, if the task measures them."""
        return None

    def sample_nll(self, network: SentenceNetwork, variables: Any) -> float:
        return self.with_weights(network, variables).mean_nll(self.sample.inputs)

    def identity(self, name: str) -> str:
        """Returns the hash of all that shapes the named model: settings, text and any plugin's code."""
        config, facts = self.config, self.text.facts
        if name not in config.REGISTRY:
            return model_identity(config, facts, name, without=config.ONLY_FOR_NETWORKS)
        sources = [definition_sha256(config.REGISTRY, name)]
        if "cell" in config.REGISTRY[name].network.__dataclass_fields__:
            sources.append(definition_sha256(CELLS, config.cell))
        if config.tree == "random":
            sources.append(f"the random tree of seed {config.seed}")
        # The trainer adds the network's architecture, which holds these two where they matter.
        return model_identity(config, facts, name, without=("transformer_layers", "leaves"), sources=sources)

    def labels(self, model: RunModel) -> dict[str, Any]:
        """Returns what a checkpoint calls the model. It names the cell only if that is not the default."""
        cell, network = self.config.cell, getattr(model.model, "network", model.model)
        has_cell = isinstance(network, TrainedModule) and getattr(network.module, "cell", None) is CELLS[cell]
        labels = {"model": model.name, "seed": model.seed}
        return labels | {"cell": cell} if has_cell and cell != DEFAULT_CELL else labels
