"""A parallel corpus: two columns, two keys, or two aligned files. Each source is followed by its target."""

import glob
import heapq
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .archives import COMPRESSIONS, require_file
from .files import files_below, find_files
from .formats import read_records
from .records import BadRow, Column, Record
from .source import Line, Source, clean, first_occurrences, reject

Pair = tuple[Line, Line]


class Aligned(NamedTuple):
    source: Path
    target: Path


def canonical(text: str) -> str:
    """One line, with plain single spaces and composed accents. All else stays, for a translator to write."""
    return unicodedata.normalize("NFC", " ".join(clean(text).split()))


@dataclass(frozen=True)
class PairSource(Source):
    """`max_lines`, `dedupe` and `skip_bad_rows` count whole pairs. A pair with a blank side is left out."""

    SIDES = 2

    pair: Sequence[str] = ()

    def files(self, warn: bool = False) -> list[Path]:
        return [
            file for found in self._find(warn) for file in ([found] if isinstance(found, Path) else found)
        ]

    def lines(self, dropped: Counter[str]) -> Iterator[Line]:
        pairs = self._pairs(dropped)
        if self.dedupe:
            pairs = first_occurrences(pairs, lambda pair: f"{pair[0].text}\n{pair[1].text}", dropped)
        return (line for pair in islice(pairs, self.max_lines) for line in pair)

    def _pairs(self, dropped: Counter[str]) -> Iterator[Pair]:
        for found in self._find():
            pairs = self._of_table(found, dropped) if isinstance(found, Path) else self._of_aligned(found)
            empty = True
            for source, target in pairs:
                source, target = (line._replace(text=canonical(line.text)) for line in (source, target))
                if source.text and target.text:
                    empty = False
                    yield source, target
                elif source.text or target.text:
                    dropped["half_pairs"] += 1
            if empty and (not isinstance(found, Path) or found in self.named_paths):
                name = found if isinstance(found, Path) else f"{found.source} with {found.target.name}"
                raise InputError(
                    f"{name} holds no pair with text on both sides. Check `pair`, or leave it out."
                )

    def _find(self, warn: bool = False) -> list[Path | Aligned]:
        """Tables, and aligned files. Those are named by their stem, by either one, by a folder or a glob."""
        found: list[Path | Aligned] = []
        for path in self.named_paths:
            if any(_with_suffix(path, side).exists() for side in self.pair):
                files = [_with_suffix(path, self.pair[0])]
            elif path.is_dir():
                files = [file for file in files_below(path) if self._stem(file)]
            elif os.path.lexists(path) or glob.has_magic(str(path)):
                files = []
            else:
                names = " and ".join(_with_suffix(path, side).name for side in self.pair)
                raise InputError(f"{path} does not exist, nor do {names}. Check the path, and `pair`.")
            for file in files or find_files([path], self.format, warn):
                stem = self._stem(file)
                own = Aligned(*(_with_suffix(stem, side) for side in self.pair)) if stem else file
                if not stem or own not in found:
                    found.append(own)
        for aligned in (own for own in found if isinstance(own, Aligned)):
            for file in aligned:
                require_file(file)
        return found

    def _stem(self, file: Path) -> Path | None:
        """`train` for `train.en` or `train.de.gz`."""
        name = file.stem if file.suffix.lower() in COMPRESSIONS else file.name
        stems = (name.removesuffix(f".{side}") for side in self.pair)
        return next((file.with_name(stem) for stem in stems if stem not in (name, "")), None)

    def _of_aligned(self, files: Aligned) -> Iterator[Pair]:
        def read(file: Path) -> Iterator[Line]:
            return (Line(file, *record) for record in read_records(file, Column(), self.encoding, "txt"))  # type: ignore[arg-type]

        lines, filled = zip(*(_count(read(file)) for file in files), strict=True)
        if max(filled) > min(lines):  # Blank lines at the end of one file do no harm.
            raise InputError(
                f"{files.source} has {lines[0]} lines, and {files.target} has {lines[1]}. "
                "Aligned files need one line each for every pair."
            )
        return zip(*map(read, files), strict=False)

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
                    yield Line(path, *source), Line(path, *target)  # type: ignore[arg-type]

    def _rows(self, path: Path) -> Iterator[tuple[list[Record | BadRow], ...]]:
        """What each of the two columns gives, line by line."""

        def of_side(side: int) -> Iterator[tuple[int, int, Record | BadRow]]:
            for record in read_records(path, Column.parse(self.pair[side]), self.encoding, self.format):
                yield record.line, side, record

        try:
            for _, group in groupby(heapq.merge(of_side(0), of_side(1), key=itemgetter(0)), itemgetter(0)):
                row = list(group)
                yield tuple([record for _, own, record in row if own == side] for side in (0, 1))
        except InputError as error:
            raise InputError(_about_pair(str(error))) from None


def _with_suffix(stem: Path, side: str) -> Path:
    """The plain file, unless there is only a compressed one."""
    files = [Path(f"{stem}.{side}{compression}") for compression in ("", *COMPRESSIONS)]
    return next((file for file in files if file.exists()), files[0])


def _count(lines: Iterator[Line]) -> tuple[int, int]:
    """The number of the last line, and of the last that is not blank."""
    last = filled = 0
    for _, last, text in lines:
        filled = last if text.strip() else filled
    return last, filled


def _about_pair(message: str) -> str:
    return message.replace("`column", "`pair")
