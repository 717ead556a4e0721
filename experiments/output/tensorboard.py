"""Writes TensorBoard's event files: each step's loss while a model trains, and its curve by epoch after."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from treeheap_jax.experiments.results import Curve
from treeheap_jax.storage.replacing import set_aside
from treeheap_jax.training import Steps
from treeheap_jax.training.monitor import Watch


class _EventFile:
    """Writes in the caller's thread, since `SummaryWriter` hangs once a full disk has ended its own."""

    def __init__(self, folder: Path, suffix: str) -> None:
        # tensorboardX imports PyTorch if that is installed, at half a gigabyte. Only training pays for it.
        from tensorboardX import record_writer, summary
        from tensorboardX.proto import event_pb2

        folder.mkdir(parents=True, exist_ok=True)
        self._events, self._scalar = event_pb2, summary.scalar
        path = folder / f"events.out.tfevents.{time.time():.0f}.{suffix}"
        self._writer = record_writer.RecordWriter(str(path))
        self._write(file_version="brain.Event:2")

    def restart_at(self, step: int) -> None:
        """Tells TensorBoard to forget what earlier files say from this step on."""
        self._write(step=step, session_log=self._events.SessionLog(status=self._events.SessionLog.START))

    def add(self, tag: str, first_step: int, values: Iterable[float]) -> None:
        for step, value in enumerate(values, first_step):
            if math.isfinite(value):
                self._write(step=step, summary=self._scalar(tag, value))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _write(self, **fields: Any) -> None:
        self._writer.write(self._events.Event(wall_time=time.time(), **fields).SerializeToString())


def write_curve(folder: Path, curve: Curve) -> None:
    with closing(_EventFile(folder, "treeheap")) as file:
        for tag, values in curve._asdict().items():
            file.add(tag, 1, values)


@contextmanager
def watching(root: Path) -> Iterator[Watch]:
    """Yields a function that logs steps at once, in the folder below `root` that is named as their model."""
    files: dict[Path, _EventFile] = {}

    def write(steps: Steps) -> None:
        folder = root / f"{steps.job.replace('=', '').replace(' ', '-')}-seed{steps.seed}"
        if folder not in files:
            for path in (root, folder):
                if path.is_symlink() or path.is_file():
                    set_aside(path)
            files[folder] = stack.enter_context(closing(_EventFile(folder, f"steps.{os.getpid()}")))
            files[folder].restart_at(steps.first)
        files[folder].add("steps/loss", steps.first, steps.losses)
        files[folder].add("steps/dev_nll", steps.first + len(steps.losses) - 1, [steps.dev])

    with ExitStack() as stack:
        yield write
