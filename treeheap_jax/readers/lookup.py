"""Sparse tables as readers store them, and as events look rows up in them."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Int
from scipy import sparse

_ALIGNMENT = 64  # On a CPU, JAX uses an array that is aligned like this without copying it.


def pack(table: sparse.csr_array) -> dict[str, np.ndarray]:
    return {
        "data": table.data,
        "indices": table.indices,
        "indptr": table.indptr,
        "shape": np.array(table.shape),
    }


def unpack(arrays: Mapping[str, np.ndarray]) -> sparse.csr_array:
    return sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), tuple(arrays["shape"]))


def join(tables: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return sparse.vstack([narrow(table) for table in tables], format="csr")


def narrow(table: sparse.csr_array) -> sparse.csr_array:
    """The same table in float32 with 32-bit indices, which SciPy does not go back to by itself."""
    indices = sparse.safely_cast_index_arrays(table, np.int32)
    return sparse.csr_array((table.data.astype(np.float32, copy=False), *indices), table.shape)


class Lookup:
    """The dense [events, features, width] `table[index].sum(2)`, built only for the events asked for."""

    def __init__(self, table: sparse.csr_array, index: Int[np.ndarray, "events features parts"]) -> None:
        self.table, self.index = table, index

    @classmethod
    def stack(cls, features: Sequence[tuple[sparse.csr_array, np.ndarray]]) -> "Lookup":
        """Joins features that each have a table of their own and one row of it for each event."""
        starts = np.cumsum([0] + [table.shape[0] for table, _ in features])
        index = np.stack([rows + start for (_, rows), start in zip(features, starts, strict=False)], 1)
        return cls(join([table for table, _ in features]), index[..., None])

    def __len__(self) -> int:
        return len(self.index)

    def take(self, events: np.ndarray) -> "Lookup":
        return Lookup(self.table, self.index[events])

    def __getitem__(self, events: slice | np.ndarray) -> np.ndarray:
        index = self.index[events]
        parts = self.table[index.reshape(-1)]
        # A feature's parts become one row with repeated columns, which `toarray` adds up.
        ends = parts.indptr[:: index.shape[2]].copy()
        rows = sparse.csr_array((parts.data, parts.indices, ends), (len(ends) - 1, parts.shape[1]))
        size = rows.shape[0] * rows.shape[1]
        buffer = np.empty(size + _ALIGNMENT, np.float32)
        start = -buffer.ctypes.data % _ALIGNMENT // buffer.itemsize
        return rows.toarray(out=buffer[start : start + size].reshape(rows.shape)).reshape(
            *index.shape[:2], -1
        )
