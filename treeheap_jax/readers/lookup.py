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


class Lookup:
    """The dense [events, features, width] array `table[index]`, built only for the events asked for."""

    def __init__(self, table: sparse.csr_array, index: Int[np.ndarray, "events features"]) -> None:
        self.table, self.index = table, index

    @classmethod
    def stack(cls, features: Sequence[tuple[sparse.csr_array, np.ndarray]]) -> "Lookup":
        """Joins features that each have a table of their own and one row of it for each event."""
        starts = np.cumsum([0] + [table.shape[0] for table, _ in features])
        index = np.stack([rows + start for (_, rows), start in zip(features, starts, strict=False)], 1)
        return cls(sparse.vstack([table for table, _ in features], format="csr", dtype=np.float32), index)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, events: np.ndarray) -> "Lookup":
        return Lookup(self.table, self.index[events])

    def __getitem__(self, events: slice | np.ndarray) -> np.ndarray:
        index = self.index[events]
        rows = self.table[index.reshape(-1)]
        size = rows.shape[0] * rows.shape[1]
        buffer = np.empty(size + _ALIGNMENT, np.float32)
        start = -buffer.ctypes.data % _ALIGNMENT // buffer.itemsize
        return rows.toarray(out=buffer[start : start + size].reshape(rows.shape)).reshape(*index.shape, -1)
