import jax
import jax.numpy as jnp
import pytest

from treeheap_experiments.output.rows import select
from treeheap_jax.codec.arms import ARMS
from treeheap_jax.data.corpus import HELDOUT, SEALED
from treeheap_jax.evaluation.numerics import compare
from treeheap_jax.experiments import NumericsConfig
from treeheap_jax.experiments.numerics import cases, run
from treeheap_jax.experiments.prepare import prepare
from treeheap_jax.probability import posterior

pytestmark = pytest.mark.slow

# Users compute in float32, so only those programs get XLA's optimiser. A network's gradient is checked along
# one random direction, since each takes eight runs of the slow reference.
QUICKER = """
import jax
from treeheap_jax.experiments.numerics import cases, run
assert cases._DIRECTIONS > 1
cases._DIRECTIONS, compare = 1, run.compare
def compare_float32_optimised(dtype, **case):
    jax.config.update("jax_disable_most_optimizations", dtype != "float32")
    deviation = compare(dtype=dtype, **case)
    jax.config.update("jax_disable_most_optimizations", True)
    return deviation
run.compare = compare_float32_optimised
"""


def test_every_function_agrees_in_both_dtypes(treeheap, tmp_path, optimised):
    outcome = treeheap.fresh("numerics", tmp_path, "--arms=compact,evidence_fold", prelude=QUICKER)
    assert outcome.status == 0, outcome.err
    results = treeheap.read(tmp_path)
    rows = {(row["function"], row["dtype"]): row for row in results["tables"]["errors"]}
    assert all(row["max_abs_error"] <= row["tolerance"] for row in rows.values())
    assert rows["closure", "float64"]["tolerance"] == 1e-10
    assert rows["evidence_fold: gradient", "float64"]["max_abs_error"] < 1e-8
    for function in ("path output", "path_loss_from_logits"):
        assert rows[f"{function} at ±80", "float64"]["max_abs_error"] < 1e-12
    for task in ("next", "translation"):
        assert rows[f"tree, {task}: decoder", "float64"]["max_abs_error"] < 1e-12


def test_a_wrong_smoothing_fails(treeheap, tmp_path, monkeypatch):
    right = posterior.log_conditionals
    monkeypatch.setattr(
        posterior, "log_conditionals", lambda *inputs, **_: right(*inputs[:3], smoothing="scale")
    )
    for others in ("pyramid_cases", "codec_cases"):
        monkeypatch.setattr(run, others, lambda *_: [])
    outcome = treeheap("numerics", tmp_path)
    assert outcome.status == 1 and "log_conditionals, leaf" in outcome.err
    failed = select(treeheap.read(tmp_path)["tables"]["errors"], passed=False)
    assert [(row["function"], row["dtype"]) for row in failed] == [
        ("log_conditionals, leaf", dtype) for dtype in ("float32", "float64")
    ]


def test_products_in_half_precision_fail(text, monkeypatch):
    """The products keep ten bits of each factor's mantissa, as a GPU's TF32 does."""
    exact = jnp.matmul

    def rounded(*factors, precision=None):
        return exact(*(jax.lax.reduce_precision(x, 8, 10) for x in factors), precision=precision)

    config = NumericsConfig(target_vocab=96, context_vocab=8, depth=2, events=300)
    data = prepare(config, None, text, [SEALED, HELDOUT])
    expected = {
        "log_posterior": True,
        "bootstrap": False,
        "compact: logits": False,
        "compact: gradient": False,
    }
    found = [*cases.posterior_cases(data, 0, config.alpha), *cases.codec_cases(data, ARMS["compact"], 0)]
    monkeypatch.setattr(jnp, "matmul", rounded)
    with jax.default_matmul_precision("tensorfloat32"):  # JAX traces anew under it, and keeps these apart.
        passed = {case.name: compare(**case._asdict()).passed for case in found if case.name in expected}
    assert passed == expected
