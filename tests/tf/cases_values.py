"""Dtypes, shapes, and tensors with their operators."""

from tests.tf.harness import fails

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128 string"
VALUES = [
    "1", "2**40", "1.5", "True", "'é'", "b'a\\0'", "[]", "[[1, 2], [3, 4]]", "[1, 2.5]", "[1, 2**40]", "['a', b'b\\0']",
    "np.arange(3)", "np.float64(1)", "np.array(['a', 'bc'])", "[np.float64(1), np.float64(2)]",
    "range(3)", "(1, 2)", "[tf.convert_to_tensor(1, tf.int64), 2]", "[[tf.convert_to_tensor('a')], ['b']]",
    "tf.TensorShape([2, 3])", "1, tf.float64", "0.1, tf.float64", "[1, 2], 'uint8'", "np.ones(2), tf.float32",
    "1.5, dtype_hint=tf.int32", "1, dtype_hint=tf.int64", "[], tf.string",
]  # fmt: skip
PIXELS, WHOLE, REAL = (f"tf.convert_to_tensor([7, 200], tf.{name})" for name in ("uint8", "int32", "float32"))
RAGGED = "tf.RaggedTensor.from_row_lengths([1, 2, 3, 4], [1, 0, 3])"
GRID = "tf.convert_to_tensor([[1, 2], [3, 4]])"

CASES = [
    *(
        f"[(t, t.is_integer, t.is_floating, t.is_bool, t.is_unsigned, t == '{name}') for t in [tf.{name}]]"
        for name in DTYPES.split()
    ),
    "tf.uint8.max, tf.int64.min, tf.float32.max, tf.float32 == np.float32, isinstance(tf.int8, tf.DType)",
    "[tf.as_dtype(t) for t in ('string', 'float', np.int16, np.dtype('U2'), float, bool)]",
    *(f"tf.convert_to_tensor({value})" for value in VALUES),
    *(fails(f"tf.convert_to_tensor({value})") for value in ("1.5, tf.int32", "[[1], [2, 3]]", "None", "'a', tf.int32")),
    *(
        f"{x} {sign} 3, 9 {sign} {x}"
        for x in (WHOLE, REAL)
        for sign in ["+", "-", "*", "/", "//", "%", "<", "<=", ">", ">=", "==", "!="]
    ),
    f"{PIXELS} - 128, {PIXELS} / 255, {REAL} ** 2, -{REAL}, abs({WHOLE}), ({WHOLE} > 9) & ~({WHOLE} > 300)",
    f"{REAL} * np.array([0.5, 2.0]), np.array([0.5, 2.0]) * {REAL}, np.float64(2) * {REAL}, {REAL} - [1, 2]",
    fails(f"{WHOLE} * 0.5"),
    fails(f"{WHOLE} + {REAL}"),
    "tf.convert_to_tensor('a') == 'a', tf.convert_to_tensor(['a', 'b']) != b'b', tf.convert_to_tensor('a') + '/b'",
    f"{GRID}[0], {GRID}[:, -1], {GRID}[..., None], {GRID}[{GRID}[0, 0]], {GRID}[{GRID} > 1], list({GRID})",
    f"{GRID}.shape, {GRID}.shape.as_list(), {GRID}.shape[0], {GRID}.shape == (2, 2), {GRID}.numpy(), len({GRID})",
    f"int({GRID}[0, 1]), float({REAL}[0]), f'{{{REAL}[0]:.1f}}', str({WHOLE}), isinstance({GRID}, tf.Tensor)",
    f"{GRID}.set_shape([None, 2]), {GRID}.get_shape().ndims, tf.convert_to_tensor(['a'])[0].numpy()",
    fails(f"{GRID}.set_shape([3, 2])"),
    "[(s.rank, s[1:], s + [3], s.is_fully_defined(), s.num_elements()) for s in map(tf.TensorShape, ([None, 2], 3))]",
    "tf.TensorShape(None), tf.TensorShape([None, 2]).merge_with([3, None]), [1] + tf.TensorShape([])",
    f"[(r, r.shape, r.row_lengths(), r.to_list(), r[2], r[1:], r[:, :2], r[:, -1:], r * 2) for r in [{RAGGED}]]",
    f"{RAGGED}.to_tensor(), {RAGGED}.to_tensor(-1, shape=[None, 2]), {RAGGED}.to_sparse(), {RAGGED}.nrows()",
    f"tf.RaggedTensor.from_row_splits({RAGGED}, [0, 1, 3]).to_sparse()",
    f"({RAGGED} > 1) & ({RAGGED} < 4), 9 - {RAGGED}, {RAGGED}.value_rowids(), {RAGGED}.bounding_shape(1)",
    *(
        f"[(r.bounding_shape(), [r.merge_dims(a, b) for a in range(3) for b in (a, 2, -1)]) for r in [{rows}]]"
        for rows in (
            f"tf.RaggedTensor.from_row_splits({RAGGED}, [0, 1, 3])",
            "tf.RaggedTensor.from_row_lengths(np.arange(12).reshape(3, 2, 2), [2, 0, 1])",
        )
    ),
    "[tf.RaggedTensor.from_tensor([[0, 1, 0], [0, 0, 0]], *cut) for cut in ([], [[5, -1]], [None, 0])]",
    "tf.RaggedTensor.from_tensor([[['a', ''], ['', '']]], padding=['', ''])",
    "[tf.RaggedTensor.from_value_rowids([1, 2, 3], [0, 0, 2], rows) for rows in (None, 5)]",
    *(fails(f"tf.RaggedTensor.from_value_rowids([1, 2], {rows})") for rows in ("[1, 0]", "[-1, 0]", "[0, 2], 2")),
    f"tf.RaggedTensor.from_sparse({RAGGED}.to_sparse())",
    fails("tf.RaggedTensor.from_sparse(tf.sparse.from_dense([[0, 1]]))"),
    f"[tf.is_tensor(x) for x in ({GRID}, {RAGGED}, np.ones(1))], tf.executing_eagerly()",
    f"{GRID}.shape.with_rank_at_least(2)",
    fails(f"{GRID}.shape.with_rank_at_least(3)"),
    "[(c.input_pipeline_id, c.get_per_replica_batch_size(8)) for c in [tf.distribute.InputContext(2, 1, 4)]]",
    fails("tf.distribute.InputContext(num_replicas_in_sync=3).get_per_replica_batch_size(8)"),
    "[(each.name, each.value) for each in tf.data.experimental.AutotuneAlgorithm]",
    "[(s, s.shape, s.dtype, s.with_values([1.5])) for s in [tf.SparseTensor([[0, 1]], ['a'], [2, 2])]]",
]
