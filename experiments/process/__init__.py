"""Sets up what concerns the whole process: signals, logging, the compile cache and users' modules."""
