"""The settings that say how lines are read from files, for experiments and queries alike."""

from dataclasses import dataclass

from ..settings import Settings, setting
from .formats import FORMATS
from .source import Source


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    column: str | int | None = setting(
        str, None, "The text's column: a number from 1, a header name, or a key such as translation.en."
    )
    format: str | None = setting(str, None, "The files' format, whatever their suffix.", choices=FORMATS)
    encoding: str = setting(str, Source.encoding, "The corpus's text encoding.")
    max_lines: int | None = setting(
        int, None, "Read only this many lines of the corpus.", low=1, high=2**31 - 1
    )
    split_sentences: bool = setting(bool, False, "Cut each record into sentences.")
    wrap: int | None = setting(
        int, None, "Break lines between words, after at most this many characters.", low=1, high=1_000_000
    )
    skip_bad_rows: bool = setting(bool, False, "Skip and count malformed rows.")
