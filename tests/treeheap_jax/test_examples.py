import doctest

import pytest

from treeheap_jax.evaluation import numerics
from treeheap_jax.probability import posterior, pyramid


@pytest.mark.parametrize(
    "function", [posterior.log_posterior, pyramid.to_splits, numerics.compare], ids=lambda f: f.__name__
)
def test_docstring_examples(function):
    names = vars(posterior) | vars(pyramid) | vars(numerics)
    example = doctest.DocTestParser().get_doctest(function.__doc__, names, function.__name__, None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
