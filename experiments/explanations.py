"""Reads what tables, columns and terms mean, from the TOML files beside the subjects and the page."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Explanations:
    """The texts of TOML files, whose sections are these fields. In `a | b`, the entries of `b` win."""

    # Each table has a `caption`, and may have `columns` of its own and `closed = true`.
    # `main_result` is the short table beside a run's answer, and `sealed_X` takes the entry of X.
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    terms: Mapping[str, str] = field(default_factory=dict)  # They are looked for in sentences.
    names: Mapping[str, str] = field(default_factory=dict)  # They stand between backticks, or in cells.

    @classmethod
    def read(cls, module_file: str, *files: str) -> "Explanations":
        """Reads these files from the module's folder. Later files override earlier ones."""
        merged = cls()
        for file in files:
            merged |= cls(**tomllib.loads((Path(module_file).parent / file).read_text("utf-8")))
        return merged

    def __or__(self, other: "Explanations") -> "Explanations":
        return Explanations(**{part: {**texts, **getattr(other, part)} for part, texts in vars(self).items()})

    def of_table(self, name: str) -> tuple[str | None, dict[str, str]]:
        """Returns the table's caption, if it has one, and the meanings of the columns that it may have."""
        entry = self.tables.get(name.removeprefix("sealed_"), {})
        caption = entry.get("caption")
        if caption and name.startswith("sealed_"):
            caption = caption.replace("on dev", "on the sealed lines")
        return caption, {**self.columns, **entry.get("columns", {})}

    def table_names(self) -> set[str]:
        """Returns the names of the explained tables that a run may write."""
        names = set((COMMON | self).tables) - {MAIN}
        return names | {f"sealed_{name}" for name in names}


MAIN = "main_result"
COMMON = Explanations.read(__file__, "page/common.toml")


class Glossary:
    """Finds the terms and names in a text, so that the page can define each once, beside its first use."""

    def __init__(self, explanations: Explanations, known: Iterable[str] = ()) -> None:
        self._terms, self._names, self._known = explanations.terms, explanations.names, set(known)

    def define(self, *texts: str) -> dict[str, str]:
        """Returns the meanings that are still undefined, in order of use. A name keeps its backticks."""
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
    """Matches a letter such as K on its own, and a word also when capitalised or in the plural."""
    if len(term) == 1:
        return rf"(?<![\w'-]){term}(?![\w'-])"
    return rf"\b[{term[0]}{term[0].upper()}]{re.escape(term[1:])}s?\b"
