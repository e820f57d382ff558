"""Paths and URLs, retries, compression and indexes. Nothing here knows a file format."""
