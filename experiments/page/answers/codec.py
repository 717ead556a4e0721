"""`codec`: the best design on dev against the prior, and against the strongest baselines."""

import math
from collections.abc import Iterator, Sequence

from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun

from ...output.rows import mean_of, select
from ...output.wording import Lead, as_float, counted, number, percent
from .base import Answer, lead_columns, lowest, over_seeds

_DESIGN = ("arm", "dim", "topology", "recipe")


def answer(run: FinishedRun) -> Answer:
    tables = run.results["tables"]
    design = best_design(tables["runs"], "dev_nll")
    seeds = select(tables["runs"], **design)
    has_test = select(tables["baselines"], name="prior")[0]["test_nll"] is not None
    split, share_key = ("test", "share") if has_test else ("dev", "dev_share")
    key = f"{split}_nll"
    nll, share = mean_of(seeds, key), mean_of(seeds, share_key)

    baselines = {row["name"]: row for row in tables["baselines"] if row["dim"] in (None, design["dim"])}
    leads = {
        name: over_seeds(as_float(row[key]) - as_float(seed[key]) for seed in seeds)
        for name, row in baselines.items()
    }
    strongest = lowest(baselines, lambda name: baselines[name][key])
    against_prior = leads["prior"].than("the prior's")
    finding = (
        f"With a root of {counted(design['dim'], 'number')}, {described(design, tables['runs'])} predicts "
        f"the neighbours with an NLL of {number(nll)}. That is {against_prior}, and "
        f"{leads['low_rank'].than('that of the factorisation `low_rank`')}. "
    )
    if strongest in ("low_rank", "prior"):
        finding += f"The strongest baseline is `{strongest}`. "
    else:
        finding += f"It is {leads[strongest].than(f'that of the strongest baseline, `{strongest}`')}. "
    sizes = seeds[0]["parameters"], baselines["low_rank"]["parameters"]
    finding += "It has {:,} parameters, and `low_rank` {:,}. ".format(*sizes)
    own = {"model": design["arm"], "dim": design["dim"], "parameters": seeds[0]["parameters"]}
    return Answer(
        question="How much of what is known about a token's neighbours survives when it is squeezed into a "
        "few numbers?",
        verdict=_share_kept(share, leads["prior"], as_float(baselines["low_rank"][share_key])),
        finding=finding + about_seeds(len(seeds)),
        details=list(_details(run, design)),
        split=split,
        main=[
            own | {"nll": nll, "share": share} | lead_columns(None),
            *(
                {"model": name, "dim": row["dim"], "parameters": row["parameters"]}
                | {"nll": row[key], "share": row[share_key]}
                | lead_columns(leads[name])
                for name, row in sorted(baselines.items(), key=lambda item: as_float(item[1][key]))
            ),
        ],
        headline={"runs": design},
        model=design_name(design),
        dev_nll=mean_of(seeds, "dev_nll"),
    )


def _details(run: FinishedRun, design: Row) -> Iterator[str]:
    flags = run.results["flags"]
    yield (
        f"It stores the {flags['target_vocab']:,} commonest tokens, and counts the "
        f"{flags['context_vocab']:,} commonest as neighbours."
    )
    if unseen := select(run.results["tables"].get("unseen", []), **design):
        share = percent(mean_of(unseen, "share"))
        yield f"On rarer tokens that it was never trained on, its share is {share}."


def _share_kept(share: float, over_prior: Lead, of_low_rank: float) -> str:
    if math.isnan(over_prior.mean):
        return "This run cannot tell."
    if math.isnan(share):
        return "The share is undefined, since the full counts do no better than the prior."
    if over_prior.includes_zero:
        return "No clear share."
    own = f"A share of {percent(share, 0 if share >= 0.01 else 2)}" if share > 0 else "None"
    return f"{own}, where a plain matrix factorisation keeps {percent(of_low_rank)}."


def best_design(rows: Sequence[Row], column: str) -> Row:
    """The labels of the design whose seeds have the lowest mean in this column."""
    designs = [{key: row[key] for key in _DESIGN} for row in rows]
    return lowest(designs, lambda design: mean_of(rows, column, **design))


def design_name(design: Row) -> str:
    return "{arm}-d{dim}-{topology}-{recipe}".format(**design)


def described(design: Row, rows: Sequence[Row]) -> str:
    designs = len({design_name(row) for row in rows})
    return f"the codec `{design['arm']}`" + (
        f", the best of {designs} designs on dev," if designs > 1 else ""
    )


def about_seeds(seeds: int) -> str:
    return f"The intervals are over {seeds} seeds." if seeds > 1 else "One seed gives no intervals."
