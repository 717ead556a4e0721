"""`distortion`: splits a codec's loss into the parts due to FOLD, to READ, and to the root's size."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from treeheap_jax.experiments import DistortionConfig, DistortionResults, run_distortion
from treeheap_jax.models.stored import Saved
from treeheap_jax.storage.runs import FinishedRun

from ...explanations import Explanations
from ...findings import Answer, lowest, over_seeds
from ...output.rows import mean_of, select
from ...output.tables import Output, tables_of
from ...plotting import plots
from ...plotting.drawing import Drawing
from ...plotting.plots import Tables
from . import codec
from .codec import about_seeds, best_design, described, design_name

_SHOWN = "arm dim seed topology recipe fold read capacity total"
_PARTS = {"fold": "FOLD", "read": "READ", "capacity": "the root's size"}
_LOST = {"fold": "in FOLD", "read": "in READ", "capacity": "to the root's size"}


def present(results: DistortionResults, saved: Mapping[str, Saved]) -> Output:
    tables = tables_of(results)
    titles = {"dev_parts": "dev_parts: nats lost on dev", "parts": "parts: nats lost on test"}
    return Output(tables, [tables[name].view(title, _SHOWN) for name, title in titles.items()])


def answer(run: FinishedRun) -> Answer:
    tables = run.results["tables"]
    design = best_design(tables["dev_parts"], "codec_nll")
    has_test = any(row["direct_nll"] is not None for row in tables["parts"])
    split, table = ("test", "parts") if has_test else ("dev", "dev_parts")
    seeds = select(tables[table], **design)
    parts = {part: over_seeds(row[part] for row in seeds) for part in (*_PARTS, "total")}
    ranked = sorted(_PARTS, key=lambda part: -parts[part].mean)
    ladder = {"`low_rank`": "low_rank_nll", "`direct`": "direct_nll"}
    strongest = lowest(ladder, lambda name: mean_of(seeds, ladder[name]))
    return Answer(
        question="Where does a codec lose information: in FOLD, in READ, or because its root is small?",
        verdict=f"The largest loss is due to {_PARTS[ranked[0]]}." if parts[ranked[0]].mean > 0 else "",
        finding=f"At d = {design['dim']}, {described(design, tables[table])} has an NLL that is "
        f"{parts['total'].reversed().than('that of the full counts, `direct`')}. FOLD adds "
        f"{parts['fold'].figures()} to the NLL, READ {parts['read'].figures()} and the root's size "
        f"{parts['capacity'].figures()}. " + about_seeds(len(seeds)),
        details=[f"A negative part lowers the NLL. The strongest baseline is {strongest}."],
        split=split,
        main=[
            {"part": part, "nats": parts[part].mean, "low": parts[part].low, "high": parts[part].high}
            for part in (*ranked, "total")
        ],
        headline={table: design},
        model=design_name(design),
        dev_nll=mean_of(tables["dev_parts"], "codec_nll", **design),
    )


def figures(tables: Tables) -> dict[str, Drawing]:
    split, table = ("test", "parts") if tables["parts"].total.notna().all() else ("dev", "dev_parts")
    designs = tables[table].groupby(["arm", "dim", "topology", "recipe"], sort=False)[list(_LOST)]
    means, lows, highs = designs.mean(), designs.min(), designs.max()
    figure, (axes,) = plots.panels([f"Where the {split} NLL is lost"], "nats")
    figure.set_size_inches(7, max(2.6, 1.2 + 0.8 * len(means)))
    for index, (part, where) in enumerate(_LOST.items()):
        places = np.arange(len(means)) + 0.27 * (index - 1)
        axes.barh(places, means[part], 0.25, label=f"lost {where}")
        if tables[table].seed.nunique() > 1:
            axes.hlines(places, lows[part], highs[part], color="black", linewidth=1)
    labels = ["{}, a root of {}\n{} order, {} recipe".format(*design) for design in means.index]
    axes.set_yticks(range(len(means)), labels)
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=0.8)
    plots.legend(figure)
    caption = (
        "How far each codec's NLL lies above that of the full counts, in three parts that add up. FOLD's "
        "part is what a freely trained root for each token would save. READ's is what a plain matrix "
        "factorisation of the same size would save beyond that. The rest is due to the root's size. Shorter "
        f"is better, and a part may be negative.{plots.seed_spread(tables[table], 'whisker')}"
    )
    return {"parts": Drawing(figure, caption)}


EXPERIMENT = dataclasses.replace(
    codec.EXPERIMENT,
    name="distortion",
    config=DistortionConfig,
    run=run_distortion,
    present=present,
    answer=answer,
    figures=figures,
    explanations=Explanations.read(__file__, "terms.toml", "codec.toml", "distortion.toml"),
)
