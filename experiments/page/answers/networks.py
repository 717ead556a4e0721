"""`sentence` and `translation`: the tree network against its strongest rival, and against its controls."""

from collections.abc import Iterator, Sequence

from treeheap_jax.sentence.catalogue import CONTROLS
from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun

from ...output.rows import distinct, mean_of, select
from ...output.wording import Lead, number, percent
from .base import Answer, lead_columns, lowest, verdict

_QUESTIONS = {
    "gap": "Does a network that reads a line through a tree fill a gap in it better than its rivals?",
    "next": "Does a network that reads a line through a tree predict the next token better than its rivals?",
}
_CHOSEN_ON_DEV = "The models are tuned on dev, so their scores there are slightly optimistic."
_RIVALS = ("transformer", "chain", "kneser_ney")
_MEASURES = {
    "nll": ("NLL", "lower", 3),
    "bleu": ("BLEU", "higher", 2),
}  # Name, which way is better, decimals.


class _Models:
    """A run's models, on sealed if it was opened. Each figure is a mean over the seeds."""

    def __init__(self, run: FinishedRun) -> None:
        self.tables = run.results["tables"]
        self.split = self.tables["runs"][-1]["split"]
        self.names = distinct(self.tables["runs"], "model")
        self.own = "tree" if "tree" in self.names else lowest(self.names, self.dev_nll)
        self.others = [name for name in self.names if name != self.own]
        self.seeds = len(select(self.tables["runs"], model=self.own, split=self.split))

    def value(self, model: str, column: str) -> float:
        return mean_of(self.tables["runs"], column, model=model, split=self.split)

    def dev_nll(self, model: str) -> float:
        return mean_of(self.tables["runs"], "nll", model=model, split="dev")

    def leads(self, other: str, measure: str = "nll") -> list[Lead]:
        """The headline model's lead with its interval by line and, if there is one, that over seeds."""
        rows = select(self.tables["comparisons"], split=self.split, measure=measure)
        (row,) = [row for row in rows if {row["model"], row["against"]} == {self.own, other}]
        leads = [Lead.of(row)]
        if self.seeds > 1:
            leads.append(Lead.of(row, low="seeds_low", high="seeds_high"))
        return leads if row["model"] == self.own else [lead.reversed() for lead in leads]

    def than(self, other: str, measure: str = "nll", role: str = "") -> str:
        _, better, decimals = _MEASURES[measure]
        return self.leads(other, measure)[0].than(f"that of {role}`{other}`", better, decimals)

    def about_seeds(self, rival: str, measure: str) -> str:
        (name, _, decimals), leads = _MEASURES[measure], self.leads(rival, measure)
        if len(leads) == 1:
            return "With one seed, an interval says nothing of how far another training run would differ."
        return f"Over the seeds, its lead in {name} over `{rival}` is {leads[-1].figures(decimals)}."

    def table(self, columns: Sequence[str], measure: str) -> list[Row]:
        others = sorted(self.others, key=lambda name: self.value(name, "nll"))
        return [
            {"model": name, "parameters": select(self.tables["runs"], model=name)[0]["parameters"]}
            | {column: self.value(name, column) for column in columns}
            | lead_columns(None if name == self.own else self.leads(name, measure)[0])
            for name in (self.own, *others)
        ]

    def answer(self, question: str, word: str, finding: str, details: list[str], main: list[Row]) -> Answer:
        return Answer(
            question=question,
            verdict=word if self.own == "tree" else "This run has no `tree`.",
            finding=finding,
            details=[*details, _CHOSEN_ON_DEV] if self.split == "dev" else details,
            split=self.split,
            main=main,
            headline={"runs": {"model": self.own, "split": self.split}},
            model=self.own,
            dev_nll=self.dev_nll(self.own),
        )


def answer_of_sentence(run: FinishedRun) -> Answer:
    models = _Models(run)
    finding = (
        f"`{models.own}` has an NLL of {number(models.value(models.own, 'nll'))}, and its first guess is "
        f"right {percent(models.value(models.own, 'top1'))} of the time. "
    )
    strongest, word = None, "This run has no rival."
    if rivals := [name for name in models.others if name in _RIVALS]:
        strongest = lowest(rivals, lambda name: models.value(name, "nll"))
        word = verdict(*models.leads(strongest))
        finding += f"That NLL is {models.than(strongest, role='its strongest rival here, ')}. "
        finding += models.about_seeds(strongest, "nll")
    details = list(_against_the_rest(models, strongest))
    main = models.table(("nll", "top1", "ece"), "nll")
    return models.answer(_QUESTIONS[run.results["flags"]["task"]], word, finding.strip(), details, main)


def answer_of_translation(run: FinishedRun) -> Answer:
    models = _Models(run)
    finding = (
        f"`{models.own}` scores {number(models.value(models.own, 'bleu'), 2)} BLEU, with an NLL of "
        f"{number(models.value(models.own, 'nll'))}. "
    )
    word = "This run has no rival."
    if "transformer" in models.others:
        by_bleu, by_nll = (verdict(*models.leads("transformer", measure)) for measure in ("bleu", "nll"))
        word = by_bleu if by_bleu == by_nll else f"In BLEU: {by_bleu.lower()} In NLL: {by_nll.lower()}"
        finding += (
            f"Its BLEU is {models.than('transformer', 'bleu')}, and its NLL is {models.than('transformer')}. "
            + models.about_seeds("transformer", "bleu")
        )
    details = list(_against_the_rest(models, "transformer"))
    if shuffled := select(models.tables["audits"], model=models.own, audit="shuffled_sources"):
        found = Lead(-mean_of(shuffled, "damage")).than("with the right one")
        details.append(f"Given another pair's source, its NLL on a sample of dev is {found}.")
    question = "Does a network that passes a sentence through a tree translate better than a Transformer?"
    return models.answer(
        question, word, finding.strip(), details, models.table(("nll", "chrf", "bleu"), "bleu")
    )


def _against_the_rest(models: _Models, mentioned: str | None) -> Iterator[str]:
    """The other n-gram models are left to the table."""
    for name in models.others:
        if name != mentioned and name in ("transformer", "tree_chain", *CONTROLS):
            found = models.than(name, role="the control " if name in CONTROLS else "")
            by_line, *over_seeds = models.leads(name)
            if not by_line.includes_zero and any(lead.includes_zero for lead in over_seeds):
                found += ", though the interval over the seeds includes zero"
            yield f"Its NLL is {found}."
