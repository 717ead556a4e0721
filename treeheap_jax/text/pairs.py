"""Reads a parallel corpus from two columns, two keys or two aligned files."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .files import files_below, find_files, format_of, read_plain_text, uncompressed
from .lines import COMPRESSIONS, require_file
from .records import Column, Record
from .source import Line, Source, clean
from .tables import HEAD_LINES
from .tokenizer import normalise

_STRAY_TABS = 0.05  # Tabs in up to this share of a file's lines, or in a single line, are only white space.
_SEPARATOR = re.compile(r"[._ -]")  # Between the words of a file's name.
_log = logging.getLogger(__name__)


class Pair(NamedTuple):
    source: Line
    target: Line
    references: tuple[str, ...]  # The target's text is the first.


_Files = tuple[Path, ...]  # A table, or the source's and the target's aligned files.


class _Layout(NamedTuple):
    lines: int
    last_filled: int  # The number of the last line that is not blank.
    has_columns: bool  # Tabs divide its lines.

    @property
    def has_one_column(self) -> bool:
        return bool(self.last_filled) and not self.has_columns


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
        return [file for files in self._find(warn) for file in files]

    def lines(self, dropped: Counter[str]) -> Iterator[Line]:
        return (line for pair in self.pairs(dropped) for line in (pair.source, pair.target))

    def pairs(self, dropped: Counter[str]) -> Iterator[Pair]:
        """Yields the pairs that `lines` gives, each with all its references."""
        pairs = (pair for files in self._find() for pair in self._pairs_of(files, dropped))
        return self._kept(pairs, lambda pair: "\n".join([pair.source.text, *pair.references]), dropped)

    def _pairs_of(self, files: _Files, dropped: Counter[str]) -> Iterator[Pair]:
        is_table, empty = len(files) == 1, True
        for number, texts in self._read_table(files[0], dropped) if is_table else self._read_aligned(*files):
            source, *targets = map(canonical, texts)
            references = tuple(filter(None, targets))
            if source and references:
                empty = False
                yield Pair(Line(files[0], number, source), Line(files[-1], number, references[0]), references)
            elif source or references:
                dropped["half_pairs"] += 1
        if empty and (not is_table or files[0] in self.named_paths):
            name = " with ".join(map(str, files))
            raise InputError(f"{name} holds no pair with text on both sides. Check `pair`, or leave it out.")

    def _read_table(self, path: Path, dropped: Counter[str]) -> Iterator[Record]:
        try:
            yield from self._read(path, [Column.parse(side) for side in self.pair], dropped)
        except InputError as error:
            raise InputError(str(error).replace("`column", "`pair")) from None

    def _read_aligned(self, source: Path, target: Path) -> Iterator[Record]:
        """Yields each line's source and references."""
        sources, targets = self._layout(source), self._layout(target)
        # Blank lines at the end of one file do no harm.
        if max(sources.last_filled, targets.last_filled) > min(sources.lines, targets.lines):
            raise InputError(
                f"{source} has {sources.lines} lines, and {target} has {targets.lines}. "
                "Aligned files need one line each for every pair."
            )
        if sources.has_columns or (targets.has_columns and not self.held_out):
            raise InputError(
                f"{source if sources.has_columns else target} has tabs within its lines, as "
                "between several references. Only the targets of `dev_corpus` and `sealed_corpus` may have "
                "several. Keep one text a line, or read each tab as a space with `format=txt`."
            )
        both = (read_plain_text(file, self.encoding, self.format) for file in (source, target))
        for (number, text), (_, references) in zip(*both, strict=False):
            yield Record(number, [text, *(references.split("\t") if targets.has_columns else [references])])

    def _layout(self, file: Path, most_lines: int | None = None) -> _Layout:
        last = last_filled = filled = tabbed = 0
        for last, text in islice(read_plain_text(file, self.encoding, self.format), most_lines):
            if text := text.strip():
                last_filled, filled, tabbed = last, filled + 1, tabbed + ("\t" in text)
        has_columns = tabbed > max(_STRAY_TABS * filled, 1) or tabbed == filled == 1
        return _Layout(last, last_filled, has_columns and self.format != "txt")

    def _find(self, warn: bool = False) -> list[_Files]:
        """Returns the tables and the aligned files, in reading order."""
        files = [file for path in self.named_paths for file in self._files_of(path, warn)]
        aligned = {file: self._sides_of(stem) for file in files if (stem := self._stem(file))}
        # Two named files, one for each side, belong together whatever lies beside them.
        named_together = files == self.named_paths and Counter(map(self._side, files)) == Counter(self.pair)
        complete = {file for file, both in aligned.items() if all(map(Path.exists, both))}
        for both in self._match([file for file in files if named_together or file not in complete]):
            aligned |= dict.fromkeys(both, both)
            if warn:
                _log.info("Reading %s as the translation of %s", both[1], both[0])
        found: list[_Files] = []
        for file in files:
            if file in aligned:
                found += [] if aligned[file] in found else [aligned[file]]
                for side in aligned[file]:
                    require_file(side)
            elif not (self._is_text(file) and self._layout(file, HEAD_LINES).has_one_column):
                found.append((file,))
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
        files = [file for file in self._sides_of(path) if file.exists()]
        if not files and path.is_dir():
            files = [file for file in files_below(path) if self._stem(file)]
        if not (files or os.path.lexists(path) or glob.has_magic(str(path))):
            names = " and ".join(file.name for file in self._sides_of(path))
            raise InputError(f"{path} does not exist, nor do {names}. Check the path, and `pair`.")
        return files or find_files([path], self.format, warn)

    def _match(self, files: list[Path]) -> list[_Files]:
        """Aligns plain text files, such as news-src.en.txt and news-ref.de.txt, by the sides' names."""
        texts = [file for file in dict.fromkeys(files) if self._stem(file) or self._is_text(file)]
        if sorted(self.pair) == ["1", "2"] and len(texts) == 2 and texts == self.named_paths:
            sources, targets = ([texts[int(side) - 1]] for side in self.pair)
        else:
            sources, targets = ([file for file in texts if self._side(file) == side] for side in self.pair)
        sources = [
            file for file in sources if self._stem(file) or not self._layout(file, HEAD_LINES).has_columns
        ]
        matched: list[_Files] = list(zip(sources, targets, strict=False))
        is_certain = len(matched) == 1 or all(
            set(both) <= set(self.named_paths) or len(set(map(self._without_side, both))) == 1
            for both in matched
        )
        if matched and (len(sources) != len(targets) or not is_certain):
            raise InputError(
                f"The names of {', '.join(map(str, sources + targets))} do not show which files are aligned. "
                "Name each source's file, and then its target's."
            )
        return matched

    def _stem(self, file: Path) -> Path | None:
        """Returns `train` for `train.en` or `train.de.gz`."""
        name = uncompressed(file).name
        stems = (name.removesuffix(f".{side}") for side in self.pair)
        return next((file.with_name(stem) for stem in stems if stem not in (name, "")), None)

    def _sides_of(self, stem: Path) -> _Files:
        """Returns train.en and train.de for `train`, or the compressed file where only that exists."""
        sides = ([Path(f"{stem}.{side}{suffix}") for suffix in ("", *COMPRESSIONS)] for side in self.pair)
        return tuple(next(filter(Path.exists, files), files[0]) for files in sides)

    def _side(self, file: Path) -> str | None:
        """Returns the last word of a file's name that is one of `pair`, as `de` in train.de-en.de.txt."""
        return next((word for word in reversed(_SEPARATOR.split(file.name)) if word in self.pair), None)

    def _without_side(self, file: Path) -> tuple[Path | str, ...]:
        return file.parent, *(word for word in _SEPARATOR.split(file.name) if word not in self.pair)

    def _is_text(self, file: Path) -> bool:
        return (self.format or format_of(file) or "txt") == "txt"
