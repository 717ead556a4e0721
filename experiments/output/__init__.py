"""Formats what a command prints and writes: tables, sentences and TensorBoard curves."""
