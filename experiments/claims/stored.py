"""The claims in a results.json, in this version's words."""

from collections.abc import Iterator

from treeheap_jax.storage.results import Record

from ..output import terminal
from . import calibration, codec, occurrence, posterior, pyramid, sentence, translation

_STATE = {
    "posterior": posterior.state,
    "pyramid": pyramid.state,
    "calibration": calibration.state,
    "codec": codec.state,
    "occurrence": occurrence.state,
    "sentence": sentence.state,
    "translation": translation.state,
}


def verdicts(results: Record) -> Iterator[tuple[str, str]]:
    """Yields each claim's verdict and statement. One that this version lacks keeps its stored words."""
    for name, claim in results["claims"].items():
        try:
            statement = _STATE[results["experiment"]](name, claim)
        except KeyError:
            statement = f"{claim['statement']} ({terminal.claim_figures(claim)})"
        # Releases up to 0.2.0 stored no verdict, and knew only two.
        yield claim.get("verdict", "holds" if claim["holds"] else "fails"), statement
