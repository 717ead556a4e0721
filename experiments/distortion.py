"""`distortion`: how much of a codec's loss is due to FOLD, to READ, and to the root's size."""

import numpy as np
from matplotlib.figure import Figure

from treeheap_jax.codec import measures, pair_nll
from treeheap_jax.codec.low_rank import choose_low_rank

from . import plots, sweep
from .flags import Config
from .results import Tables, mean_of, select
from .run import Run, run_experiment

_PARTS = ("fold", "read", "capacity")


def define_flags(values: Config) -> None:
    sweep.define_flags(values, "distortion", ["evidence_fold"], [16])


def main(config: Config) -> None:
    sweep.check_flags(config)
    run_experiment("distortion", config, _body, figures)


def _body(run: Run) -> None:
    data = sweep.load_data(run)
    with run.stage("baselines"):
        low_rank = {
            dim: choose_low_rank(data.counts.fit, data.counts.dev, dim).logits for dim in run.config.dims
        }
    rows = []
    for whole, free in zip(sweep.train_all(run, data), sweep.train_all(run, data, free=True), strict=True):
        sweep.save(run, data, whole)
        ladder = {
            "codec_nll": whole.codec.read(whole.codec.fold(data.p)),
            "free_nll": free.codec.read(free.codec.fold_leaves(np.eye(len(data.p)))),
            "low_rank_nll": low_rank[whole.case.dim],
        }
        for split, counts in (("dev", data.counts.dev), ("test", data.counts.test)):
            nlls = {name: float(pair_nll(logits, counts)) for name, logits in ladder.items()}
            nlls["direct_nll"] = measures.baselines(data.p, data.background, counts).direct
            parts = dict(zip(_PARTS, -np.diff(list(nlls.values())), strict=True))
            total = nlls["codec_nll"] - nlls["direct_nll"]
            rows.append((split, whole.labels | parts | {"total": total} | nlls))
    for split, name in (("dev", "dev_parts"), ("test", "parts")):
        table = run.table(name, [row for own, row in rows if own == split])
        run.show(
            f"{name}: nats lost on {split}", table, "arm dim seed topology recipe fold read capacity total"
        )


def figures(tables: Tables) -> dict[str, Figure]:
    rows = tables["parts"]
    cases = list(dict.fromkeys(sweep.Case(*(row[key] for key in sweep.Case._fields)) for row in rows))
    figure, (axes,) = plots.panels(["Where the test NLL is lost"], "nats")
    figure.set_figheight(max(3.0, 1.5 + 0.8 * len(cases)))
    for i, part in enumerate(_PARTS):
        means = [mean_of(select(rows, **case._asdict()), part) for case in cases]
        axes.barh(np.arange(len(cases)) + 0.27 * (i - 1), means, 0.25, label=part)
    axes.set_yticks(range(len(cases)), ["{}, d = {}\n{}, {}".format(*case) for case in cases])
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=0.8)
    figure.legend(loc="outside lower center", ncols=3)
    return {"parts": figure}
