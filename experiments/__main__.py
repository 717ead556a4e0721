"""`python -m treeheap_experiments` is the same as `treeheap`."""

from .cli import main

main()
