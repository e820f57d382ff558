"""Checks and rewrites a recipe, using the properties that its stages declare."""
