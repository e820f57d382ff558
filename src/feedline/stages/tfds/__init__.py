"""The stages of `from_tfds`."""
