"""Words the one conclusion with which a page of several runs opens."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..findings import verdict
from .joint import Joint
from .section import Section

_MOST_WORDED = 4  # With more contests than these, the conclusion only counts them.
_OUTCOMES = {
    "Yes.": "beats",
    "It seems so.": "seems to beat",
    "No.": "does not beat",
    "It seems not.": "seems not to beat",
    "Not clearly.": "does not clearly differ from",
    "This run cannot tell.": "cannot be judged against",
}


class Conclusion(NamedTuple):
    headline: str
    sentences: list[str]


def conclusion_of(sections: Sequence[Section], joint: Joint) -> Conclusion:
    """Counts the runs whose tree beats its rival, and names the best of runs that ask the same question."""
    times_asked = Counter(section.answer.question for section in sections)
    ranked = [runs for runs in joint.event_sets if len(runs) > 1]
    sentences = [
        finding
        for finding, runs in zip(joint.findings, ranked, strict=True)
        if len({run.answer.question for run in runs}) < len(runs)
    ]
    contests = [(section, contest) for section in sections if (contest := section.answer.contest)]
    if not contests:
        return Conclusion("No run here sets a tree against a rival.", sentences)
    for section, contest in contests if len(contests) <= _MOST_WORDED else ():
        is_asked_once = times_asked[section.answer.question] == 1
        opening = f"At {section.subject.task}" if is_asked_once else f"In `{section.name}`"
        sentences.append(f"{opening}, {contest.model} {_OUTCOMES[verdict(*contest.leads)]} {contest.rival}.")
    if len(contests) == 1:
        return Conclusion("One run here sets a tree against a rival.", sentences)
    wins = sum(verdict(*contest.leads) == "Yes." for _, contest in contests)
    headline = f"The tree clearly beats its strongest rival in {wins} of {len(contests)} comparisons."
    return Conclusion(headline, sentences)
