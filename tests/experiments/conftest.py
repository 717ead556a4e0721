from collections import defaultdict
from functools import cache
from types import SimpleNamespace

import pytest

from treeheap_experiments import catalog, cli, flags
from treeheap_jax.experiments import Execution


@pytest.fixture(scope="session")
def without_workdir(treeheap):
    """Runs a small command in the library alone, which spares its checkpoints and figures.

    It gives the run's settings as its models record them, its tables' rows, and its tree by token.
    """

    @cache
    def run(command, *given):
        experiment, values = (
            catalog.experiment(command),
            cli.parse(command, treeheap.arguments(command, "unused", *given)[1:]),
        )
        results = experiment.run(flags.build(values, experiment.config), flags.build(values, Execution))
        output = experiment.present(
            results, defaultdict(lambda: SimpleNamespace(reload_exact=True, sha256=""))
        )
        context = results.basis
        assert all(model.settings == context.config.record() for model in results.models.values())
        tokens = [context.tokenizer.pieces[i] for i in context.vocabulary.ids]
        return SimpleNamespace(
            flags=context.config.record(),
            tables={name: table.rows for name, table in output.tables.items()},
            tree=list(zip(tokens, context.tree.leaves.tolist(), strict=False)),
            notes=results.notes,
        )

    return run
