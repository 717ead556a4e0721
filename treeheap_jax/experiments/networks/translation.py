"""`translation`: the tree pair and its rivals learn from the same pairs, and get an NLL, BLEU and chrF."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...evaluation.bleu import whole_words
from ...text import Tokenized
from ..config import Execution
from ..prepare import read_text
from . import engine
from .config import TranslationConfig
from .pair_task import HeldOutPairs, PairTask, Translated


@dataclass(frozen=True)
class TranslationRun:
    model: str
    seed: int | None
    split: str
    parameters: int  # With the embedding.
    tokens: int  # Those that are scored: the targets' known tokens, and an end mark for each.
    nll: float
    translated: int  # The pairs that the next four figures cover.
    bleu: float
    chrf: float
    length_ratio: float  # The translations' characters over the references'.
    distinct: float  # Distinct translations for each distinct source.
    best_epoch: int | None
    tokens_per_second: float
    checkpoint: str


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
    results, evaluations = engine.run(task, execution)
    facts = results.basis.facts | {"training_pairs": len(task.training)}
    for held_out, _, _ in evaluations:
        for measure, metric in held_out.metrics.items():
            facts[f"{held_out.split}_{measure}_signature".removeprefix("dev_")] = metric.signature
    return results.extended(
        TranslationResults,
        list(_notes(task, evaluations[0].held_out)),
        basis=dataclasses.replace(results.basis, facts=facts),
        runs=[_row(split.held_out, scored) for split in evaluations for scored in split.scored],
        translations=[
            Translation(
                *(scored.model.name, scored.model.seed, split.held_out.split, pair.line, pair.source),
                reference="\t".join(pair.references),
                translation=scored.translations[row],
            )
            for split in evaluations
            for row, pair in enumerate(split.held_out.translated)
            for scored in split.scored
        ],
    )


def _row(held_out: HeldOutPairs, scored: Translated) -> TranslationRun:
    model, written = scored.model, [whole_words(text) for text in scored.translations]
    references = [whole_words(pair.references[0]) for pair in held_out.translated]
    return TranslationRun(
        model=model.name,
        seed=model.seed,
        split=held_out.split,
        parameters=model.model.parameters,
        tokens=len(scored.nll),
        nll=-scored.merits["nll"],
        translated=len(written),
        bleu=scored.merits["bleu"],
        chrf=scored.merits["chrf"],
        length_ratio=sum(map(len, written)) / sum(map(len, references)),
        distinct=len(set(written)) / len({pair.source for pair in held_out.translated}),
        best_epoch=model.best_epoch,
        tokens_per_second=model.tokens_per_second,
        checkpoint=model.full_name,
    )


def _notes(task: PairTask, dev: HeldOutPairs) -> Iterator[str]:
    config, suited = task.config, task.suited_tokenizer
    if suited != "13a" and config.bleu_tokenizer not in (None, suited, "char"):
        yield (
            f"The targets are written without spaces, and `bleu_tokenizer={config.bleu_tokenizer}` does not "
            f"split their script, so this BLEU means little. Read chrF, or set `bleu_tokenizer={suited}`."
        )
    if any(whole_words(pair.references[0]) != pair.references[0] for pair in dev.translated):
        yield "The targets are cut into subwords. BLEU and chrF are of the whole words."
