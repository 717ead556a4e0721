"""What a command prints and writes: tables, TensorBoard curves and the report's page."""
