"""Sparse tables as readers store them, and as events look rows up in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, Integer
from scipy import sparse

_FEWEST_FOR_DENSE = 1024  # A row with more entries, and an eighth of its width, is quicker to copy whole.
_BASES_AT_ONCE = 64


def pack(table: sparse.csr_array) -> dict[str, np.ndarray]:
    return {
        "data": table.data,
        "indices": table.indices,
        "indptr": table.indptr,
        "shape": np.array(table.shape),
    }


def unpack(arrays: Mapping[str, np.ndarray]) -> sparse.csr_array:
    return sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), tuple(arrays["shape"]))


def narrow(table: sparse.csr_array, dtype: type = np.float32) -> sparse.csr_array:
    """The same table with 32-bit values and indices, which SciPy does not go back to by itself."""
    indices = sparse.safely_cast_index_arrays(table, np.int32)
    return sparse.csr_array((table.data.astype(dtype, copy=False), *indices), table.shape)


def membership(
    groups: Int[np.ndarray, " pairs"], members: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """The table that adds up each group's members, when it multiplies another from the left."""
    return narrow(sparse.csr_array((np.ones(len(groups), np.float32), (groups, members)), shape))


@dataclass(eq=False)
class Rows:
    """Each row is one of a few dense bases, plus sparse entries. Base −1 is all zeros."""

    bases: Float[np.ndarray, "bases width"]
    base: Int[np.ndarray, " rows"]
    edges: Int[np.ndarray, " edges"]  # Where each row's entries begin, and where the last one's end.
    columns: Integer[np.ndarray, " entries"]
    values: Float[np.ndarray, " entries"]

    @classmethod
    def of(cls, table: sparse.csr_array) -> "Rows":
        dense, sizes = _is_dense(table), np.diff(table.indptr)
        kept = np.repeat(~dense, sizes) if dense.any() else slice(None)
        return cls(
            table[dense].toarray(),
            np.where(dense, np.cumsum(dense) - 1, -1),
            np.append(0, np.cumsum(sizes * ~dense)),
            table.indices[kept].astype(column_type(table.shape[1])),
            table.data[kept],
        )

    @classmethod
    def of_sums(cls, terms: sparse.csr_array, parts: Int[np.ndarray, "rows parts"]) -> "Rows":
        """Each row adds up some of `terms`, and −1 is none. Rows with the same dense terms share a base."""
        dense = np.append(_is_dense(terms), False)
        in_base = dense[parts]
        sets, base = np.unique(np.where(in_base, parts, -1), axis=0, return_inverse=True)
        bases = np.empty((len(sets), terms.shape[1]), np.float32)
        for start in range(0, len(sets), _BASES_AT_ONCE):
            adding = _adding(sets[start : start + _BASES_AT_ONCE], terms.shape[0])
            used = np.unique(adding.indices)
            bases[start : start + _BASES_AT_ONCE] = adding[:, used] @ terms[used].toarray()
        rest = _adding(np.where(in_base, -1, parts), terms.shape[0]) @ terms
        columns = rest.indices.astype(column_type(terms.shape[1]))
        return cls(bases, base.ravel(), rest.indptr, columns, rest.data)


class Lookup:
    """[events, features, width], where `index` counts through the rows of all `tables`, and −1 gives zeros.

    `Reader.map` hands it to `logits` as an event's dense rows, which are built on the device.
    """

    def __init__(self, tables: Sequence[Rows], index: Int[np.ndarray, "events features"], width: int) -> None:
        self.tables, self.index, self.width = tables, index, width

    @classmethod
    def stack(cls, features: Sequence[tuple[Rows, np.ndarray]]) -> "Lookup":
        """Joins features that each have a table of their own and a row of it, or −1, for each event."""
        tables = [table for table, _ in features]
        starts = np.cumsum([0] + [len(table.base) for table in tables])
        index = [
            np.where(rows < 0, -1, rows + start) for (_, rows), start in zip(features, starts, strict=False)
        ]
        return cls(tables, np.stack(index, 1).astype(np.int32), tables[0].bases.shape[1])


def column_type(width: int) -> type:
    return np.uint16 if width <= 1 << 16 else np.int32


def can_have_bases(width: int) -> bool:
    return width > _FEWEST_FOR_DENSE


def _is_dense(table: sparse.csr_array) -> np.ndarray:
    return np.diff(table.indptr) > max(_FEWEST_FOR_DENSE, table.shape[1] // 8)


def _adding(parts: Int[np.ndarray, "rows parts"], terms: int) -> sparse.csr_array:
    return membership(np.nonzero(parts >= 0)[0], parts[parts >= 0], (len(parts), terms))
