"""Shares a run between hosts, which meet, count or train together, and part. Process 0 does the rest alone.

This needs private parts of JAX and Orbax. They are imported where they are used, so a run on one host works
whatever becomes of them.
"""

import hashlib
import ipaddress
import json
import os
import re
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Shaped, UInt8

from ..errors import InputError, IntegrityError
from .choices import tuning
from .startup import start_devices

_JOIN_SECONDS = 300
_HEARTBEAT_SECONDS = 30
_BLOCK_CELLS = 1 << 22
_OF_CONTACT = re.compile("gloo|nccl|barrier|coordination", re.IGNORECASE)

_REACHED_AT = "treeheap/address_of_process_0"
_A_WEEK_IN_MS = 7 * 24 * 3_600_000


class LostContact(IntegrityError):
    """Another process has died, or cannot be reached."""


class _ShareDone(Exception):
    """Ends the run of a process other than 0."""


@dataclass(frozen=True)
class Hosts:
    """Holds this process's place among those that share a run. By default it is alone."""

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
        """Connects the processes. All but process 0 leave the block as soon as the shared work is done."""
        saves = self.coordinator and self.process_id == 0
        with suppress(_ShareDone), self.in_contact():
            if self.coordinator:
                self._connect(self.coordinator)
            with _saving_without_the_coordinator() if saves else nullcontext():
                yield

    def _connect(self, coordinator: str) -> None:
        address, bind_address = _coordinator_addresses(coordinator, self.process_id)
        jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
        jax.distributed.initialize(
            address,
            self.processes,
            self.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=bind_address,
            initialization_timeout=_JOIN_SECONDS,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=_HEARTBEAT_SECONDS,
        )
        _listen_for_cpu_collectives(_reachable_address(coordinator, self.process_id))
        start_devices()  # The hosts list their devices now, since none waits long for another to do so.

    @contextmanager
    def in_contact(self) -> Iterator[None]:
        """Turns a failure of the connection within the block into `LostContact`."""
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if self.processes == 1 or isinstance(error, InputError) or not _OF_CONTACT.search(str(error)):
                raise
            cause = str(error).partition("\n")[0]
            raise LostContact(
                f"Lost contact with another process ({cause}). Start all of them again to go on."
            ) from None

    def meet(self, inputs: Any) -> None:
        """Begins the shared work, once in a run. `inputs` must be equal on all hosts, as JSON."""
        if self.processes == 1:
            return
        if not jax.distributed.is_initialized():
            raise InputError("With several `processes`, run it within `with execution.hosts.joined():`.")
        described = json.dumps([inputs, jax.__version__, jax.local_devices()[0].platform])
        mark = np.frombuffer(hashlib.sha256(described.encode()).digest(), np.uint8)
        _coordinator_client().wait_at_barrier("meet", _A_WEEK_IN_MS)  # Gloo would wait only 30 seconds.
        with _stdout_to_stderr():  # The first use of each set of devices opens its connections.
            agreed = (_gather(mark, _one_device_of_each_host()) == mark).all()
            _gather(mark, jax.devices())
        if tuning().collectives_notice_a_death or not agreed:
            jax.distributed.shutdown()  # After a death the coordinator would abort the rest unsaved.
        if not agreed:
            raise InputError(
                "The processes differ in their corpus, tokenizer, settings, version of JAX or kind of "
                "device. Give all of them the same."
            )

    def part(self) -> None:
        """Ends the shared work. It returns only on process 0, which is alone from then on."""
        if self.processes == 1:
            return
        self.gather(np.array(True))  # No process hangs up while another still receives.
        jax.distributed.shutdown()
        jax.extend.backend.clear_backends()
        if self.process_id:
            raise _ShareDone

    def gather(self, values: Shaped[np.ndarray, "*shape"]) -> Shaped[np.ndarray, "processes *shape"]:
        if self.processes == 1:
            return values[None]
        as_bytes = values.reshape(-1).view(np.uint8)  # JAX would truncate int64.
        gathered = _gather(as_bytes, _one_device_of_each_host())
        return gathered.view(values.dtype).reshape(self.processes, *values.shape)

    def from_first(self, arrays: Any) -> Any:
        """Returns process 0's values of a pytree, whose shapes are equal on all hosts."""
        return jax.tree.map(lambda array: self.gather(np.asarray(array))[0].copy(), arrays)

    def add_up(self, tables: Sequence[np.ndarray], inputs: Any) -> None:
        """Turns each host's int64 counts into the totals, in place. `inputs` must be equal on all hosts.

        This is all that the hosts do together: it returns only on process 0.
        """
        if self.processes == 1:
            return
        self.meet(inputs)
        for cells in (table.reshape(-1) for table in tables):
            for start in range(0, cells.size, _BLOCK_CELLS):
                block = cells[start : start + _BLOCK_CELLS]
                block[:] = self.gather(block).sum(0)
        self.part()


def _one_device_of_each_host() -> list[Any]:
    return [jax.local_devices(process)[0] for process in range(jax.process_count())]


def _gather(
    values: UInt8[np.ndarray, " bytes"], devices: Sequence[Any]
) -> UInt8[np.ndarray, "devices bytes"]:
    """Returns every device's bytes. JAX's `process_allgather` would need as many devices on every host."""
    mesh = Mesh(np.array(devices), ("devices",))
    by_device = NamedSharding(mesh, PartitionSpec("devices"))
    rows = jax.make_array_from_callback((mesh.size, len(values)), by_device, lambda _: values[None])
    return np.asarray(jax.jit(_unchanged, out_shardings=NamedSharding(mesh, PartitionSpec()))(rows))


def _unchanged(rows: jax.Array) -> jax.Array:
    return rows


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Moves Gloo's log of its connections off standard output, which is for tables."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _coordinator_addresses(coordinator: str, process_id: int) -> tuple[str, str]:
    """Returns the address that this process connects to, and the one that process 0 listens on.

    A name stands for every interface. An IP address and `localhost` stand for themselves.
    """
    host, _, port = coordinator.rpartition(":")
    if not _is_name(host):
        return coordinator, coordinator
    return coordinator if process_id else f"localhost:{port}", f"[::]:{port}"


def _is_name(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host != "localhost"
    return False


def _reachable_address(coordinator: str, process_id: int) -> str:
    """Returns the IP address at which the others reach this process. Process 1 tells process 0."""
    store = _coordinator_client()
    if process_id == 0:
        return store.blocking_key_value_get(_REACHED_AT, 1_000 * _JOIN_SECONDS)
    host, _, port = coordinator.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), _JOIN_SECONDS) as connection:
        if process_id == 1:
            store.key_value_set(_REACHED_AT, connection.getpeername()[0])
        return connection.getsockname()[0]


def _listen_for_cpu_collectives(address: str) -> None:
    """Makes Gloo listen on this address. It would take the host's name, which Debian maps to loopback."""
    from jax._src import xla_bridge
    from jax._src.lib import _jax

    def cpu_backend() -> object:
        client = _coordinator_client()
        return xla_bridge.make_cpu_client(client and _jax.make_gloo_tcp_collectives(client, hostname=address))

    jax.extend.backend.register_backend_factory("cpu", cpu_backend, priority=0, fail_quietly=False)


def _coordinator_client() -> Any:
    """Returns JAX's connection to the coordinator, or None once that has been shut down."""
    from jax._src import distributed

    return distributed.global_state.client


@contextmanager
def _saving_without_the_coordinator() -> Iterator[None]:
    """Keeps the signals between Orbax's threads within this process, for which Orbax has no option.

    Among several hosts it would send them through JAX's coordinator, which `meet` may have shut down.
    """
    from orbax.checkpoint._src.futures import signaling_client

    usual, local = signaling_client.get_signaling_client, signaling_client.ThreadSafeKeyValueSignalingClient()
    signaling_client.get_signaling_client = lambda: local
    try:
        yield
    finally:
        signaling_client.get_signaling_client = usual
