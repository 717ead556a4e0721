"""What a command prints and writes: tables, sentences, TensorBoard curves and vector files."""
