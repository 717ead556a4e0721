"""Which readers are compared with which, and the claims that rest on that. Rivals are chosen on dev."""

from collections.abc import Iterator, Mapping

import jax
import numpy as np

from treeheap_jax.comparison import improvements
from treeheap_jax.measures import Scores
from treeheap_jax.readers.remedies import REMEDIES

from .reader_cases import Case
from .results import Row, select
from .run import Run


def best(dev: Mapping[Case, Scores], reader: str) -> Case | None:
    """A reader's row with the lowest dev NLL. The random tree is a control and no candidate."""
    cases = [case for case in dev if case.reader == reader and case.tree != "random"]
    return min(cases, key=lambda case: float(dev[case].nll.mean()), default=None)


def _rivals(case: Case, dev: Mapping[Case, Scores]) -> Iterator[Case | None]:
    yield case._replace(reader="temperature") if case.reader in REMEDIES else best(dev, "temperature")
    if case.reader == "backoff" and case.contexts == 4:
        yield case._replace(contexts=2)
    if case.reader == "chain":
        yield from (best(dev, "kneser_ney"), case._replace(tree="random"))


def compare(
    run: Run, split: str, scores: Mapping[Case, Scores], dev: Mapping[Case, Scores], lines: np.ndarray
) -> list[Row]:
    rows, key = [], jax.random.key(run.config.seed)
    for case in scores:
        for rival in _rivals(case, dev):
            if rival is not None and rival != case:
                labels = {
                    "reader": case.reader,
                    "tree": case.tree,
                    "contexts": case.contexts,
                    "against": rival.reader,
                }
                labels |= {"against_tree": rival.tree, "against_contexts": rival.contexts, "split": split}
                found = improvements(key, scores[case], scores[rival], lines, run.config.resamples)
                rows += [labels | {"measure": measure} | interval for measure, interval in found.items()]
    return rows


def judge(run: Run, split: str, comparisons: list[Row]) -> None:
    rows = select(comparisons, split=split)
    for remedy in REMEDIES:
        own = [row for row in select(rows, reader=remedy, contexts=4) if row["tree"] != "uncompressed"]
        gains = {row["measure"]: row["mean"] for row in own if row["measure"] != "entropy"}
        if gains and remedy != "naive":
            statement = f"On {split}, at m = 4, {remedy} improves NLL, top-1 and ECE on temperature"
            run.claim(f"{remedy}_succeeds_{split}", statement, min(gains.values()) > 0, **gains)

    def claim(name: str, statement: str, least: float, **wanted: object) -> None:
        for row in select(rows, measure="nll", **wanted):
            figures = {key: row[key] for key in ("mean", "low", "high")}
            run.claim(
                f"{name}_{split}",
                f"On {split}, {statement}",
                row["mean"] >= least and row["low"] > 0,
                **figures,
            )

    backoff, chain = {"reader": "backoff", "contexts": 4}, {"reader": "chain", "tree": "information"}
    claim(
        "backoff_beats_temperature",
        "backoff is 1.3 below the best temperature",
        1.3,
        against="temperature",
        **backoff,
    )
    claim("backoff_uses_four", "backoff improves from m = 2 to 4", 0, against="backoff", **backoff)
    claim(
        "chain_beats_kneser_ney",
        "chain is 0.05 below the best kneser_ney",
        0.05,
        against="kneser_ney",
        **chain,
    )
    claim("chain_needs_tree", "chain beats the same reader on a random tree", 0, against="chain", **chain)
