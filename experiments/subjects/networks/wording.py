"""Judges and words what a run of networks found, whatever its models are called.

A rival is any model but `tree`, its controls and the products with `chain`.
Findings are about sealed, if it was opened.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from treeheap_jax.experiments import TranslationResults
from treeheap_jax.experiments.comparisons import sign_of
from treeheap_jax.sentence.catalogue import CONTROLS, N_GRAMS, WITH_CHAIN
from treeheap_jax.storage.results import Record, Row
from treeheap_jax.storage.runs import FinishedRun

from ...findings import Answer, Contest, Examples, lead_columns, lowest, verdict
from ...output.rows import distinct, mean_of, select
from ...output.tables import Claim, Figures
from ...output.wording import Lead, claim_needs, number, percent

Measures = Sequence[str]  # What a task's models are compared by. The first chooses the strongest rival.
OF_SENTENCES = ("nll",)
OF_TRANSLATORS = ("bleu", "nll")

_MEASURES = {"nll": ("NLL", "lower", 3), "bleu": ("BLEU", "higher", 2)}  # Name, better direction, decimals.
_CLAIMS_ABOUT_PARTS = {  # The first model's NLL is claimed to be lower than the second's.
    "chain_adds": ("tree_chain", "tree"),
    "upper_levels_earn": ("tree", "nearest_leaves"),
    "cell_earns": ("tree", "mean_fold"),
}
_LEAST_DAMAGE = 2.0
_LEAST_DISTINCT = 0.99
_GOALS = {
    "gap": "reads a line through a tree fill a gap in it",
    "next": "reads a line through a tree predict the next token",
    "documents": "reads a document through a tree predict the next token",
    "translation": "passes a sentence through a tree translate",
}
_CHOSEN_ON_DEV = "The models are tuned on dev, so their scores there are slightly optimistic."
_TRANSLATIONS = 8
_CAPTIONS = {
    "gap": "Dev lines with one token hidden, and each model's likeliest token for the gap, with its "
    "probability. The lines were chosen without looking at any model's output. ▁ starts a word.",
    "next": "The starts of dev lines, how the text goes on, and how each model goes on when it samples its "
    "tokens. The lines were chosen without looking at any model's output.",
    "documents": "The starts of dev documents, how the text goes on, and how each model goes on when it "
    "samples its tokens. The documents were chosen without looking at any model's output.",
    "translation": "Evenly spaced dev sources, with their references and each model's translation. The table "
    "`translations` has all that BLEU was measured on.",
}


def judge(comparisons: Sequence[Row], measures: Measures) -> Iterator[Claim]:
    """Tests that `tree` beats each rival by each measure, and that each of its parts earns its place.

    A claim holds if its intervals by line and over the seeds are above zero, and fails if they are below.
    Otherwise it is unsettled.
    """
    models = dict.fromkeys(row[side] for row in comparisons for side in ("model", "against"))
    rivals = [name for name in models if _is_rival(name)]
    suffixes = ["", *(f"_{measure}" for measure in measures[1:])]
    contests = [f"beats_{rival}{suffix}" for rival in rivals for suffix in suffixes]
    for name in (*contests, *_CLAIMS_ABOUT_PARTS):
        if not (leads := _leads(comparisons, *_contest(name, measures))):
            continue
        figures = {"split": comparisons[-1]["split"], **leads[0]._asdict()}
        if len(leads) > 1:
            figures["seeds_low"] = leads[1].low
        holds, fails = all(lead.low > 0 for lead in leads), all(lead.high <= 0 for lead in leads)
        yield Claim(
            name, state_claim(name, figures, measures), holds, figures, unsettled=not (holds or fails)
        )


def _is_rival(name: str) -> bool:
    return name not in ("tree", *CONTROLS) and not name.endswith(WITH_CHAIN)


def judge_decoders(results: TranslationResults) -> Iterator[Claim]:
    """Tests that the translators read their sources, and do not repeat themselves."""
    stated = partial(Claim.stated, partial(state_claim, measures=OF_TRANSLATORS))
    if damages := [row.damage for row in results.audits if row.audit == "shuffled_sources"]:
        yield stated("reads_the_source", min(damages) >= _LEAST_DAMAGE, {"least": min(damages)})
    least = min(run.distinct for run in results.runs)
    yield stated("outputs_distinct", least >= _LEAST_DISTINCT, {"least": least})


def state_claim(name: str, figures: Figures, measures: Measures) -> str:
    if name == "reads_the_source":
        return (
            f"Shuffled sources cost the least affected model {number(figures['least'])} nats a token. "
            f"The claim needs at least {_LEAST_DAMAGE:g}."
        )
    if name == "outputs_distinct":
        return (
            f"{percent(figures['least'], 1)} of the most repetitive model's translations are distinct. "
            f"The claim needs at least {_LEAST_DISTINCT:.0%}."
        )
    model, rival, measure = _contest(name, measures)
    title, better, decimals = _MEASURES[measure]
    lead = _than(Lead.of(figures), rival, measure)
    measured = f"On {figures['split']}, the {title} of `{model}` is {lead}."
    if "seeds_low" not in figures:
        return f"{measured} {claim_needs(better=better)}"
    return (
        f"{measured} Over the seeds, the interval of its lead starts at "
        f"{number(figures['seeds_low'], decimals)}. The claim needs it {better}, with both intervals "
        "excluding zero."
    )


def _contest(claim: str, measures: Measures) -> tuple[str, str, str]:
    """Returns the model, the rival and the measure that a claim's name stands for."""
    if not claim.startswith("beats_"):
        return *_CLAIMS_ABOUT_PARTS[claim], "nll"
    rival = claim.removeprefix("beats_")
    for measure in measures[1:]:
        if rival.endswith(f"_{measure}"):
            return "tree", rival.removesuffix(f"_{measure}"), measure
    return "tree", rival, measures[0]


def _leads(comparisons: Sequence[Row], model: str, rival: str, measure: str) -> list[Lead]:
    """Returns the model's lead with its interval by line, and then with that over the seeds if there is one.

    The list is empty if the run did not compare the two.
    """
    for row in select(comparisons, measure=measure, split=comparisons[-1]["split"]) if comparisons else ():
        if {row["model"], row["against"]} == {model, rival}:
            by_line, by_seed = Lead.of(row), Lead.of(row, low="seeds_low", high="seeds_high")
            leads = [by_line, by_seed] if by_seed.has_interval else [by_line]
            return leads if row["model"] == model else [lead.reversed() for lead in leads]
    return []


def _than(lead: Lead, rival: str, measure: str, role: str = "") -> str:
    """Words a lead over a rival, for a claim and for the answer alike."""
    _, better, decimals = _MEASURES[measure]
    return lead.than(f"that of {role}`{rival}`", better, decimals)


def answer(run: FinishedRun, measures: Measures) -> Answer:
    """Sets `tree`, or else the best model on dev, against its strongest rival on the last split."""
    tables, translates = run.results["tables"], "bleu" in measures
    split, names = tables["runs"][-1]["split"], distinct(tables["runs"], "model")

    def mean(model: str, column: str, split: str = split) -> float:
        return mean_of(tables["runs"], column, model=model, split=split)

    def leads(other: str, measure: str = measures[0]) -> list[Lead]:
        return _leads(tables["comparisons"], name, other, measure) or [Lead(math.nan)]

    name = "tree" if "tree" in names else lowest(names, lambda model: mean(model, "nll", "dev"))
    others, nll = [model for model in names if model != name], number(mean(name, "nll"))
    if translates:
        finding = f"`{name}` scores {number(mean(name, 'bleu'), 2)} BLEU, with an NLL of {nll}."
    else:
        top1 = percent(mean(name, "top1"))
        finding = f"`{name}` has an NLL of {nll}, and its first guess is right {top1} of the time."
    word, rival, contest = "This run has no rival.", None, None
    if rivals := [model for model in others if _is_rival(model)]:
        rival = lowest(rivals, lambda model: -sign_of(measures[0]) * mean(model, measures[0]))
        word, sentences = _against_rival(name, rival, {by: leads(rival, by) for by in measures})
        finding += f" {sentences}"
        contest = Contest("`tree`", f"`{rival}`", leads(rival)) if name == "tree" else None
    details = [
        _against(name, other, *leads(other, "nll")) for other in others if other not in (rival, *N_GRAMS)
    ]
    if shuffled := select(tables["audits"], model=name, audit="shuffled_sources"):
        found = Lead(-mean_of(shuffled, "damage")).than("with the right one")
        details.append(f"Given another pair's source, the NLL of `{name}` on a sample of dev is {found}.")
    goal = _GOALS[_task_of(run.results)]
    columns = ("nll", "chrf", "bleu") if translates else ("nll", "top1", "ece")
    if _task_of(run.results) == "documents":
        columns = "nll", "bits_per_byte", "training_seconds"
        budget = "about the same time" if run.results["flags"]["equal_time"] else "the same number of steps"
        context = f"{run.results['flags']['context']:,}"
        details += [f"All networks trained for {budget}, on windows of {context} tokens."] * bool(others)
    return Answer(
        question=f"Does a network that {goal} better than its rivals?",
        verdict=word if name == "tree" else "This run has no `tree`.",
        finding=finding,
        contest=contest,
        details=[*details, _CHOSEN_ON_DEV] if split == "dev" else details,
        split=split,
        main=[
            {"model": model, "parameters": select(tables["runs"], model=model)[0]["parameters"]}
            | {column: mean(model, column) for column in columns}
            | lead_columns(None if model == name else leads(model)[0])
            for model in (name, *sorted(others, key=lambda other: mean(other, "nll")))
        ],
        headline={"runs": {"model": name, "split": split}},
        model=name,
        dev_nll=mean(name, "nll", "dev"),
    )


def _task_of(results: Record) -> str:
    flags = results["flags"]  # Only documents have a context, and only translation has no task.
    return "documents" if flags.get("context") else flags.get("task", "translation")


def _against_rival(name: str, rival: str, leads: Mapping[str, list[Lead]]) -> tuple[str, str]:
    """Returns the verdict on the leads by each measure, and the sentences that bear it out."""
    words = {_MEASURES[measure][0]: verdict(*leads[measure]) for measure in leads}
    first, *others = leads
    (title, _, decimals), (by_line, *by_seed) = _MEASURES[first], leads[first]
    word = words[title]
    if len(set(words.values())) > 1:
        word = " ".join(f"In {name}: {said.lower()}" for name, said in words.items())
    found = f"The {title} of `{name}` is {_than(by_line, rival, first, 'its strongest rival here, ')}"
    for measure in others:
        found += f", and its {_MEASURES[measure][0]} is {_than(leads[measure][0], rival, measure)}"
    seeds = "With one seed, an interval says nothing of how far another training run would differ."
    if by_seed:
        lead = by_seed[0].figures(decimals)
        seeds = f"Over the seeds, the lead of `{name}` in {title} over `{rival}` is {lead}."
    return word, f"{found}. {seeds}"


def _against(name: str, other: str, by_line: Lead, by_seed: Lead | None = None) -> str:
    found = _than(by_line, other, "nll", "the control " if other in CONTROLS else "")
    if by_seed and by_seed.includes_zero and not by_line.includes_zero:
        found += ", though the interval over the seeds includes zero"
    return f"The NLL of `{name}` is {found}."


def examples(results: Record) -> Examples | None:
    """Returns what the first seed of each model wrote, or made of some sources."""
    if rows := results["tables"].get("samples"):
        task, given, output, lines = _task_of(results), "prompt", "output", distinct(rows, "line")
    elif rows := select(results["tables"].get("translations", []), split="dev"):
        task, given, output, lines = "translation", "source", "translation", distinct(rows, "line")
        lines = lines[:: -(-len(lines) // _TRANSLATIONS)]
    else:
        return None
    items: dict[int, dict[str, str]] = {}
    for row in (row for row in rows if row["line"] in lines):
        item = items.setdefault(row["line"], {given: row[given], "reference": row["reference"]})
        sureness = "" if row.get("probability") is None else f" ({percent(row['probability'])})"
        item.setdefault(f"`{row['model']}`", row[output] + sureness)
    return Examples(_CAPTIONS[task], list(items.values()))
