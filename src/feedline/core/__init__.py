"""Chunks, element structure, the stage and cursor protocols, keyed randomness and errors."""
