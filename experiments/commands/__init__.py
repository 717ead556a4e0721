"""One module for each command. It has `define_flags(values)` and `main(values)`."""
