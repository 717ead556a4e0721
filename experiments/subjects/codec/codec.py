"""`codec`: trains the arms, and measures what their roots keep. Its claims are in claims.py."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from treeheap_jax.experiments import CodecConfig, CodecResults, run_codec
from treeheap_jax.experiments.codec.run import COMPARISON_COLUMNS, Baseline, CodecRun, Unseen
from treeheap_jax.experiments.codec.training import Labels
from treeheap_jax.models.stored import Saved
from treeheap_jax.storage.results import Record, Row
from treeheap_jax.storage.runs import FinishedRun

from ...experiment import TRAINING, Experiment
from ...explanations import Explanations
from ...findings import Answer, Contest, has_split_files, held_out_text, lead_columns, lowest, over_seeds
from ...output.rows import distinct, mean_of, select
from ...output.tables import Output, Table, columns_of
from ...output.wording import Lead, as_float, counted, number, percent
from ...plotting import plots
from ...plotting.drawing import Drawing
from ...plotting.plots import Tables
from ...token_trees import TokenTree, context_trees
from .claims import judge, state_claim

_SHOWN = (
    "parameters dev_nll dev_share test_nll perplexity share smoothed_share "
    "shuffle_damage effective_rank mean_cosine"
)
_DESIGN = ("arm", "dim", "topology", "recipe")
_IN_LEGENDS = {"arm": "{}", "topology": "{} order", "recipe": "{} recipe"}
_PRIOR = "frequencies alone"
_ORDERS = {
    "frequency": "This tree was not learned. It puts the contexts in order of frequency, so tokens that "
    "stand together need have nothing else in common.",
    "random": "This tree was not learned. It puts the contexts in a random order, as a control.",
    "learned": "This tree was learned from the training text, so that contexts with like neighbours stand "
    "together.",
}


def present(results: CodecResults, saved: Mapping[str, Saved]) -> Output:
    labels = columns_of(Labels)
    runs, depths, training = [], [], []
    for run in results.runs:
        design = [getattr(run, label) for label in labels]
        runs.append((*astuple(run), saved[run.name].reload_exact, saved[run.name].sha256))
        curves = zip(results.depth_curves[run.name], results.dev_depth_curves[run.name], strict=True)
        depths += [(*design, depth, *nlls) for depth, nlls in enumerate(curves)]
        points = zip(*results.curves[run.name], strict=True)
        training += [(*design, epoch, *point) for epoch, point in enumerate(points, 1)]
    tables = {
        "baselines": Table.of(Baseline, results.baselines),
        "runs": Table((*columns_of(CodecRun), "reload_exact", "state_sha256"), runs),
        "unseen": Table.of(Unseen, results.unseen),
        "depths": Table((*labels, "depth", "test_nll", "dev_nll"), depths),
        "training": Table((*labels, "epoch", "loss", "dev_nll"), training),
        "comparisons": Table.of(COMPARISON_COLUMNS, results.comparisons),
        "dev_comparisons": Table.of(COMPARISON_COLUMNS, results.dev_comparisons),
    }
    varied = [key for key in ("seed", "topology", "recipe") if len(distinct(tables["runs"].rows, key)) > 1]
    shown_labels = " ".join(["arm", "dim", *varied])
    views = [
        tables["baselines"].view("baselines"),
        tables["runs"].view("runs", f"{shown_labels} {_SHOWN}"),
        tables["unseen"].view("unseen targets", f"{shown_labels} test_nll gain share"),
    ]
    if "seed" in varied:
        title = "dev_comparisons: how far the arm's dev NLL is lower, with 95% intervals over seeds"
        views.append(tables["dev_comparisons"].view(title))
    return Output(tables, views, judge(results.dev_comparisons, results.runs, results.baselines))


def answer(run: FinishedRun) -> Answer:
    """Sets the best design on dev against the prior, and against the strongest baselines."""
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
    arm, rival = f"`{design['arm']}`", lowest(("low_rank", "prior"), lambda name: baselines[name][key])
    if strongest in ("low_rank", "prior"):
        finding += f"The strongest baseline is `{strongest}`. "
    else:
        lead = leads[strongest].reversed().than(f"that of {arm}")
        finding += f"The NLL of `{strongest}`, which compresses nothing, is {lead}. "
    sizes = seeds[0]["parameters"], baselines["low_rank"]["parameters"]
    finding += "{} has {:,} parameters, and `low_rank` {:,}. ".format(arm, *sizes)
    stores = "Both store the {target_vocab:,} commonest tokens, and count the {context_vocab:,} commonest"
    details = [f"{stores.format(**run.results['flags'])} as neighbours."]
    if unseen := select(tables.get("unseen", []), **design):
        of_unseen = percent(mean_of(unseen, "share"))
        details.append(f"On rarer tokens that it was never trained on, {arm} has a share of {of_unseen}.")
    labels = {"model": design["arm"], "dim": design["dim"], "parameters": seeds[0]["parameters"]}
    return Answer(
        question="How much of what is known about a token's neighbours survives when it is squeezed into a "
        "few numbers?",
        verdict=_share_kept(share, leads["prior"], as_float(baselines["low_rank"][share_key])),
        finding=finding + about_seeds(len(seeds)),
        contest=Contest(f"the codec {arm}", f"`{rival}`", [leads[rival]]),
        details=details,
        split=split,
        main=[
            labels | {"nll": nll, "share": share} | lead_columns(None),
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


def _share_kept(share: float, over_prior: Lead, of_low_rank: float) -> str:
    if math.isnan(over_prior.mean):
        return "This run cannot tell."
    if math.isnan(share):
        return "The share is undefined, since the full counts do no better than the prior."
    if over_prior.includes_zero:
        return "No clear share."
    kept = f"A share of {percent(share, 0 if share >= 0.01 else 2)}" if share > 0 else "None"
    return f"{kept}, where a plain matrix factorisation keeps {percent(of_low_rank)}."


def best_design(rows: Sequence[Row], column: str) -> Row:
    """Returns the labels of the design whose seeds have the lowest mean in this column."""
    designs = [{key: row[key] for key in _DESIGN} for row in rows]
    return lowest(designs, lambda design: mean_of(rows, column, **design))


def design_name(design: Row) -> str:
    return "{arm}-d{dim}-{topology}-{recipe}".format(**design)


def described(design: Row, rows: Sequence[Row]) -> str:
    designs = len({design_name(row) for row in rows})
    among = f", the best of {designs} designs on dev," if designs > 1 else ""
    return f"the codec `{design['arm']}`{among}"


def about_seeds(seeds: int) -> str:
    return f"The intervals are over {seeds} seeds." if seeds > 1 else "One seed gives no intervals."


def scoring(results: Record, split: str) -> str:
    """Says which text a codec's split scored. Without the user's files, dev is a share of the pairs."""
    flags = results["flags"]
    if split != "dev" or has_split_files(flags):
        return held_out_text(results, split)
    share = percent(1 - flags["fit_share"]) if "fit_share" in flags else "part"
    return f"Scored on dev: a random {share} of the training pairs of neighbours, kept out of the fit."


def _describe_tree(results: Record) -> str:
    orders = results["flags"]["topology"]
    shown = "learned" if "learned" in orders else orders[0]
    whose = f"the codecs with the topology `{shown}`" if len(orders) > 1 else "the codec"
    return f"{_ORDERS[shown]} It is the order in which FOLD merges the contexts in {whose}."


def trees(run: FinishedRun) -> list[TokenTree]:
    return context_trees(run, "The order of the codec's leaves", _describe_tree)


def figures(tables: Tables) -> dict[str, Drawing]:
    runs, baselines = tables["runs"], tables["baselines"]
    prior = baselines.set_index("name").loc["prior"]
    keys = [key for key in _IN_LEGENDS if key == "arm" or runs[key].nunique() > 1]
    split = "test" if runs.test_nll.notna().all() else "dev"
    nll, spread = f"{split}_nll", plots.seed_spread(runs)
    if (runs.arm == "a19").any() and runs.arm.nunique() > 1:
        spread += " a19 starts far above the rest, and may leave the panel."

    measured = tables["training"].dropna(subset="dev_nll")
    training = Drawing(
        _by_dim(measured, keys, ("epoch", "epoch"), "dev", prior.dev_nll),
        "A codec folds the distribution of a token's neighbours into a root of a few numbers, and reads it "
        f"back. These are the NLLs of the neighbours on dev as it trains. {plots.NLL} The dotted line is a "
        f"guess that ignores the token. A curve that still falls at its end has not converged.{spread}",
    )
    depths = Drawing(
        _by_dim(tables["depths"], keys, ("depth", "levels read from the root"), split, prior[nll]),
        f"The {split} NLL when the trained codec stops reading its root after some levels. Lower is better, "
        "so a level helps where the curve falls. Above the dotted line, stopping there is worse than "
        f"ignoring the token.{spread}",
    )
    low_rank = baselines[baselines.name == "low_rank"]
    runs, low_rank = (rows.assign(gain=prior[nll] - rows[nll]) for rows in (runs, low_rank))
    return {"training": training, "depths": depths, "shares": _shares(runs, low_rank, keys, split)}


def _by_dim(rows: pd.DataFrame, keys: list[str], x: tuple[str, str], split: str, prior: float) -> Figure:
    """Draws a panel of NLLs for each size of root. `x` is a column and its label."""
    (column, label), y, by_dim = x, f"{split}_nll", rows.groupby("dim", sort=False)
    titles = [f"A root of {counted(dim, 'number')}" for dim, _ in by_dim]
    figure, panels = plots.panels(titles, label, f"{split} NLL, nats", sharey=True)
    for axes, (_, group) in zip(panels, by_dim, strict=True):
        _designs(axes, group, keys, column, y)
        axes.axhline(prior, color="grey", linestyle=":", label=_PRIOR)
        plots.counting_axis(axes)
    others = rows[rows.arm != "a19"][y].dropna()  # a19 starts from equal odds.
    if 0 < len(others) < len(rows):
        low, high = min(prior, others.min()), max(prior, others.max())
        panels[0].set_ylim(low - 0.05 * (high - low) - 1e-6, high + 0.6 * (high - low) + 1e-6)
    plots.legend(figure)
    return figure


def _shares(runs: pd.DataFrame, low_rank: pd.DataFrame, keys: list[str], split: str) -> Drawing:
    measure = "share" if split == "test" else "dev_share"
    if runs[measure].notna().all():
        title, unit = "How much of the information a root keeps", f"share of the gain, on {split}"
        meaning = "At 0 a root is worth no more than token frequencies, and at 1 as much as the full counts."
    else:
        measure, title, unit = "gain", "Gain over token frequencies alone", f"nats on {split}"
        meaning = "The share is undefined, because the full counts do not beat token frequencies here."
    figure, (axes,) = plots.panels([title], "numbers in the root, d", unit)
    _designs(axes, runs, keys, "dim", measure)
    plots.curve(axes, low_rank, "dim", measure, color="grey", marker="*", markersize=8, label="low_rank")
    axes.axhline(0, color="grey", linestyle=":", label=_PRIOR)
    plots.doubling_axis(axes, runs.dim.tolist())
    plots.legend(figure)
    return Drawing(
        figure,
        f"What each codec's root keeps about a token's neighbours. Higher is better. {meaning} low_rank is a "
        f"plain matrix factorisation with as many numbers for each token.{plots.seed_spread(runs)}",
    )


def _designs(axes: Axes, rows: pd.DataFrame, keys: list[str], x: str, y: str) -> None:
    """Draws a curve for each design, through the mean of its seeds."""
    for index, (values, group) in enumerate(rows.groupby(keys, sort=False)):
        label = ", ".join(_IN_LEGENDS[key].format(value) for key, value in zip(keys, values, strict=True))
        plots.curve(axes, group, x, y, label=label, **plots.look(index))


EXPERIMENT = Experiment(
    name="codec",
    config=CodecConfig,
    run=run_codec,
    present=present,
    execution_flags=TRAINING,
    answer=answer,
    state_claim=state_claim,
    figures=figures,
    explanations=Explanations.read(__file__, "terms.toml", "codec.toml"),
    scoring=scoring,
    trees=trees,
    task="predicting a token's neighbours from a few numbers",
    ranked_model=lambda config: config.arms[0],
    model_names=lambda config: config.arms,
)
