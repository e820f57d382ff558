"""The stages of a pipeline, one operator a file."""
