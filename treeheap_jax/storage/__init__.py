"""What is kept on disk: checkpoints, results and workdirs. Every format carries a version."""
