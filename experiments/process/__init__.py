"""What concerns the whole process: signals, logging, the compile cache and users' modules."""
