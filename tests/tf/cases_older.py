"""`tf.compat.v1`."""

import numpy as np

from tests.tf.harness import near

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 3), np.uint8)
V1 = "tf.compat.v1"


def record_files(tf):
    options = tf.compat.v1.python_io.TFRecordOptions(tf.compat.v1.python_io.TFRecordCompressionType.ZLIB)
    with tf.compat.v1.python_io.TFRecordWriter("./a", options) as writer:
        writer.write(b"one")
    return list(tf.compat.v1.python_io.tf_record_iterator("./a", options)), tf.compat.v1.gfile.Glob("./*")


def iterating(tf):
    ds = tf.compat.v1.data.Dataset.from_tensor_slices({"x": [[1, 2]]})
    first = tf.compat.v1.data.make_one_shot_iterator(ds).get_next()
    return first, tf.compat.v1.data.get_output_shapes(ds), tf.compat.v1.data.get_output_types(ds)


CASES = [
    record_files,
    iterating,
    f"{V1}.to_float(1), {V1}.to_int32(1.5), {V1}.to_int64([True])",
    f"{V1}.py_func(np.sqrt, [tf.constant(4.0)], tf.float32)",
    f"{V1}.enable_eager_execution()",
    f"{V1}.where([True, False], np.ones((2, 2)), np.zeros((2, 2))), {V1}.where([True, False])",
    f"[{V1}.string_split(['a b,,c ', '', ' '], *more) for more in ([], [', '], [',', False], [''])]",
    f"{V1}.string_split(['a,b'], delimiter=',', result_type='RaggedTensor')",
    f"{V1}.strings.split('a b'), {V1}.strings.split(['a,,b', ''], ',', result_type='RaggedTensor')",
    *(
        near(f"[{V1}.image.{name}(IMAGES, size{more}) for size in ([3, 4], [9, 11], [1, 7])]", atol=1e-3)
        for name in ("resize_bilinear", "resize_nearest_neighbor")
        for more in ("", ", align_corners=True", ", half_pixel_centers=True")
    ),
    near(
        f"[{V1}.image.resize(IMAGES[0], [3, 4], method) for method in (0, 1, {V1}.image.ResizeMethod.AREA)]", atol=1e-3
    ),
    f"{V1}.image.resize_images(IMAGES, [5, 7])",
]
