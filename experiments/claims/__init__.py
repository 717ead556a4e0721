"""The claims of each experiment, judged on its results. Each module has `judge`."""
