"""Starts `treeheap` and `python -m treeheap_experiments`."""

import sys

from treeheap_jax import allocator

from .process import signals


def main() -> None:
    if sys.platform == "win32":
        print(
            "treeheap: Windows is not supported. Use WSL, which `wsl --install` sets up, or Linux or macOS.",
            file=sys.stderr,
        )
        sys.exit(2)
    if {"sentence", "translation"} & set(sys.argv[1:3]):  # Also as the subject of a sweep.
        allocator.use_one_heap()
    signals.watch()  # Before anything that is slow to import, so that Ctrl-C works from the start.
    from . import cli

    cli.main()


if __name__ == "__main__":
    main()
