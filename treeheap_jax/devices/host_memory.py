"""How much memory this process may take."""

from contextlib import suppress
from pathlib import Path

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def host_memory() -> int:
    """In bytes: the machine's, or less under the limit of a container or of a cluster's job."""
    limits = [psutil.virtual_memory().total]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        own, name = Path(group.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # It has no limit.
                limits.append(int((_GROUPS / controllers / folder / name).read_text()))
    return min(limits)
