"""A run over several hosts. Each counts its share of the corpus, and process 0 does the rest alone."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.experimental import multihost_utils

from treeheap_jax.errors import InputError, IntegrityError

from .flags import Config

_JOIN_SECONDS = 300
_HEARTBEAT_SECONDS = 30
_BLOCK_CELLS = 1 << 22


class _ShareDone(Exception):
    """Ends the run of a process that only counts."""


def _several(config: Config) -> bool:
    return "processes" in config and config.processes > 1


def writes(config: Config) -> bool:
    """Whether this process writes the workdir."""
    if "processes" in config:
        host, _, port = (config.coordinator or "").rpartition(":")
        if _several(config) != bool(config.coordinator):
            raise InputError("Several hosts need both --coordinator=HOST:PORT and --processes=2 or more.")
        if config.process_id >= config.processes:
            raise InputError(
                f"--process_id counts from 0, so it must be below --processes={config.processes}."
            )
        if config.coordinator and not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise InputError(f"--coordinator={config.coordinator} is not of the form HOST:PORT.")
    return not _several(config) or config.process_id == 0


def share(config: Config) -> tuple[int, int]:
    return (config.process_id, config.processes) if _several(config) else (0, 1)


@contextmanager
def joined(config: Config) -> Iterator[None]:
    if _several(config):
        jax.distributed.initialize(
            config.coordinator,
            config.processes,
            config.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=config.coordinator,
            initialization_timeout=_JOIN_SECONDS,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    try:
        yield
    except _ShareDone:
        return


def add_up(config: Config, tables: Sequence[np.ndarray], inputs: Any) -> None:
    """Turns each host's int64 counts into the totals, in place. `inputs` must be equal on all hosts.

    This is the last thing that the hosts do together: it returns only on process 0.
    """
    if not _several(config):
        return
    mark = np.frombuffer(hashlib.sha256(json.dumps(inputs).encode()).digest(), np.int64)
    try:
        with _stdout_to_stderr():
            agreed = (_gather(mark) == mark).all()
            for flat in [table.reshape(-1) for table in tables] if agreed else []:
                for start in range(0, flat.size, _BLOCK_CELLS):
                    block = flat[start : start + _BLOCK_CELLS]
                    block[:] = _gather(block).sum(0)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise IntegrityError(
            f"Lost contact with another process ({error}). Start all of them again."
        ) from None
    jax.distributed.shutdown()
    jax.extend.backend.clear_backends()
    if not agreed:
        raise InputError(
            "The processes differ in their corpus, tokenizer or flags. Give all of them the same."
        )
    if not writes(config):
        raise _ShareDone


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
