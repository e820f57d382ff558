"""Runs a simple function once for a chunk, on its columns, where that surely gives what a call for each row would."""
