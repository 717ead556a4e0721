"""The commands that are not experiments. Each has `define_flags(values)` and `main(values)`."""
