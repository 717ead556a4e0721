"""The `treeheap` command. It turns flags into the library's configs, and results into tables and figures."""
