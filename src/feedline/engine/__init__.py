"""What every stage stands on: stages, cursors, positions, passes, ranks and keyed randomness."""
