from collections import defaultdict
from functools import cache
from types import SimpleNamespace

import pytest

from treeheap_experiments import catalog, cli, flags
from treeheap_jax import trees
from treeheap_jax.experiments import Execution


@pytest.fixture(scope="session")
def without_workdir(treeheap, tmp_path_factory):
    """Runs a small command in the library alone, which spares its checkpoints and figures.

    It gives the run's settings as its models record them, its tables' rows, its notes and its tree.tsv.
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
        tree_file = tmp_path_factory.mktemp("tree") / "tree.tsv"
        trees.write_tree(tree_file, context.tree, context.vocabulary, context.tokenizer)
        return SimpleNamespace(
            flags=context.config.record(),
            tables={name: table.rows for name, table in output.tables.items()},
            tree=tree_file.read_bytes(),
            notes=results.notes,
        )

    return run
