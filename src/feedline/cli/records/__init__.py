"""Describing, checking, writing and exporting TFRecord files."""
