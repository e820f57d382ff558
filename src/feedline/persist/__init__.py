"""What outlives a process: checkpoints, fingerprints, cache keys, segments and migrations."""
