"""Reads a parallel corpus from two columns, two keys or two aligned files."""

import glob
import heapq
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .files import files_below, find_files, format_of, read_plain_text, read_records
from .lines import COMPRESSIONS, require_file
from .records import BadRow, Column, Record
from .source import Line, Source, clean, first_occurrences, reject
from .tables import HEAD_LINES
from .tokenizer import normalise

_STRAY_TABS = 0.05  # Tabs in up to this share of a file's lines, or in a single line, are only white space.
_log = logging.getLogger(__name__)


class Pair(NamedTuple):
    source: Line
    target: Line  # The first reference.
    other_references: tuple[str, ...] = ()

    @property
    def references(self) -> tuple[str, ...]:
        return self.target.text, *self.other_references


class Aligned(NamedTuple):
    source: Path
    target: Path


class _Layout(NamedTuple):
    lines: int
    last_filled: int  # The number of the last line that is not blank.
    has_columns: bool  # Tabs divide its lines.


def canonical(text: str) -> str:
    """Returns a text as one line, with single spaces and composed accents. No other character changes."""
    return normalise(clean(text))


@dataclass(frozen=True)
class PairSource(Source):
    """A corpus of pairs, whose lines are each source followed by its target.

    `max_lines`, `dedupe` and `skip_bad_rows` count whole pairs. A pair with a blank side is left out.
    """

    SIDES = 2

    pair: Sequence[str] = ()
    held_out: bool = False  # Only such files may give a source several references, with tabs between them.

    def files(self, warn: bool = False) -> list[Path]:
        return [
            file for found in self._find(warn) for file in ([found] if isinstance(found, Path) else found)
        ]

    def lines(self, dropped: Counter[str]) -> Iterator[Line]:
        return (line for pair in self.pairs(dropped) for line in (pair.source, pair.target))

    def pairs(self, dropped: Counter[str]) -> Iterator[Pair]:
        """Yields the pairs that `lines` gives, each with all its references."""
        pairs = self._every_pair(dropped)
        if self.dedupe:
            pairs = first_occurrences(
                pairs, lambda pair: "\n".join([pair.source.text, *pair.references]), dropped
            )
        return islice(pairs, self.max_lines)

    def _every_pair(self, dropped: Counter[str]) -> Iterator[Pair]:
        for found in self._find():
            pairs = self._of_table(found, dropped) if isinstance(found, Path) else self._of_aligned(found)
            empty = True
            for pair in pairs:
                source = pair.source._replace(text=canonical(pair.source.text))
                references = list(filter(None, map(canonical, pair.references)))
                if source.text and references:
                    empty = False
                    yield Pair(source, pair.target._replace(text=references[0]), tuple(references[1:]))
                elif source.text or references:
                    dropped["half_pairs"] += 1
            if empty and (not isinstance(found, Path) or found in self.named_paths):
                name = found if isinstance(found, Path) else f"{found.source} with {found.target.name}"
                raise InputError(
                    f"{name} holds no pair with text on both sides. Check `pair`, or leave it out."
                )

    def _find(self, warn: bool = False) -> list[Path | Aligned]:
        """Returns the tables and the aligned files, in reading order."""
        files = [file for path in self.named_paths for file in self._files_of(path, warn)]
        # Two named files, one for each side, belong together whatever lies beside them.
        named_together = files == self.named_paths and Counter(map(self._side, files)) == Counter(self.pair)
        aligned = {file: both for file in files if not named_together and (both := self._of_one_stem(file))}
        others = [file for file in dict.fromkeys(files) if file not in aligned]
        for both in self._of_different_stems(others):
            aligned |= dict.fromkeys(both, both)
            if warn:
                _log.info("Reading %s as the translation of %s", both.target, both.source)
        found: list[Path | Aligned] = []
        for file in files:
            if file in aligned:
                found += [] if aligned[file] in found else [aligned[file]]
            elif stem := self._stem(file):
                for side in self.pair:
                    require_file(_with_suffix(stem, side))
            elif not self._has_one_column(file):
                found.append(file)
            elif file in self.named_paths or not aligned:  # A folder of aligned files may hold a README.
                raise InputError(
                    f"{file} is plain text with one column, and no file is aligned with it. Name two files "
                    f"with {' and '.join(self.pair)} in their names, or name any two, the source first, with "
                    "`pair=1,2`. If it is a table, give its `format`."
                )
            elif warn:
                _log.warning("Left out %s, since no file is aligned with it.", file)
        return found

    def _files_of(self, path: Path, warn: bool) -> list[Path]:
        """Returns the files that a stem, a file's name, a folder or a glob stands for."""
        files = [file for side in self.pair if (file := _with_suffix(path, side)).exists()]
        if not files and path.is_dir():
            files = [file for file in files_below(path) if self._stem(file)]
        if not (files or os.path.lexists(path) or glob.has_magic(str(path))):
            names = " and ".join(_with_suffix(path, side).name for side in self.pair)
            raise InputError(f"{path} does not exist, nor do {names}. Check the path, and `pair`.")
        for file in files:
            require_file(file)
        return files or find_files([path], self.format, warn)

    def _of_one_stem(self, file: Path) -> Aligned | None:
        """Returns train.en and train.de for either of them, if both exist."""
        if not (stem := self._stem(file)):
            return None
        both = Aligned(*(_with_suffix(stem, side) for side in self.pair))
        if not all(side.exists() for side in both):
            return None
        for side in both:
            require_file(side)
        return both

    def _of_different_stems(self, files: list[Path]) -> list[Aligned]:
        """Matches plain text files, such as news-src.en.txt and news-ref.de.txt, by the sides' names."""
        texts = [file for file in files if self._stem(file) or self._is_text(file)]
        if sorted(self.pair) == ["1", "2"] and len(texts) == 2 and texts == self.named_paths:
            sources, targets = ([texts[int(side) - 1]] for side in self.pair)
        else:
            sources, targets = ([file for file in texts if self._side(file) == side] for side in self.pair)
        sources = [file for file in sources if self._stem(file) or not self._head(file).has_columns]
        if not (sources and targets):
            return []
        matched = [Aligned(*both) for both in zip(sources, targets, strict=False)]
        is_certain = len(matched) == 1 or all(
            set(both) <= set(self.named_paths) or len({self._without_side(file) for file in both}) == 1
            for both in matched
        )
        if len(sources) != len(targets) or not is_certain:
            raise InputError(
                f"The names of {', '.join(map(str, sources + targets))} do not show which files are aligned. "
                "Name each source's file, and then its target's."
            )
        return matched

    def _side(self, file: Path) -> str | None:
        """Returns the last word of a file's name that is one of `pair`, as `de` in train.de-en.de.txt."""
        return next((word for word in reversed(_words(file)) if word in self.pair), None)

    def _without_side(self, file: Path) -> tuple[Path | str, ...]:
        return file.parent, *(word for word in _words(file) if word not in self.pair)

    def _is_text(self, file: Path) -> bool:
        return (self.format or format_of(file) or "txt") == "txt"

    def _has_one_column(self, file: Path) -> bool:
        if not self._is_text(file):
            return False
        head = self._head(file)
        return bool(head.last_filled) and not head.has_columns

    def _head(self, file: Path) -> _Layout:
        return self._layout(islice(self._read(file), HEAD_LINES))

    def _stem(self, file: Path) -> Path | None:
        """Returns `train` for `train.en` or `train.de.gz`."""
        name = file.stem if file.suffix.lower() in COMPRESSIONS else file.name
        stems = (name.removesuffix(f".{side}") for side in self.pair)
        return next((file.with_name(stem) for stem in stems if stem not in (name, "")), None)

    def _read(self, file: Path) -> Iterator[Line]:
        return (Line(file, *record) for record in read_plain_text(file, self.encoding, self.format))

    def _layout(self, lines: Iterator[Line]) -> _Layout:
        last = last_filled = filled = tabbed = 0
        for _, last, text in lines:
            if text := text.strip():
                last_filled, filled, tabbed = last, filled + 1, tabbed + ("\t" in text)
        has_columns = tabbed > max(_STRAY_TABS * filled, 1) or tabbed == filled == 1
        return _Layout(last, last_filled, has_columns and self.format != "txt")

    def _of_aligned(self, files: Aligned) -> Iterator[Pair]:
        sources, targets = (self._layout(self._read(file)) for file in files)
        # Blank lines at the end of one file do no harm.
        if max(sources.last_filled, targets.last_filled) > min(sources.lines, targets.lines):
            raise InputError(
                f"{files.source} has {sources.lines} lines, and {files.target} has {targets.lines}. "
                "Aligned files need one line each for every pair."
            )
        if sources.has_columns or (targets.has_columns and not self.held_out):
            raise InputError(
                f"{files.source if sources.has_columns else files.target} has tabs within its lines, as "
                "between several references. Only the targets of `dev_corpus` and `sealed_corpus` may have "
                "several. Keep one text a line, or read each tab as a space with `format=txt`."
            )
        for source, target in zip(*map(self._read, files), strict=False):
            first, *others = target.text.split("\t") if targets.has_columns else [target.text]
            yield Pair(source, target._replace(text=first), tuple(others))

    def _of_table(self, path: Path, dropped: Counter[str]) -> Iterator[Pair]:
        for sides in self._rows(path):
            rows = [*sides[0], *sides[1]]
            bad = next((row for row in rows if isinstance(row, BadRow)), None)
            if not bad and all(sides) and len(sides[0]) != len(sides[1]):
                bad = BadRow(rows[0].line, f"it has {len(sides[0])} source(s) and {len(sides[1])} target(s)")
            if bad:
                reject(path, bad._replace(cause=_about_pair(bad.cause)), self.skip_bad_rows)
                dropped["bad_rows"] += 1
            else:  # A header is on one side alone if the other is chosen by its number.
                for source, target in zip(*sides, strict=False):
                    yield Pair(Line(path, *source), Line(path, *target))  # type: ignore[arg-type]

    def _rows(self, path: Path) -> Iterator[tuple[list[Record | BadRow], ...]]:
        """Yields the records of the two columns, line by line."""

        def of_side(side: int) -> Iterator[tuple[int, int, Record | BadRow]]:
            for record in read_records(path, Column.parse(self.pair[side]), self.encoding, self.format):
                yield record.line, side, record

        try:
            for _, group in groupby(heapq.merge(of_side(0), of_side(1), key=itemgetter(0)), itemgetter(0)):
                row = list(group)
                yield tuple([record for _, its_side, record in row if its_side == side] for side in (0, 1))
        except InputError as error:
            raise InputError(_about_pair(str(error))) from None


def _with_suffix(stem: Path, side: str) -> Path:
    """Returns a side's plain file, unless there is only a compressed one."""
    files = [Path(f"{stem}.{side}{compression}") for compression in ("", *COMPRESSIONS)]
    return next((file for file in files if file.exists()), files[0])


def _words(file: Path) -> list[str]:
    return re.split(r"[._ -]", file.name)


def _about_pair(message: str) -> str:
    return message.replace("`column", "`pair")
