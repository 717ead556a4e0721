"""Starts `treeheap` and `python -m treeheap_experiments`."""

import sys

from treeheap_jax import allocator

from .catalog import EXPERIMENTS
from .process import signals


def main() -> None:
    if sys.platform == "win32":
        print(
            "treeheap: Windows is not supported. Use WSL, which `wsl --install` sets up, or Linux or macOS.",
            file=sys.stderr,
        )
        sys.exit(2)
    named = sys.argv[1:3]  # The command, or the subject of a sweep.
    if any(listing.one_heap for name, listing in EXPERIMENTS.items() if name in named):
        allocator.use_one_heap()
    signals.watch()  # Before anything that is slow to import, so that Ctrl-C works from the start.
    from . import cli

    cli.main()


if __name__ == "__main__":
    main()
