"""`occurrence`: asks whether a token's left neighbours, folded into its root, predict its right ones."""

import dataclasses
from collections.abc import Iterator, Mapping

from treeheap_jax.experiments import OccurrenceConfig, OccurrenceResults, run_occurrence
from treeheap_jax.experiments.codec.occurrence import COMPARISON_COLUMNS, RIVALS
from treeheap_jax.models.stored import Saved
from treeheap_jax.storage.runs import FinishedRun

from ...explanations import Explanations
from ...findings import Answer, held_out_text, lead_columns, lowest, verdict
from ...output.rows import distinct, select
from ...output.tables import Claim, Figures, Output, Table, tables_of
from ...output.wording import Lead, number
from ...plotting import plots
from ...plotting.drawing import Drawing
from ...plotting.plots import Tables
from . import codec

_CLAIMS = {f"beats_{rival}": rival for rival in RIVALS}
_MOST_PANELS = 12
_ARMS = {"occurrence": "its own left neighbours", "swapped": "those of another occurrence"}


def present(results: OccurrenceResults, saved: Mapping[str, Saved]) -> Output:
    tables = tables_of(results) | {"comparisons": Table.of(COMPARISON_COLUMNS, results.comparisons)}
    views = [
        tables["arms"].view("arms: NLL of the right neighbours", "arm codec split weight nll"),
        tables["comparisons"].view(
            "comparisons: how far the NLL of `occurrence` is lower, with 95% intervals by line",
            "against codec split mean low high",
        ),
    ]
    return Output(tables, views, judge(results))


def judge(results: OccurrenceResults) -> Iterator[Claim]:
    """Tests each claim on the weakest codec, and on sealed if it was opened."""
    split = results.comparisons[-1].split
    for name, rival in _CLAIMS.items():
        leads = map(Lead.of, select(results.comparisons, against=rival, split=split))
        weakest = min(leads, key=lambda lead: lead.low)
        yield Claim.stated(state_claim, name, weakest.low > 0, {"split": split, **weakest._asdict()})


def state_claim(name: str, figures: Figures) -> str:
    found = Lead.of(figures).than(f"that of `{_CLAIMS[name]}`")
    return (
        f"On {figures['split']}, the NLL of `occurrence` is {found}. "
        "The claim needs it lower for every codec, with an interval that excludes zero."
    )


def answer(run: FinishedRun) -> Answer:
    tables = run.results["tables"]
    split = tables["comparisons"][-1]["split"]
    comparisons = select(tables["comparisons"], split=split)
    where = {"codec": lowest(comparisons, lambda row: row["low"])["codec"], "split": split}
    leads = {row["against"]: Lead.of(row) for row in select(comparisons, **where)}
    arms = {row["arm"]: row for row in select(tables["arms"], **where)}
    mixed, stronger = arms["occurrence"], lowest(leads, lambda rival: leads[rival].mean)

    details = [
        f"Dev chose a weight of {mixed['weight']:g} for the left neighbours"
        + ("." if mixed["weight"] else ", so they go unused.")
    ]
    if leads["type"].mean != leads["swapped"].mean:
        details.append(f"The stronger baseline is `{stronger}`.")
    codecs = len(distinct(comparisons, "codec"))
    weakest = f" This is the weakest result among {codecs} codecs." if codecs > 1 else ""
    return Answer(
        question="Do the words to a token's left, folded into its root, help to predict those to its right?",
        verdict=verdict(*leads.values()),
        finding=f"With its own left neighbours, the NLL of the right ones is {number(mixed['nll'])}. That is "
        f"{leads['type'].than('with no neighbours, `type`')}, and "
        f"{leads['swapped'].than('with those of another occurrence, `swapped`')}.{weakest}",
        details=details,
        split=split,
        main=[
            {"arm": arm, "weight": arms[arm]["weight"], "nll": arms[arm]["nll"]}
            | lead_columns(leads.get(arm))
            for arm in ("occurrence", *leads)
        ],
        headline={"arms": where | {"arm": "occurrence"}, "comparisons": where | {"against": stronger}},
    )


def figures(tables: Tables) -> dict[str, Drawing]:
    weights = tables["weights"]
    names = weights.codec.unique().tolist()
    figure, panels = plots.panels(names[:_MOST_PANELS], "weight of the left neighbours", "dev NLL, nats")
    for axes, name in zip(panels, names, strict=False):
        rows = weights[weights.codec == name]
        for index, (arm, of_arm) in enumerate(rows.groupby("arm", sort=False)):
            plots.curve(axes, of_arm, "weight", "nll", label=_ARMS.get(arm, arm), **plots.look(index))
        axes.axhline(rows.nll.iloc[0], color="grey", linestyle=":", label="the token alone")
        axes.title.set_fontsize(8 if len(names) > 2 else 10)
    plots.legend(figure)
    caption = (
        "The left neighbours of one occurrence of a token are mixed into the codec's input, and its right "
        f"neighbours are scored. {plots.NLL} A dip below the dotted line means that the sentence adds "
        "something to the token alone. The neighbours of another occurrence are the control."
    )
    if len(names) > _MOST_PANELS:
        caption += f" These are the first {_MOST_PANELS} of {len(names)} codecs."
    return {"weights": Drawing(figure, caption)}


EXPERIMENT = dataclasses.replace(
    codec.EXPERIMENT,
    name="occurrence",
    config=OccurrenceConfig,
    run=run_occurrence,
    present=present,
    answer=answer,
    state_claim=state_claim,
    figures=figures,
    explanations=Explanations.read(__file__, "terms.toml", "occurrence.toml"),
    scoring=held_out_text,
    task="predicting the words to a token's right from those to its left",
)
