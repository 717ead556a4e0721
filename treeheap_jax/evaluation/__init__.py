"""How good a result is: measures, intervals, and comparisons with a rival or a reference."""
