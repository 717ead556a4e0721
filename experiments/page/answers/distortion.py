"""`distortion`: the parts of the loss of the best design on dev."""

from treeheap_jax.storage.runs import FinishedRun

from ...output.rows import mean_of, select
from .base import Answer, lowest, over_seeds
from .codec import about_seeds, best_design, described, design_name

_PARTS = {"fold": "FOLD", "read": "READ", "capacity": "the root's size"}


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
