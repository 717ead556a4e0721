"""Refuses files that would pass for plain text or TSV, and whose syntax would then be read as words."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..errors import InputError
from .json_files import is_json
from .tables import swallows_rows, tab_rows, usual_width

_JSON_START = re.compile(r'(\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*"([^"\\\n]|\\.)*"\s*(,\s*"|\]\s*$)')
_DECLARATION = re.compile(r"<\?xml\b|<!doctype\b", re.IGNORECASE)
_TAG = re.compile(r"</?(?P<name>[A-Za-z][\w:.-]*)(?P<attribute>\s+[\w:.-]+=)?")
_QUOTED_FIELD = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"(?= *(?:\t|\r*$))', re.MULTILINE)


def require_plain_text(path: Path, head: Sequence[str]) -> None:
    """Refuses JSON and markup, by a file's first lines."""
    filled = [line.strip() for line in head if line.strip()]
    if not filled:
        return
    text = "\n".join(filled)
    if _JSON_START.match(text):
        by_line = filled[0].startswith("{") and is_json(filled[0])
        name, kind = ("JSON Lines", "jsonl") if by_line else ("JSON", "json")
        raise InputError(
            f"{path} holds {name}. Read it with `format={kind}`, or as plain text with `format=txt`."
        )
    markup = [line for line in filled if _is_markup(line, text)]
    if filled[0] in markup or 2 * len(markup) > len(filled):
        raise InputError(
            f"{path} holds SGML, XML or HTML markup, such as {markup[0][:40]!r}, and its tags would be "
            "read as words. Save the text without them, a sentence a line, or keep them with `format=txt`."
        )


def _is_markup(line: str, text: str) -> bool:
    """A token such as `<unk>` has no attribute and is never closed. `<s>` and `</s>` mark a line's ends."""
    if (tag := _TAG.match(line)) and line.endswith(">"):
        return bool(tag["attribute"]) or (tag["name"] != "s" and f"</{tag['name']}>" in text)
    return bool(_DECLARATION.match(line))


def without_csv_quoting(path: Path, blocks: Iterable[list[tuple[int, str]]]) -> Iterator[tuple[int, str]]:
    """Passes on the numbered lines of a TSV file, and refuses one whose fields are quoted as in CSV.

    A quote that no writer of CSV would leave, as in the middle of a field, shows that all quotes are text.
    So do quotes round several whole rows. Until then, a field that such a writer had to quote is refused.
    """
    quotes_are_text = has_bare_comma = False
    for block in blocks:
        if not quotes_are_text:
            first, lines = block[0][0], [line for _, line in block]
            text = "".join(lines)
            quoted, bare = list(_QUOTED_FIELD.finditer(text)), _QUOTED_FIELD.sub("", text)
            spans_rows = any(swallows_rows(field[1]) for field in quoted)
            quotes_are_text = '"' in bare or (spans_rows and usual_width(tab_rows(lines))[1] == 1)
            has_bare_comma = has_bare_comma or "," in bare
            reasons = '"\t\n' if has_bare_comma else '"\t\n,'  # Excel quotes every field with a comma.
            in_every_row = first == 1 and _quotes_every_row(lines)
            for field in quoted:
                has_reason = not field[1] or any(reason in field[1] for reason in reasons)
                if in_every_row or (has_reason and not quotes_are_text):
                    line = first + text.count("\n", 0, field.start())
                    raise InputError(
                        f"{path}, line {line}: the field {field[0][:40]!r} is quoted as in CSV. Read "
                        "the file with `format=csv`, or with `format=tsv` if the quotes are text."
                    )
        yield from block


def _quotes_every_row(lines: Sequence[str]) -> bool:
    """Returns whether each row below the first has a field in quotes, as R writes its strings."""
    rows = [[field.strip() for field in line.split("\t")] for line in lines if line.strip()][1:]
    return len(rows) > 1 and all(any(field[:1] == field[-1:] == '"' for field in row) for row in rows)
