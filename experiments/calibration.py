"""`calibration`: the remedies for correlated evidence and the stronger readers, on the same events."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from treeheap_jax import measures, readers
from treeheap_jax.corpus import SEALED
from treeheap_jax.events import Events, collect_events
from treeheap_jax.measures import Scores
from treeheap_jax.readers import Reader, stored

from . import flags, plots, probes, reader_cases, reader_claims
from .flags import Config
from .prepare import Prepared, prepare
from .reader_cases import Case
from .results import Row, Tables, distinct, select
from .run import Run, run_experiment

_FEWEST_SHOWN = 20  # Events in a bin of a reliability diagram.


def define_flags(values: Config) -> None:
    flags.define_posterior(values, "calibration")
    flags.define_hosts(values)
    flags.define_list(values, "readers", list(readers.READERS), "The readers to fit.", list(readers.READERS))
    flags.define_open_sealed(values)


def main(config: Config) -> None:
    flags.check_posterior(config)
    run_experiment("calibration", config, _body, figures)


def _body(run: Run) -> None:
    data = prepare(run, train_on_sealed=False)
    fitted, dev = _fit_all(run, data)
    with run.stage("checkpoints"):
        for name in run.config.readers:
            if case := reader_claims.best(dev, name):
                _save(run, data, case, fitted[case])
    splits = {"dev": (data.events, dev)}
    if run.config.open_sealed:  # Nothing is chosen after this point.
        run.open_sealed()
        with run.stage("sealed"):
            events, _ = collect_events(data.text.corpus, data.vocabulary, run.config.events, SEALED)
            splits["sealed"] = (
                events,
                {case: r.score(events.nearest(case.contexts)) for case, r in fitted.items()},
            )
    comparisons = []
    with run.stage("bootstrap"):
        for split, (events, scores) in splits.items():
            comparisons += reader_claims.compare(run, split, scores, dev, events.line)
            reader_claims.judge(run, split, comparisons)
    rows = _tables(run, fitted, splits)
    run.check("scores_finite", all(row["nll"] is not None for row in rows))
    run.show("readers", rows, "reader tree split bins contexts sees parameters nll entropy top1 ece")
    shown = [
        row for row in select(run.table("comparisons", comparisons), measure="nll") if row["contexts"] >= 4
    ]
    title = (
        "comparisons: how far the reader's NLL is lower, with 95% intervals by line (more in comparisons.csv)"
    )
    run.show(title, shown, "reader tree contexts against against_tree against_contexts split mean low high")


def _fit_all(run: Run, data: Prepared) -> tuple[dict[Case, Reader], dict[Case, Scores]]:
    with run.stage("readers' counts and trees"):
        fitted, scores = dict(reader_cases.build(run, data)), {}
    for case, reader in fitted.items():
        with run.stage(f"{case.reader}, {case.tree}, {case.contexts} context(s)"):
            fitted[case], scores[case] = _fit(reader, data.events.nearest(case.contexts))
    return fitted, scores


def _fit(reader: Reader, events: Events) -> tuple[Reader, Scores]:
    prepared = reader.prepare(events)
    reader = readers.fit(reader, events, prepared)
    return reader, reader.score(events, prepared)


def _save(run: Run, data: Prepared, case: Case, reader: Reader) -> None:
    examples = data.events.take(np.arange(probes.ROWS) % len(data.events.gold)).nearest(case.contexts)
    arrays = stored.to_arrays(reader) | {"token_ids": data.vocabulary.ids} | probes.event_inputs(examples)
    run.save(case.reader, arrays, {"kind": "reader"} | case._asdict())


def _tables(
    run: Run, fitted: Mapping[Case, Reader], splits: Mapping[str, tuple[Events, Mapping[Case, Scores]]]
) -> list[Row]:
    rows, diagram, values = [], [], []
    for case, reader in fitted.items():
        labels = {"reader": case.reader, "tree": case.tree, "contexts": case.contexts}
        own = [
            labels | {"name": name, "index": " ".join(map(str, index)), "value": value}
            for name, array in reader.free_params.items()
            for index, value in np.ndenumerate(array)
        ]
        values += own
        for split, (_, scores) in splits.items():
            summary = measures.summarize(scores[case])._asdict()
            rows.append(case._asdict() | {"split": split, "parameters": len(own)} | summary)
            for i, (events, confidence, hits) in enumerate(np.asarray(measures.reliability(scores[case])).T):
                if events:
                    point = {
                        "bin": i,
                        "events": int(events),
                        "confidence": confidence / events,
                        "top1": hits / events,
                    }
                    diagram.append(labels | {"split": split} | point)
    table = run.table("readers", sorted(rows, key=lambda row: row["split"]))
    run.table("parameters", values)
    run.table("reliability", diagram)
    return table


def figures(tables: Tables) -> dict[str, Figure]:
    split = distinct(tables["readers"], "split")[-1]
    rows = select(tables["readers"], split=split)
    widest = {(row["reader"], row["tree"]): row["contexts"] for row in rows}
    names = distinct(rows, "reader")
    diagram, panels = plots.panels([f"{name}, on {split}" for name in names], "confidence", "top-1")
    for (name, tree), contexts in widest.items():
        points = select(tables["reliability"], reader=name, tree=tree, contexts=contexts, split=split)
        points = [point for point in points if point["events"] >= _FEWEST_SHOWN]
        plots.curve(
            panels[names.index(name)], points, "confidence", "top1", label=f"{tree}, {contexts} contexts"
        )
    for axes in panels:
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
        axes.legend(fontsize=8, loc="upper left")
    ladder, (axes,) = plots.panels([f"NLL on {split}, with each reader's most contexts"], "nats")
    shown = [select(rows, reader=name, tree=tree, contexts=m)[0] for (name, tree), m in widest.items()]
    bars = axes.barh([f"{row['reader']} ({row['tree']})" for row in shown], [row["nll"] for row in shown])
    axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    ladder.set_figheight(1.5 + 0.25 * len(shown))
    return {"readers": ladder, "reliability": diagram}
