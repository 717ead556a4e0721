"""The experiment that holds JAX to the float64 reference."""
