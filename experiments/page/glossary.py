"""Finds the terms and names of glossary.toml in a text, so that the page can define them beside it."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

_GROUPS = tomllib.loads(Path(__file__).with_name("glossary.toml").read_text("utf-8"))["group"]


class Glossary:
    """The meanings that hold for some experiments. It defines each word once.

    A name is returned between backticks, as it is written in a sentence.
    """

    def __init__(self, topics: Sequence[str], known: Iterable[str] = ()) -> None:
        groups = [group for group in _GROUPS if not set(topics).isdisjoint(group.get("for", topics))]
        self._terms = {term: meaning for group in groups for term, meaning in group.get("terms", {}).items()}
        self._names = {name: meaning for group in groups for name, meaning in group.get("names", {}).items()}
        self._known = set(known)

    def define(self, *texts: str) -> dict[str, str]:
        """The meanings of the words in these texts that it has not given yet, in the order of their use."""
        text, found = " ".join(texts), []
        for match in re.finditer("`([^`]+)`", text):
            name = re.sub(r"(?<=_)\d+", "N", match[1])  # As in levels_up_to_2.
            if name in self._names:
                found.append((match.start(), f"`{name}`", self._names[name]))
        prose = re.sub("`[^`]+`", lambda match: " " * len(match[0]), text)
        for term, meaning in self._terms.items():
            if used := re.search(_pattern(term), prose):
                found.append((used.start(), term, meaning))
        known = {word.strip("`") for word in self._known}
        new = {word: meaning for _, word, meaning in sorted(found) if word.strip("`") not in known}
        self._known |= new.keys()
        return new


def _pattern(term: str) -> str:
    """A letter such as K stands alone. A word may start a sentence, and may be plural."""
    if len(term) == 1:
        return rf"(?<![\w'-]){term}(?![\w'-])"
    return rf"\b[{term[0]}{term[0].upper()}]{re.escape(term[1:])}s?\b"
