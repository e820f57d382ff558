"""Reading and writing TFRecord files."""
