import jax
import numpy as np
import pytest

from treeheap_jax.devices import sharding


@pytest.mark.parametrize("size", [1, 5, 97])
def test_rows_come_back_in_order(size):
    rows = {"x": np.arange(size, dtype=np.int32)}
    found = sharding.map_rows(lambda shared, row: shared * row["x"], np.int32(3), rows, chunk=4, loops=2)
    assert found.tolist() == [3 * i for i in range(size)]


def test_every_device_takes_a_share():
    found = sharding.map_rows(lambda _, row: jax.lax.axis_index(sharding.AXIS), (), np.zeros(256), 2)
    assert set(found) == set(range(jax.local_device_count()))


def test_another_number_of_rows_does_not_compile_again():
    traces = []

    def double(_, row):
        traces.append(1)
        return 2 * row

    sharding.map_rows(double, (), np.ones(50), 4)
    first = len(traces)
    assert sharding.map_rows(double, (), np.ones(333), 4).sum() == 666
    assert len(traces) == first
