import itertools
import threading

import pytest

from treeheap_jax import progress
from treeheap_jax.threads import made_ahead


def test_items_come_in_order_from_another_thread_and_then_its_error():
    def items():
        yield from ((number, threading.get_ident()) for number in range(3))
        raise KeyError("late")

    with made_ahead(items()) as made:
        numbers, threads = zip(*itertools.islice(made, 3), strict=True)
        assert numbers == (0, 1, 2) and threading.get_ident() not in threads
        with pytest.raises(KeyError, match="late"):
            next(made)


def test_leaving_the_block_stops_the_work():
    started, before = threading.Event(), threading.active_count()

    def endless():
        for _ in progress.track(itertools.count(), "steps"):
            started.set()
        yield

    with made_ahead(endless()):
        assert started.wait(60)
    assert threading.active_count() == before
