"""Filling batches and rows up to a number of tokens."""
