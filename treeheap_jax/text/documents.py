"""Finds the documents in users' files, and streams each of them in passages of bounded size."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count, groupby, islice
from operator import itemgetter
from typing import Any, ClassVar

from ..errors import InputError
from ..settings import Settings, setting
from .files import format_of
from .source import Line, ReadOnce, Source, addresses

KINDS = RECORDS, FILES, BLANK_LINES = "records", "files", "blank_lines"
CONTEXT = 1_024  # The default.
PASSAGE_CHARACTERS = 1 << 15

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_UP_TO_A_WORD_END = re.compile(r".*\S(?=\s)", re.DOTALL)
_ONLY_FOR_LINES = "split_sentences", "wrap", "dedupe", "max_tokens", "pair", "minimal_pairs"


@dataclass(frozen=True, kw_only=True)
class Documents(Settings):
    """Holds the settings that say what a document is, and how much of it a network sees."""

    documents: str | None = setting(
        str, None, "Read whole documents, and not lines. This says what a document is.", choices=KINDS
    )
    document_start: str | None = setting(
        str,
        None,
        "A regular expression. A line that has it starts a document, with blank_lines only after one.",
    )
    context: int | None = setting(
        int,
        None,
        f"How many tokens of a document a network sees at once. By default its run's, or {CONTEXT:,}.",
        low=4,
        high=8_192,
    )
    stride: int | None = setting(
        int,
        None,
        "How far the windows that score a document lie apart. By default half the context.",
        low=1,
        trains=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            re.compile(self.document_start or "")
        except re.error as error:
            raise InputError(f"`document_start` is not a regular expression: {error}.") from None
        if self.document_start == "":
            raise InputError("`document_start` is empty. Give a regular expression, or leave it out.")
        for name in _ONLY_FOR_LINES if self.reads_documents else ():
            if getattr(self, name, None):
                raise InputError(f"Documents are read whole, and `{name}` is for lines. Leave it out.")

    @property
    def reads_documents(self) -> bool:
        return bool(self.documents or self.document_start)

    def with_documents_of(self, runs: Iterable[Mapping[str, Any]]) -> Any:
        """Returns these settings with some runs' rule for documents, unless they have a rule already."""
        rules = {(flags.get("documents"), flags.get("document_start")) for flags in runs}
        if self.reads_documents or getattr(self, "minimal_pairs", None) or not any(map(any, rules)):
            return self
        if len(rules) > 1:
            raise InputError("The runs do not agree on what a document is. Say it with `documents`.")
        documents, start = rules.pop()
        return replace(self, documents=documents, document_start=start)

    def refuse_windows_on_lines(self) -> None:
        for name in () if self.reads_documents else ("context", "stride"):
            if getattr(self, name):
                raise InputError(f"`{name}` is for documents. Say what a document is with `documents`.")


@dataclass(frozen=True)
class DocumentSource(Source):
    """Reads documents. Its lines are as the file has them, blank ones too, with LF for CRLF."""

    UNIT: ClassVar[str] = "document"

    documents: str | None = None
    document_start: str | None = None

    def each(self, dropped: Counter[str]) -> Iterator[tuple[Line, Iterator[str]]]:
        """Yields each document's first line, and all its passages, which must be read before the next's."""
        for _, numbered in groupby(self.numbered(dropped), itemgetter(0)):
            first = next(lines := map(itemgetter(1), numbered))
            yield first, (line.text for line in chain([first], lines))

    def lines(self, dropped: Counter[str]) -> Iterator[Line]:
        return (line for _, line in self.numbered(dropped))

    def numbered(self, dropped: Counter[str]) -> Iterator[tuple[int, Line]]:
        """Yields each line, or each passage of a long one, with its document's number.

        No document is blank: the blank lines at the top of a file belong to the document that follows.
        """
        document, has_text, before, waiting = -1, False, "", list[Line]()
        drops_blank_lines = self.documents == BLANK_LINES and not self.document_start
        for is_first, line in islice(self._lines_and_starts(dropped), self.max_lines):
            if is_first:
                has_text, waiting = False, []
            elif before.endswith("\n") and self._starts_a_document(before, line.text):
                has_text = False
            before, is_blank = line.text, line.text.isspace()
            if not (is_blank and drops_blank_lines):
                waiting.append(line)
            if not (has_text or is_blank):
                document, has_text = document + 1, True
            while has_text and waiting:
                file, number, text = waiting.pop(0)
                yield from ((document, Line(file, number, passage)) for passage in passages(text))

    def _starts_a_document(self, before: str, line: str) -> bool:
        may_start = self.documents != BLANK_LINES or before.isspace()
        if self.document_start:
            return may_start and bool(re.search(self.document_start, line.removesuffix("\n")))
        return may_start and self.documents == BLANK_LINES

    def _lines_and_starts(self, dropped: Counter[str]) -> Iterator[tuple[bool, Line]]:
        """Yields each line, and whether it is the first of its file or, for `records`, of its record."""
        if not self.paths:
            numbers = count(1)
            for address in addresses():
                for place, text in enumerate(address.split("\n")):
                    yield place == 0, Line(None, next(numbers), f"{text}\n")
            return
        for path, records in zip(self.files(), self._records_by_file(dropped), strict=True):
            is_plain = (self.format or format_of(path) or "txt") == "txt" and not self.column
            is_first, before = True, None
            for _, number, record in records:
                text = record.replace("\r\n", "\n")
                if self.documents == RECORDS:  # A very long line comes in parts, which have one number.
                    is_first, text = number != before, text.removesuffix("\n" * is_plain)
                elif not is_plain:
                    text = text.removesuffix("\n") + "\n"
                before = number
                for line in _LINE.finditer(text):
                    yield is_first, Line(path, number, line[0])
                    is_first = False

    @property
    def _takes_long_lines(self) -> bool:
        return True


class DocumentsReadOnce(DocumentSource, ReadOnce):
    """Reads documents a single time, so that a pipe may be among its paths."""


def passages(text: str) -> Iterator[str]:
    """Cuts a text into parts of at most `PASSAGE_CHARACTERS`, at the ends of words where there are any."""
    start = 0
    while len(text) - start > PASSAGE_CHARACTERS:
        words = _UP_TO_A_WORD_END.match(text, start, start + PASSAGE_CHARACTERS)
        end = words.end() if words else start + PASSAGE_CHARACTERS
        yield text[start:end]
        start = end
    yield text[start:]


def passages_of(text: str) -> Iterator[str]:
    """Returns a string's passages, as a file with this text would give them."""
    return (passage for line in _LINE.finditer(text.replace("\r\n", "\n")) for passage in passages(line[0]))
