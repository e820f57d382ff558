"""Making, shaping and picking from tensors, arithmetic, and control flow."""

import numpy as np

from tests.tf.harness import fails, near

CUBE = np.arange(24, dtype=np.int32).reshape(2, 3, 4) * 7 % 11 - 3
REAL = np.array([[-2.5, -0.5, 0.0], [0.5, 1.5, 9.25]], np.float32)
ROWS = "tf.RaggedTensor.from_row_lengths([1, 2, 3, 4], [1, 0, 3])"
ON_FLOATS = """tf.abs tf.acos tf.asin tf.atan tf.cos tf.exp tf.floor tf.negative tf.round tf.sigmoid tf.sign tf.sin
tf.sqrt tf.square tf.tan tf.tanh tf.math.ceil tf.math.expm1 tf.math.is_finite tf.math.is_inf tf.math.is_nan tf.math.log
tf.math.log1p tf.math.reciprocal tf.math.rsqrt tf.math.softmax tf.math.l2_normalize tf.norm tf.stop_gradient"""
ON_PAIRS = """tf.add tf.subtract tf.multiply tf.truediv tf.math.floordiv tf.math.mod tf.pow tf.maximum tf.minimum
tf.equal tf.not_equal tf.less tf.less_equal tf.greater tf.greater_equal tf.math.squared_difference"""
REDUCTIONS = "tf.reduce_sum tf.reduce_mean tf.reduce_prod tf.reduce_max tf.reduce_min"


def traced_branches(tf):
    @tf.function
    def branch(x):
        with tf.name_scope("branch"), tf.device("/cpu:0"), tf.control_dependencies([]):
            return [
                tf.cond(x > 1, lambda: (x + 1, 2.5), lambda: (x, 0.5)),
                tf.case([(x < 1, lambda: x), (x < 3, lambda: -x)], default=lambda: 7),
                tf.switch_case(x, [lambda: "a", lambda: "b"]),
                tf.switch_case(x, {0: lambda: 1}, default=lambda: 2),
                tf.while_loop(lambda i, total: i < x, lambda i, total: (i + 1, total * 2), [0, 1.0]),
                tf.while_loop(lambda i: True, lambda i: [i + 1], [0], maximum_iterations=x),
            ]

    return [branch(tf.constant(x)) for x in range(4)]


def python_functions(tf):
    @tf.py_function(Tout=tf.string)
    def shout(text):
        return text.numpy().decode().upper()

    return [
        shout(tf.constant("a")),
        tf.py_function(lambda a, b: (a + b, [0.5, 1]), [1, 2], [tf.int32, tf.float64]),
        tf.py_function(lambda: 1, [], [tf.int64]),
        tf.numpy_function(lambda a, text: (a * 2, text + b"!"), [REAL, tf.constant("a")], (tf.float32, tf.string)),
        tf.numpy_function(np.sum, [REAL], tf.float32),
    ]


def checks_that_pass(tf):
    tf.debugging.Assert(True, ["never"])
    tf.debugging.assert_equal([1, 1], 1)
    tf.debugging.assert_greater(2, 1)
    tf.debugging.assert_greater_equal(1, 1)
    tf.debugging.assert_less(1, 2)
    tf.debugging.assert_less_equal(1, 1)
    tf.debugging.assert_rank(REAL, 2)
    tf.print("shown", tf.constant(1))
    return tf.debugging.check_numerics(REAL, "real")


CASES = [
    "tf.constant(1), tf.constant(2, tf.float64, [2, 2]), tf.constant(['a', 'b'], shape=[2, 1]), tf.identity(REAL)",
    "tf.constant(REAL, tf.int32), tf.constant(CUBE, tf.float32), tf.constant([1.0, 2.0], tf.float16)",
    "[tf.cast(REAL, t) for t in (tf.int32, tf.bool, tf.float16, 'int64')], tf.cast(CUBE * 40, tf.uint8)",
    "tf.cast([True, False], tf.float32), tf.cast(0.1, tf.float64)",
    f"tf.cast({ROWS}, tf.float32), tf.cast(2**40, 'int64')",
    "[tf.cast(np.linspace(-300, 600, 64, dtype='f'), t) for t in (tf.uint8, tf.int8, tf.uint16)]",
    f"tf.cast({ROWS}.to_sparse(), tf.int64), tf.cast(x=1, dtype=tf.float32, name='x')",
    fails("tf.cast('1', tf.int32)"),
    "tf.saturate_cast(REAL * 99, tf.uint8), tf.saturate_cast(CUBE * 99, tf.int8), tf.saturate_cast(1e20, tf.int32)",
    "tf.bitcast(REAL, tf.int32), tf.bitcast(CUBE, tf.uint8), tf.bitcast(CUBE.astype('uint8'), tf.float32)",
    "tf.zeros([2, tf.constant(1)]), tf.zeros(2, tf.string)",
    "tf.ones((), tf.int64), tf.fill([2], 'a'), tf.fill([1], 1.5)",
    "tf.zeros_like(CUBE), tf.ones_like(REAL, tf.bool), tf.eye(2), tf.eye(2, 3, [1], tf.int32)",
    "tf.range(3), tf.range(1, 2, 0.25), tf.range(5, 0, -2)",
    "tf.range(tf.constant(2, tf.int64)), tf.range(2, dtype='float32')",
    "tf.range(0, 1, 0.1), tf.range(0, 0.3, 0.1, tf.float64), tf.range(0)",
    fails("tf.range(3, 1)"),
    "tf.linspace(0.0, 1.0, 5), tf.linspace(0, 1, 3)",
    "tf.meshgrid([1, 2], [3, 4, 5]), tf.meshgrid([1], [3, 4], indexing='ij')",
    "tf.one_hot(1, 3), tf.one_hot([0, -1, 3], 3, dtype=tf.int64), tf.one_hot(CUBE, 4, 5, -1, axis=1)",
    "tf.one_hot([1], 2, on_value=0.9, off_value=0.1), tf.one_hot([1], 2, 'y', 'n'), tf.one_hot(1, 2, True, False)",
    fails("tf.one_hot(1.0, 3)"),
    "tf.sequence_mask([1, 3]), tf.sequence_mask(2, 4, tf.float32)",
    f"tf.shape(CUBE), tf.shape(1, tf.int64), tf.size(CUBE), tf.size('a'), tf.rank(REAL), tf.shape({ROWS}.to_sparse())",
    "tf.reshape(CUBE, [tf.shape(CUBE)[0], -1]), tf.reshape([1], [])",
    "tf.reshape(REAL, -1), tf.ensure_shape(REAL, [None, 3])",
    fails("tf.reshape(CUBE, [5])"),
    fails("tf.ensure_shape(REAL, [3, 3])"),
    "tf.expand_dims(REAL, -1), tf.expand_dims('a', 0), tf.squeeze([[1]]), tf.squeeze([[1]], 0), tf.squeeze([[1]], [1])",
    "tf.transpose(CUBE), tf.transpose(CUBE, [2, 0, 1]), tf.broadcast_to([1, 2], [2, 2])",
    "tf.concat([[101], tf.constant([5], tf.int64), [102]], 0)",
    "tf.concat([REAL, REAL], -1), tf.concat([['a'], ['b']], 0)",
    f"tf.concat([[[7], [8], [9]], {ROWS}, {ROWS}], 1), tf.concat([{ROWS}, {ROWS}], 0), tf.size({ROWS})",
    fails("tf.concat([tf.constant([1]), tf.constant([1.0])], 0)"),
    "tf.stack([1, tf.constant(2)]), tf.stack([REAL, REAL], -1), tf.stack(['a', 'b']), tf.stack([1, 0.5]), tf.stack([])",
    "tf.unstack(CUBE, axis=1), tf.unstack(['a', 'b'], 2), tf.split(CUBE, 2, -1), tf.split(CUBE, [1, -1], 1)",
    fails("tf.split(CUBE, 3)"),
    fails("tf.split(CUBE, [1, 2])"),
    "tf.slice(CUBE, [0, 1, 1], [-1, 2, 0]), tf.tile(REAL, [2, 1]), tf.repeat(REAL, 2), tf.repeat(REAL, [0, 2], 0)",
    fails("tf.slice(REAL, [0, 2], [1, 2])"),
    "tf.reverse(CUBE, [0, -1]), tf.roll(CUBE, 1, 2), tf.roll(CUBE, [1, -1], [0, 1])",
    "[tf.pad(REAL, [[1, 0], [2, 1]], mode) for mode in ('CONSTANT', 'reflect', 'SYMMETRIC')]",
    "tf.pad([1], [[0, 3 - tf.size([1])]], constant_values=-1), tf.pad(['a'], [[1, 1]], constant_values='-')",
    fails("tf.pad([1], [[0, -1]])"),
    "tf.gather(CUBE, 1), tf.gather(CUBE, [[2], [0]], axis=1)",
    "tf.gather(['a', 'b'], 1), tf.gather(REAL, [2, 0], batch_dims=1)",
    f"tf.gather(CUBE, [[1], [3]], axis=2, batch_dims=1), tf.gather({ROWS}, [2, 0]), tf.gather(list('abcde'), {ROWS})",
    fails("tf.gather(REAL, -1)"),
    "tf.gather_nd(CUBE, [[0, 1], [1, 2]]), tf.gather_nd(CUBE, [1, 1, 1]), tf.gather_nd(CUBE, [[[1]], [[2]]], 1)",
    "tf.scatter_nd([[1], [1]], [2, 3], [3]), tf.tensor_scatter_nd_update(REAL, [[0, 1]], [7.0])",
    "tf.tensor_scatter_nd_add(REAL, [[1]], [[1.0, 2, 3]])",
    "tf.where(REAL > 0), tf.where(REAL > 0, tf.constant(REAL), 0)",
    "tf.where(True, 'a', 'b'), tf.where([True, False], 1, 2)",
    f"tf.where({ROWS} > 2, {ROWS}, 0), tf.boolean_mask(CUBE, CUBE > 2), tf.boolean_mask(CUBE, [True, False, True], 1)",
    "tf.sort(CUBE, 1), tf.sort(REAL, direction='DESCENDING')",
    "tf.argsort([3, 1, 3], direction='DESCENDING', stable=True)",
    "tf.math.top_k(CUBE, 2), tf.math.top_k(REAL).indices",
    "tf.unique(['b', 'a', 'b']), tf.unique_with_counts(CUBE.ravel())",
    "tf.searchsorted([1, 3, 5], [3, 6]), tf.searchsorted(REAL, [[0.0], [1.5]], 'right')",
    *(near(f"{name}(REAL)", 1e-6, 1e-6) for name in ON_FLOATS.split()),
    *(f"{name}(CUBE, 3), {name}(REAL, [1, 2, 3])" for name in ON_PAIRS.split()),
    "tf.divide(tf.constant(CUBE), 2), tf.math.divide_no_nan(1.0, REAL), tf.atan2(REAL, 1.0), tf.add_n([CUBE, CUBE])",
    "tf.abs(CUBE), tf.round(CUBE), tf.equal(['a', 'b'], 'a')",
    f"tf.add({ROWS}, {ROWS}), tf.maximum(0, tf.constant(REAL))",
    fails("tf.sqrt(CUBE)"),
    "tf.logical_and([True, False], True), tf.logical_or(False, False)",
    "tf.logical_not(True), tf.math.logical_xor(True, True)",
    "tf.clip_by_value(REAL, 0, 1), tf.clip_by_value(CUBE, -1, [1, 2, 3, 4])",
    "tf.matmul(REAL, REAL, transpose_b=True), tf.tensordot(REAL, [1.0, 2, 3], 1), tf.norm(REAL, 1, 1, True)",
    *(
        f"{name}(CUBE), {name}(CUBE, [0, 2]), {name}(REAL, -1, True), {name}(REAL[:0], 0), {name}({ROWS})"
        for name in REDUCTIONS.split()
    ),
    f"tf.reduce_sum({ROWS}, 1), tf.reduce_max({ROWS}, -1)",
    "tf.reduce_mean([-1, -2]), tf.reduce_sum(np.uint8([200, 200]))",
    "tf.reduce_all(REAL > -1, 1), tf.reduce_any(REAL > 0), tf.math.reduce_std(REAL, 0), tf.math.reduce_variance(REAL)",
    "tf.argmax(CUBE), tf.argmin(REAL, 1, tf.int32), tf.argmax(tf.constant('b') == ['a', 'b'])",
    "tf.cumsum(CUBE, 1), tf.cumsum(REAL, -1, True, True), tf.math.cumprod(REAL, exclusive=True)",
    "tf.math.count_nonzero(CUBE, 1), tf.math.count_nonzero(['', 'a']), tf.math.bincount([1, 1, 4], maxlength=3)",
    "tf.math.bincount([1, 1], [0.5, 2.0], 4), tf.math.bincount([2])",
    "tf.map_fn(lambda row: row * 2, tf.constant(REAL)), tf.vectorized_map(tf.reduce_sum, tf.constant(CUBE))",
    "tf.map_fn(lambda pair: {'a': pair[0] + pair[1]}, (REAL, REAL), fn_output_signature={'a': tf.float32})",
    "tf.ragged.constant([['a'], []]), tf.ragged.constant([[[1], [2, 3]], []])",
    "tf.ragged.constant([[[1, 2]]], 'int64', 1)",
    f"tf.ragged.map_flat_values(tf.add, {ROWS}, 1)",
    f"tf.ragged.boolean_mask({ROWS}, {ROWS} > 2), tf.constant(1)[tf.newaxis]",
    f"tf.ragged.boolean_mask({ROWS}, [True, False, True]), tf.ragged.boolean_mask(REAL, REAL > 1)",
    traced_branches,
    python_functions,
    checks_that_pass,
    fails("tf.debugging.assert_equal([1, 2], 1)"),
    fails("tf.debugging.Assert(False, ['bad'])"),
    fails("tf.debugging.check_numerics(np.nan, 'x')"),
]
