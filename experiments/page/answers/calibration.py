"""`calibration`: the best reader on dev against the strongest baseline that the run has."""

from treeheap_jax.readers.definitions import BASELINE, CONTROL_TREES
from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun

from ...output.rows import distinct, select
from ...output.wording import Lead, as_float, number, percent
from ..pairing import kept_scores, paired_lead
from .base import Answer, lead_columns, lowest, verdict

_BASELINES = (BASELINE, "kneser_ney")
_LABELS = ("reader", "tree", "contexts")
_CONTROLS = {"random": "on a random tree", "flat": "on flat word classes"}


def answer(run: FinishedRun) -> Answer:
    rows = run.results["tables"]["readers"]
    split = "sealed" if select(rows, split="sealed") else "dev"
    dev = [row for row in select(rows, split="dev") if row["tree"] not in CONTROL_TREES]
    best = [lowest(select(dev, reader=name), _nll) for name in distinct(dev, "reader")]
    named = [row for row in best if row["reader"] in run.results["flags"]["readers"]]
    chosen = lowest([row for row in named if row["reader"] not in _BASELINES] or named, _nll)

    def scored(row: Row) -> list[Row]:
        return select(rows, split=split, bins=row["bins"], sees=row["sees"], **_labels(row))

    (own,), kept = scored(chosen), kept_scores(run)

    def lead_over(other: Row) -> Lead:
        theirs = {"against": other["reader"], "against_tree": other["tree"]}
        wanted = _labels(own) | theirs | {"against_contexts": other["contexts"]}
        if stored := select(run.results["tables"]["comparisons"], split=split, measure="nll", **wanted):
            return Lead.of(stored[0])
        return paired_lead(run, kept, _name(own), _name(other), split, _nll(other) - _nll(own))

    rivals = [row for row in best if row is not chosen]
    controls = [found for tree in CONTROL_TREES for found in scored(own | {"tree": tree})]
    others = sorted([*(scored(row)[0] for row in rivals), *controls], key=_nll)
    leads = {_name(row): lead_over(row) for row in others}

    finding = (
        f"The reader `{own['reader']}` has an NLL of {number(own['nll'])}, and its first guess is right "
        f"{percent(own['top1'])} of the time. "
    )
    word, details = "", [f"Its ECE is {number(own['ece'])}."]
    if baselines := [row for row in rivals if row["reader"] in _BASELINES]:
        strongest = lowest(baselines, _nll)
        lead, name = leads[_name(strongest)], strongest["reader"]
        word = verdict(lead)
        finding += f"That NLL is {lead.than(f'that of the strongest baseline here, `{name}`')}."
        (theirs,) = scored(strongest)
        details.append(
            f"`{name}` has an ECE of {number(theirs['ece'])}, and its first guess is right "
            f"{percent(theirs['top1'])} of the time."
        )
    else:
        finding += "It is the only baseline in this run, so nothing is compared with it."
    if not select(rows, reader="kneser_ney"):
        finding += " The usual n-gram baseline, `kneser_ney`, was not run."
    if own["reader"] == "chain" and not controls:
        finding += " This run has no control to show how much of that is due to the tree."
    details += [
        f"The NLL of `{own['reader']}` is {leads[_name(row)].than(_CONTROLS[row['tree']])}."
        for row in controls
    ]
    if split == "dev":
        finding += " Readers are tuned on dev, so their scores there are slightly optimistic."
    return Answer(
        question="Can a fitted reader guess a hidden token from its neighbours better than the baselines?",
        verdict=word,
        finding=finding,
        details=details,
        split=split,
        main=[
            {key: row[key] for key in (*_LABELS, "nll", "top1", "ece")} | lead_columns(leads.get(_name(row)))
            for row in (own, *others)
        ],
        headline={
            "readers": _labels(own) | {"split": split},
            "comparisons": _labels(own) | {"split": split, "measure": "nll"},
        },
        model=_name(chosen),
        dev_nll=_nll(chosen),
    )


def _nll(row: Row) -> float:
    return as_float(row["nll"])


def _labels(row: Row) -> Row:
    return {key: row[key] for key in _LABELS}


def _name(row: Row) -> str:
    """As among the run's per-event scores."""
    return "{reader}-{tree}-m{contexts}".format(**row)
