"""The stages of a pipeline, one family a file."""
