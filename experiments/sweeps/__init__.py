"""A sweep: its grid of trials, the workers that run them, and the table that sums them up."""
