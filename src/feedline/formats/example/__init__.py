"""Examples, SequenceExamples and tensors, as TensorFlow encodes them."""
