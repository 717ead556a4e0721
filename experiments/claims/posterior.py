"""The published claims about the posterior, as far as the run has their scales and contexts."""

from collections.abc import Iterator

from treeheap_jax.experiments import PosteriorResults

from ..output.tables import Claim


def judge(results: PosteriorResults) -> Iterator[Claim]:
    most = max(score.contexts for score in results.scores)
    statement = f"At K = {2**results.basis.tree.depth}, m = {most} the learned tree beats the prior"
    yield Claim("beats_prior", statement, results.gain > 0, {"gain": results.gain})

    margins = {row.bins: row for row in results.margins if (row.contexts, row.unit) == (4, "line")}
    for bins, least, needs_interval in ((16, 0.02, True), (4, 0.01, False)):
        if row := margins.get(bins):
            statement = f"At K = {bins}, m = 4 the learned tree beats random ones by {least}"
            if needs_interval:
                statement += ", with a line interval above zero"
            holds = row.mean >= least and (row.low > 0 or not needs_interval)
            yield Claim(
                f"margin_at_{bins}", statement, holds, {"mean": row.mean, "low": row.low, "high": row.high}
            )

    by_contexts = {row.contexts: row for row in results.scores if (row.arm, row.bins) == ("learned", 16)}
    if {1, 4} <= by_contexts.keys():
        for measure, label in (("entropy", "entropy"), ("nll", "NLL")):
            fall = getattr(by_contexts[1], measure) - getattr(by_contexts[4], measure)
            statement = f"At K = 16, {label} falls by 0.05 from m = 1 to 4"
            yield Claim(f"{measure}_falls", statement, fall >= 0.05, {"fall": fall})
