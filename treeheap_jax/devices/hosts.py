"""A run over several hosts. Each counts its share of the corpus, and process 0 does the rest alone."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.experimental import multihost_utils

from ..errors import InputError, IntegrityError

_JOIN_SECONDS = 300
_HEARTBEAT_SECONDS = 30
_BLOCK_CELLS = 1 << 22


class _ShareDone(Exception):
    """Ends the run of a process that only counts."""


@dataclass(frozen=True)
class Hosts:
    """This process's place among those that share a run. By default it is alone."""

    coordinator: str | None = None
    processes: int = 1
    process_id: int = 0

    def __post_init__(self) -> None:
        host, _, port = (self.coordinator or "").rpartition(":")
        if (self.processes > 1) != bool(self.coordinator):
            raise InputError("Several hosts need both `coordinator=HOST:PORT` and `processes=2` or more.")
        if self.process_id >= self.processes:
            raise InputError(f"`process_id` counts from 0, so it must be below `processes={self.processes}`.")
        if self.coordinator and not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise InputError(f"`coordinator={self.coordinator}` is not of the form HOST:PORT.")

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Connects the processes. All but process 0 leave the block as soon as the counts are added up."""
        if self.processes > 1:
            jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
            jax.distributed.initialize(
                self.coordinator,
                self.processes,
                self.process_id,
                cluster_detection_method="deactivate",
                coordinator_bind_address=self.coordinator,
                initialization_timeout=_JOIN_SECONDS,
                heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
                shutdown_timeout_seconds=_HEARTBEAT_SECONDS,
            )
        try:
            yield
        except _ShareDone:
            return

    def add_up(self, tables: Sequence[np.ndarray], inputs: Any) -> None:
        """Turns each host's int64 counts into the totals, in place. `inputs` must be equal on all hosts.

        This is the last thing that the hosts do together: it returns only on process 0.
        """
        if self.processes == 1:
            return
        mark = np.frombuffer(hashlib.sha256(json.dumps(inputs).encode()).digest(), np.int64)
        try:
            with _stdout_to_stderr():
                agreed = (_gather(mark) == mark).all()
                if agreed:
                    for table in tables:
                        _sum_over_hosts(table.reshape(-1))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise IntegrityError(
                f"Lost contact with another process ({error}). Start all of them again."
            ) from None
        jax.distributed.shutdown()
        jax.extend.backend.clear_backends()
        if not agreed:
            raise InputError(
                "The processes differ in their corpus, tokenizer or settings. Give all of them the same."
            )
        if self.process_id:
            raise _ShareDone


def _sum_over_hosts(cells: np.ndarray) -> None:
    for start in range(0, cells.size, _BLOCK_CELLS):
        block = cells[start : start + _BLOCK_CELLS]
        block[:] = _gather(block).sum(0)


def _gather(values: np.ndarray) -> np.ndarray:
    # As pairs of int32, because JAX would truncate int64.
    return np.ascontiguousarray(multihost_utils.process_allgather(values.view(np.int32))).view(np.int64)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Gloo logs its connections to standard output, which is for tables."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
