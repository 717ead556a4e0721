"""One experiment from start to finish: it gathers tables, claims and checkpoints, then publishes them."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from treeheap_jax import checkpoints
from treeheap_jax.errors import IntegrityError

from . import hosts, plots, probes, terminal
from . import results as stored
from .flags import Config, flagfile, recorded
from .results import Row, Tables
from .workdir import Workdir, open_workdir

_log = logging.getLogger(__name__)

OPENINGS = "sealed_openings.log"


class Run:
    def __init__(self, experiment: str, config: Config, workdir: Workdir, cache_dir: Path) -> None:
        self.config, self.workdir, self.cache_dir = config, workdir, cache_dir
        self.results = stored.new_results(experiment, recorded(config))
        self.data: dict[str, Any] = self.results["data"]
        self._shown: list[tuple[str, list[Row], Sequence[str] | None]] = []

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        self.results["seconds"][name] = self.results["seconds"].get(name, 0) + seconds
        _log.info("%s: %.1f s", name, seconds)

    def table(self, name: str, rows: Sequence[Row]) -> list[Row]:
        self.results["tables"][name] = stored.plain(rows)
        return self.results["tables"][name]

    def show(self, title: str, rows: Sequence[Row], columns: str | None = None) -> None:
        """Prints these rows, or some of their columns, once the results are safe."""
        self._shown.append((title, stored.plain(rows), columns.split() if columns else None))

    def check(self, name: str, passed: Any) -> None:
        """An integrity check. It fails the run if any call with this name is false."""
        self.results["checks"][name] = self.results["checks"].get(name, True) and bool(passed)

    def claim(self, name: str, statement: str, holds: Any, **figures: Any) -> None:
        self.results["claims"][name] = stored.plain({"holds": bool(holds), "statement": statement, **figures})

    def save(self, name: str, arrays: Mapping[str, Any], about: Mapping[str, Any]) -> tuple[str, bool]:
        """Writes a checkpoint. Returns its hash, and whether the reloaded one computes the same bytes."""
        arrays = {key: np.asarray(array) for key, array in arrays.items()}
        arrays[probes.OUTPUT] = probes.compute(arrays, about)
        reloaded = checkpoints.save(self.workdir.out / "checkpoints" / name, arrays, about)
        exact = probes.compute(reloaded.arrays, reloaded.about).tobytes() == arrays[probes.OUTPUT].tobytes()
        self.check("reload_exact", exact)
        self.results["checkpoints"][name] = reloaded.sha256
        return reloaded.sha256, exact

    def open_sealed(self) -> None:
        """Records an opening before anything sealed is scored. No later run erases the record."""
        with (self.workdir.root / OPENINGS).open("a", encoding="utf-8", errors="backslashreplace") as log:
            when = datetime.now(UTC).isoformat(timespec="seconds")
            log.write(
                f"{when}\t{self.results['experiment']}\t{' '.join(flagfile(self.config).splitlines())}\n"
            )

    def finish(self, figures: Callable[[Tables], dict[str, Figure]]) -> None:
        root, out, tables = self.workdir.root, self.workdir.out, self.results["tables"]
        if (root / OPENINGS).exists():
            self.data["sealed_openings"] = (root / OPENINGS).read_bytes().count(b"\n")
        with self.stage("figures"):
            for name, figure in figures(tables).items():
                (out / f"{name}.png").write_bytes(plots.png(figure))
        for name, rows in tables.items():
            stored.write_csv(out / f"{name}.csv", rows)
        (out / "flags.txt").write_text(flagfile(self.config), encoding="utf-8", errors="surrogateescape")
        self.results["environment"] = stored.environment()
        self.workdir.publish(self.results)
        for shown in self._shown:
            terminal.print_table(*shown)
        terminal.print_claims(self.results["claims"])
        _log.info("Results are in %s", root)
        if failed := [name for name, passed in self.results["checks"].items() if not passed]:
            raise IntegrityError(f"Failed checks: {', '.join(failed)}. See {root / stored.NAME}.")


def run_experiment(
    name: str, config: Config, body: Callable[[Run], None], figures: Callable[[Tables], dict[str, Figure]]
) -> None:
    temporary = Path(tempfile.mkdtemp(prefix="treeheap-"))
    cache_dir = Path(config.cache_dir).expanduser() if config.cache_dir else temporary
    try:
        with open_workdir(
            config.workdir if hosts.writes(config) else str(temporary), config.overwrite
        ) as workdir:
            run = Run(name, config, workdir, cache_dir)
            workdir.admit(run.results)
            with hosts.joined(config):
                body(run)
                run.finish(figures)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
