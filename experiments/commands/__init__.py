"""The commands that are not experiments. Each module has `define_flags(values)` and `main(values)`."""
