"""Turning the elements of any format into records."""
