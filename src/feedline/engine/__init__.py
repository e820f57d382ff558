"""The core of the engine: stages, cursors, positions, passes, ranks and keyed randomness."""
