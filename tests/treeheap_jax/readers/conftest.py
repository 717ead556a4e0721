import jax
import pytest

from treeheap_jax.readers import base, lookup


@pytest.fixture(params=[3, 1024], ids=["some rows dense", "all rows sparse"])
def rows_kept_dense(request, monkeypatch):
    """Tiny vocabularies have no dense rows otherwise. Programs compiled without them are dropped."""
    monkeypatch.setattr(lookup, "_FEWEST_FOR_DENSE", request.param)
    base._on_event.cache_clear()
    yield
    base._on_event.cache_clear()


@pytest.fixture
def dense_rows():
    def dense(rows):
        (_, pool), by_event = lookup.place((None, rows))
        return jax.device_get(jax.vmap(lambda own: lookup.with_dense_rows(pool, *own))(by_event))

    return dense
