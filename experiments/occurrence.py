"""`occurrence`: do a token's left neighbours, folded into its root, tell anything about its right ones?"""

import jax
import numpy as np
from matplotlib.figure import Figure

from treeheap_jax.bootstrap import sharded_bootstrap
from treeheap_jax.codec.occurrence import Occurrences, collect_occurrences, neighbour_nll, swap_neighbours
from treeheap_jax.corpus import HELDOUT, SEALED
from treeheap_jax.progress import track

from . import flags, plots, sweep
from .flags import Config
from .results import Row, Tables, distinct, select
from .run import Run, run_experiment

_WEIGHTS = (0.0, 0.01, 0.03, 0.1, 0.2, 0.4)


def define_flags(values: Config) -> None:
    sweep.define_flags(values, "occurrence", ["evidence_fold"], [16])
    flags.define_events(values, 5_000)
    flags.define_open_sealed(values)


def main(config: Config) -> None:
    sweep.check_flags(config)
    run_experiment("occurrence", config, _body, figures)


def _body(run: Run) -> None:
    config, data = run.config, sweep.load_data(run, train_on_sealed=False)

    def with_swapped(split: tuple[int, ...]) -> dict[str, Occurrences]:
        found = collect_occurrences(data.text.corpus, data.vocabulary, config.events, split)
        return {"occurrence": found, "swapped": swap_neighbours(np.random.default_rng(config.seed), found)}

    splits = {"dev": with_swapped(HELDOUT)}
    run.data["events"] = len(splits["dev"]["occurrence"].target)
    curves, chosen = [], []
    for trained in sweep.train_all(run, data):
        sweep.save(run, data, trained)
        with run.stage("weights"):
            curve = [
                {"arm": arm, "codec": trained.name, "weight": weight}
                | {"nll": neighbour_nll(trained.codec, data.p, found, weight).mean()}
                for weight in track(_WEIGHTS, "mixing weights")
                for arm, found in splits["dev"].items()
            ]
        curves += curve
        chosen.append((trained, min(select(curve, arm="occurrence"), key=lambda row: row["nll"])["weight"]))
    run.table("weights", curves)
    if config.open_sealed:
        run.open_sealed()
        splits["sealed"] = with_swapped(SEALED)

    arms, comparisons = [], []
    for trained, weight in chosen:
        for split, sets in splits.items():
            labels = {"codec": trained.name, "dim": trained.case.dim, "seed": trained.seed, "split": split}
            weights = {"type": 0.0, "occurrence": weight, "swapped": weight}
            nlls = {
                arm: neighbour_nll(trained.codec, data.p, sets.get(arm, sets["occurrence"]), weights[arm])
                for arm in weights
            }
            arms += [
                {"arm": arm} | labels | {"weight": weights[arm], "nll": nlls[arm].mean()} for arm in nlls
            ]
            comparisons += _compare(run, labels, nlls, sets["occurrence"].line)
    run.show("arms: NLL of the right neighbours", run.table("arms", arms), "arm codec split weight nll")
    title = "comparisons: how far the NLL of `occurrence` is lower, with 95% intervals by line"
    run.show(title, run.table("comparisons", comparisons), "against codec split mean low high")
    for against in ("type", "swapped"):
        worst = min(select(comparisons, against=against, split=list(splits)[-1]), key=lambda row: row["low"])
        shown = {key: worst[key] for key in ("split", "mean", "low", "high")}
        run.claim(
            f"beats_{against}", f"An occurrence's own root beats `{against}`", worst["low"] > 0, **shown
        )


def _compare(run: Run, labels: Row, nlls: dict[str, np.ndarray], lines: np.ndarray) -> list[Row]:
    rivals = ("type", "swapped")
    gains = np.stack([nlls[rival] - nlls["occurrence"] for rival in rivals], 1)
    interval = sharded_bootstrap(jax.random.key(run.config.seed), gains, lines, run.config.resamples)
    return [
        {"arm": "occurrence", "against": rival} | labels | interval.at(i) for i, rival in enumerate(rivals)
    ]


def figures(tables: Tables) -> dict[str, Figure]:
    names = distinct(tables["weights"], "codec")[:12]
    figure, panels = plots.panels(names, "weight of the left neighbours", "dev NLL of the right neighbours")
    for axes, name in zip(panels, names, strict=True):
        rows = select(tables["weights"], codec=name)
        for arm in distinct(rows, "arm"):
            plots.curve(axes, select(rows, arm=arm), "weight", "nll", label=arm)
        axes.axhline(rows[0]["nll"], color="grey", linestyle=":", label="type")
        axes.title.set_fontsize(9)
    panels[0].legend()
    return {"weights": figure}
