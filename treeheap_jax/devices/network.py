"""Which addresses the processes of a run listen on.

Debian maps a host's own name to loopback, so a process that listens on that name cannot be reached. This
module uses JAX's private API, since the public one gives Gloo no address.
"""

import ipaddress
import socket

import jax.extend
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax

_REACHED_AT = "treeheap/address_of_process_0"
_A_WEEK_IN_MS = 7 * 24 * 3_600_000


def coordinator_addresses(coordinator: str, process_id: int) -> tuple[str, str]:
    """The address that this process connects to, and the one that process 0 listens on.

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


def own_address(coordinator: str, process_id: int, wait_seconds: int) -> str:
    """The IP address at which the other processes reach this one. Process 0 learns its own from process 1."""
    store = distributed.global_state.client
    assert store is not None
    if process_id == 0:
        return store.blocking_key_value_get(_REACHED_AT, 1_000 * wait_seconds)
    host, _, port = coordinator.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), wait_seconds) as connection:
        if process_id == 1:
            store.key_value_set(_REACHED_AT, connection.getpeername()[0])
        return connection.getsockname()[0]


def listen_for_cpu_collectives(address: str) -> None:
    """Call it before JAX computes anything. By itself Gloo would listen on the host's own name."""

    def cpu_backend() -> object:
        client = distributed.global_state.client
        return xla_bridge.make_cpu_client(client and _jax.make_gloo_tcp_collectives(client, hostname=address))

    jax.extend.backend.register_backend_factory("cpu", cpu_backend, priority=0, fail_quietly=False)


def wait_for_all(name: str) -> None:
    """Waits as long as the others live. Gloo would wait only 30 seconds for a slower host to connect."""
    client = distributed.global_state.client
    assert client is not None
    client.wait_at_barrier(name, _A_WEEK_IN_MS)
