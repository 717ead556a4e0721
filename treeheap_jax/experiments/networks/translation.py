"""`translation`: the tree pair and its rivals learn from the same pairs, and get an NLL, BLEU and chrF."""

from dataclasses import dataclass, field

from ...text import Tokenized
from ..config import Execution
from ..prepare import read_text
from . import engine
from .pair_task import PairTask
from .translation_config import TranslationConfig


@dataclass(frozen=True)
class Translation:
    model: str
    seed: int | None
    split: str
    line: int  # In its file.
    source: str
    reference: str  # Several have a tab between them.
    translation: str


@dataclass(frozen=True, kw_only=True, eq=False)
class TranslationResults(engine.NetworkResults):
    translations: list[Translation] = field(repr=False)


def run_translation(
    config: TranslationConfig, execution: Execution | None = None, *, text: Tokenized | None = None
) -> TranslationResults:
    """Trains and compares the translators. Each is kept as it was after its best epoch on dev."""
    execution = execution or Execution()
    task = PairTask.prepare(config, text or read_text(config, execution))
    results, scored = engine.evaluate(task, *engine.fit(task, execution))
    translations = [
        Translation(
            seed.run.model, seed.run.seed, split, line, source, "\t".join(references), seed.translations[row]
        )
        for split, held_out in task.splits.items()
        for row, (line, source, references) in enumerate(held_out.translated)
        for seed in scored[split]
    ]
    return TranslationResults(**vars(results), translations=translations)
