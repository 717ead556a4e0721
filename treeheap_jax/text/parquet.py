"""One column of a Parquet file, a few rows at a time."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow
from pyarrow import parquet

from ..errors import InputError
from .nested import first_key, nested_records
from .records import BadRow, Column, Record, no_such_column, several_columns

_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20  # Without a buffer, a row group's whole column is read at once.


def parquet_records(path: Path, column: Column) -> Iterator[Record | BadRow]:
    options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
    with path.open("rb") as stream:
        try:
            file = parquet.ParquetFile(stream, **options)
            top, within = _choose(path, file.schema_arrow.names, column)
            batches = file.iter_batches(_BATCH_ROWS, columns=[top], use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
            yield from nested_records(path, enumerate(rows, 1), Column(name=within), "row")
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(
                f"{path} is not a whole Parquet file ({error}). Fetch it again, or name its `format`."
            ) from None


def _choose(path: Path, names: list[str], column: Column) -> tuple[str, str]:
    """The top-level column to read, and the dotted name of the text in its rows."""
    if column.number is not None:
        if key := column.key_among(path, names):
            return key, key.strip()
    elif column.name is not None:
        if step := first_key(names, column.name):
            return step[0], column.name
    elif len(names) == 1:
        return names[0], names[0].strip()
    else:
        raise several_columns(path, names)
    raise no_such_column(path, column, names)
