"""Checks and rewrites of a recipe, which go by what its stages declare."""
