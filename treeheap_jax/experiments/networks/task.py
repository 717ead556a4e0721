"""What the engine needs to know about a task: its text as batches, its loss and its measures."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from jaxtyping import Int, Integer

from ...data.corpus import HELDOUT, UNSEALED, Corpus, Vocabulary
from ...errors import InputError
from ...evaluation.measures import Scores
from ...evaluation.paired import Bounds
from ...models import StoredModel
from ...sentence.base import SentenceNetwork
from ...sentence.batches import CorpusLines
from ...sentence.fold import CELLS, DEFAULT_CELL
from ...sentence.loss import Shared
from ...sentence.trained import TrainedModule
from ...sources import definition_sha256
from ...text import Tokenized
from ...trees import Tree
from ..config import Execution
from ..identity import model_identity
from ..results import Curve, RunContext
from .config import NetworkConfig

AnyConfig = TypeVar("AnyConfig", bound=NetworkConfig, covariant=True)


@dataclass(frozen=True, eq=False)
class RunModel:
    """One trained or counted model of a run."""

    name: str
    seed: int | None  # The n-gram models have none.
    model: Any
    tokens_per_second: float  # Of training, or of counting and fitting.
    curve: Curve | None = None
    group: int = 1  # How many seeds were trained at once.

    @property
    def full_name(self) -> str:
        return self.name if self.seed is None else f"{self.name}-seed{self.seed}"

    @property
    def best_epoch(self) -> int | None:
        return int(np.nanargmin(self.curve.dev_nll)) + 1 if self.curve else None


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The dev or the sealed examples, as the models take them."""

    split: str
    inputs: Any  # `Lines` or `Pairs`.
    numbers: Int[np.ndarray, " examples"]  # In the corpus.

    @property
    def example_of_tokens(self) -> Int[np.ndarray, " scored"]:
        """Returns the number of the example in which each scored token stands."""
        return self.numbers[self.inputs.scored_rows]

    def sample(self, tokens: int) -> "HeldOut":
        """Returns evenly spaced examples, which have about this many scored tokens."""
        wanted = -(-len(self.numbers) * tokens // len(self.inputs.gold))
        rows = evenly_spaced(len(self.numbers), wanted)
        return HeldOut(self.split, self.inputs.take(rows), self.numbers[rows])


def evenly_spaced(rows: int, most: int) -> Int[np.ndarray, " chosen"]:
    return np.arange(min(most, rows)) * rows // min(most, rows)


@dataclass(frozen=True, eq=False)
class Scored:
    """One model's results on one split."""

    model: RunModel
    tokens: Scores
    merits: dict[str, float]  # By measure, the figures that get an interval over seeds. Higher is better.

    @property
    def nll(self) -> np.ndarray:
        return np.asarray(self.tokens.nll, np.float64)


@dataclass(frozen=True, eq=False)
class Task(ABC, Generic[AnyConfig]):
    """A run's text, and how its networks learn from that and are measured. An example is a line or a pair."""

    config: AnyConfig
    text: Tokenized
    vocabulary: Vocabulary

    EXAMPLES: ClassVar[str] = "lines"  # Their name in messages.

    @classmethod
    @abstractmethod
    def prepare(cls, config: Any, text: Tokenized) -> "Task[Any]":
        """Ranks the tokens, and refuses a text that the task cannot use."""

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
    def training(self) -> Int[np.ndarray, " examples"]:
        return self._numbers_in(UNSEALED)

    def numbers_of(self, split: str) -> Int[np.ndarray, " examples"]:
        """Returns the examples of `dev` or `sealed` that are scored."""
        numbers = self._numbers_in(self.parts_of(split))
        if not len(numbers):
            raise InputError(f"Too little text: there are no {split} {self.EXAMPLES}. Add text.")
        return numbers

    def parts_of(self, split: str) -> tuple[int, ...]:
        return HELDOUT if split == "dev" else self.text.corpus.sealed

    def run_context(self, **facts: Any) -> RunContext:
        no_tree = Tree(np.zeros(self.vocabulary.contexts, np.int32), 0)
        facts = self.text.facts | facts | {"training_tokens": self.training_tokens}
        return RunContext(self.config, self.text.tokenizer, self.vocabulary, no_tree, facts)

    def identity(self, name: str) -> str:
        """Returns the hash of all that shapes the named model: settings, text and any plugin's code."""
        config, facts = self.config, self.text.facts
        if name not in config.REGISTRY:
            return model_identity(config, facts, name, without=config.ONLY_FOR_NETWORKS)
        sources = [definition_sha256(config.REGISTRY, name)]
        if "cell" in config.REGISTRY[name].network.__dataclass_fields__:
            sources.append(definition_sha256(CELLS, config.cell))
        # The trainer adds the network's architecture, which holds `transformer_layers` if that matters.
        return model_identity(config, facts, name, without=("transformer_layers",), sources=sources)

    def labels(self, model: RunModel) -> dict[str, Any]:
        """Returns what a checkpoint calls the model. It names the cell only if that is not the default."""
        network = getattr(model.model, "network", model.model)
        has_cell = (
            isinstance(network, TrainedModule)
            and getattr(network.module, "cell", None) is CELLS[self.config.cell]
        )
        cell = {"cell": self.config.cell} if has_cell and self.config.cell != DEFAULT_CELL else {}
        return {"model": model.name, "seed": model.seed} | cell

    def _numbers_in(self, parts: Sequence[int]) -> Int[np.ndarray, " examples"]:
        numbers = self.examples.lines_of(parts)
        return numbers[self.examples.lengths[numbers] > 0]

    # Training.

    @property
    @abstractmethod
    def widths(self) -> Integer[np.ndarray, " examples"]:
        """Returns the tokens in each example's longest line."""

    @property
    @abstractmethod
    def training_tokens(self) -> int:
        """Returns how many tokens a network predicts in an epoch."""

    @abstractmethod
    def network(self, name: str) -> SentenceNetwork:
        """Builds the named network for this text."""

    @abstractmethod
    def batches(self, trim: bool = True) -> Any:
        """Returns the training batches, as a `ByLength` that the trainer can call."""

    @abstractmethod
    def loss(self) -> tuple[Any, Shared]:
        """Returns the trainer's loss function, and the arrays that each call of it gets."""

    @abstractmethod
    def with_weights(self, network: Any, variables: Any) -> TrainedModule:
        """Returns the network as a model that scores held-out examples."""

    def check(self, dev: HeldOut, execution: Execution) -> None:
        """Refuses, before any training, a run whose models could not be trained or trusted."""
        return

    def with_counted_models(
        self, networks: list[RunModel], dev: HeldOut, execution: Execution
    ) -> list[RunModel]:
        """Returns all the run's models. Those that are no networks are counted and fitted here."""
        return networks

    # Evaluating.

    @abstractmethod
    def held_out(self, split: str) -> HeldOut:
        """Returns the examples of `dev` or `sealed`."""

    @abstractmethod
    def score(self, model: RunModel, held_out: Any) -> Scored:
        """Measures one model on one split."""

    @abstractmethod
    def leads(self, ours: Sequence[Any], theirs: Sequence[Any], held_out: Any) -> dict[str, Bounds]:
        """Returns, by measure, how far one model's seeds are ahead of another's, with an interval by line."""

    @abstractmethod
    def audit(self, model: Any, inputs: Any) -> Iterable[tuple[str, float]]:
        """Yields each audit's name and the network's NLL under it, `intact` first."""

    @abstractmethod
    def event_definition(self) -> dict[str, Any]:
        """Returns the options of `RunContext.token_scores`, which say what makes a token an event."""

    @abstractmethod
    def stored(self, run_context: RunContext, model: RunModel, sample: Any) -> StoredModel:
        """Returns the model as a checkpoint holds it, with a probe from the `sample` of dev."""
