"""The `treeheap` command. It turns flags into the library's configs, and results into tables and figures."""

from treeheap_jax.moved import keep_old_paths

_COMMANDS = (
    "calibration codec demo distortion gpu_check numerics occurrence posterior predict pyramid report verify"
)

keep_old_paths(
    __name__,
    {name: f".commands.{name}" for name in _COMMANDS.split()}
    | {
        "codec_claims": ".claims.codec",
        "hosts": "treeheap_jax.devices.hosts",
        "numerics_cases": "treeheap_jax.experiments.numerics_cases",
        "plots": ".figures.plots",
        "prepare": "treeheap_jax.experiments.prepare",
        "probes": "treeheap_jax.models.kinds",
        "reader_cases": "treeheap_jax.readers.catalogue",
        "reader_claims": ".claims.calibration",
        "results": ".output.rows",
        "run": ".experiment",
        "runtime": ".process.runtime",
        "sweep": "treeheap_jax.experiments.codec_training",
        "terminal": ".output.terminal",
        "tree_figure": ".figures.tree",
        "workdir": "treeheap_jax.storage.workdir",
    },
)
