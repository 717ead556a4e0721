"""Where `treeheap` and `python -m treeheap_experiments` start."""

from .process import signals


def main() -> None:
    signals.watch()  # Before anything that is slow to import, so that Ctrl-C works from the start.
    from . import cli

    cli.main()


if __name__ == "__main__":
    main()
