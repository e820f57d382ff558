"""The files of caches and saved datasets."""
