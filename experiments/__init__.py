"""The `treeheap` command: one module per subcommand, with its flags, tables and figures."""
