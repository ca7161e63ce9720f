"""ONNX's own node cases, for each operator that we share with it.

An adapter takes a node's inputs and attributes, and computes it with `opdsl.ops`.
"""

import collections
import functools
import math
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from opdsl import ops
from opdsl import runtime as rt

# The cases that ask for something other than NumPy's semantics, which are ours, by name.
DIFFERENT = {
    "(average|max|globalmax)pool_3d.*": "Our windows have at most two dimensions.",
    "cast(like)?_FLOAT(16)?_to_FLOAT8.*": "ONNX saturates at a float8's limits; NumPy overflows.",
    "cast_e8m0_FLOAT(16)?_to_.*": "ONNX saturates and rounds up; NumPy rounds to the nearest.",
    "div_u?int.*": "ONNX truncates the quotient of integers; NumPy gives a float.",
    "equal_string.*": "Arrays of Python objects are refused.",
    "gelu_default_2": "It is the GELU with erf, which the one with tanh only approximates.",
    "identity_(sequence|opt)": "Sequences and optionals are not arrays.",
    "maxpool_with_argmax.*": "max_pool2d has no second output of indices.",
    "mod_(mixed_sign_float..|int64_fmod)": "With fmod, the sign is the dividend's, as in C.",
    "constant_pad_(negative_pads|to_empty)|negative_pad.*": "ONNX crops; NumPy refuses.",
    "pow_types_(float32_u?int..|int.._float32)": "ONNX keeps the base's dtype; NumPy promotes.",
    "reduce_(max|min)_empty_set.*": "ONNX gives the dtype's extreme; NumPy raises.",
    "unique_not_sorted.*": "ONNX can keep the order of first occurrence; NumPy sorts.",
    "unique_sorted_with_(negative_)?axis.*": "The standard's unique has no axis.",
}


def reduction(function):
    def adapter(x, axes=(), keepdims=1, noop_with_empty_axes=0):
        axis = tuple(axes) if len(axes) or noop_with_empty_axes else None
        return function(x, axis=axis, keepdims=bool(keepdims))

    return adapter


def arg_reduction(function):
    def adapter(x, axis=0, keepdims=1, select_last_index=0):
        if select_last_index:
            return x.shape[axis] - 1 - adapter(ops.flip(x, axis=axis), axis, keepdims)
        return function(x, axis=axis, keepdims=bool(keepdims))

    return adapter


def scan(function):
    def adapter(x, axis, exclusive=0, reverse=0):
        if reverse:
            return ops.flip(adapter(ops.flip(x, axis=axis), axis, exclusive), axis=axis)
        result = function(x, axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
        return ops.take(result, np.arange(x.shape[axis]), axis=axis)

    return adapter


def windowed(function, fill):
    """Spells ONNX's padding, which may be uneven, and its windows of one dimension."""

    def adapter(x, *rest, kernel_shape, auto_pad="NOTSET", **attributes):
        rank = len(kernel_shape)
        stride, dilation = (attributes.pop(key, [1] * rank) for key in ("strides", "dilations"))
        pads = np.reshape(attributes.pop("pads", [0, 0] * rank), (2, rank))
        if auto_pad.startswith("SAME"):
            sizes = np.array(x.shape[2:])
            total = (-(-sizes // stride) - 1) * stride + np.subtract(kernel_shape, 1) * dilation
            total = np.maximum(total + 1 - sizes, 0)
            pads = np.array([total // 2, total - total // 2])[:: -1 if "LOWER" in auto_pad else 1]
        if rank == 1:
            attributes |= {
                "kernel_shape": [1, *kernel_shape],
                "pads": np.pad(pads, [(0, 0), (1, 0)]),
            }
            settings = {"strides": [1, *stride], "dilations": [1, *dilation]}
            return adapter(x[:, :, None], *rest, **attributes, **settings)[:, :, 0]
        uneven = (pads[0] != pads[1]).any() or (2 * pads[0] > kernel_shape).any()
        run = functools.partial(
            function, size=kernel_shape, stride=stride, dilation=dilation, **attributes
        )
        if not uneven:
            return run(x, *rest, padding=pads[0])
        widths = [(0, 0), (0, 0), *pads.T]
        result = run(ops.pad(x, widths, constant_values=fill), *rest)
        if function is average_pool and not attributes.get("count_include_pad"):
            return result / run(ops.pad(ops.ones_like(x), widths))
        return result

    return adapter


def max_pool(x, size, ceil_mode=0, storage_order=0, **window):
    return ops.max_pool2d(x, size, ceil_mode=bool(ceil_mode), **window)


def average_pool(x, size, ceil_mode=0, count_include_pad=0, **window):
    flags = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
    return ops.avg_pool2d(x, size, **flags, **window)


def pad(x, pads, value=0, axes=None, mode="constant"):
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    return ops.pad(x, widths, mode, constant_values=0 if value is None else value)


def reshape(x, shape, allowzero=0):
    return ops.reshape(x, [n if n or allowzero else x.shape[i] for i, n in enumerate(shape)])


def slice_(x, starts, ends, axes=None, steps=None):
    key = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        key[axis] = slice(starts[i], ends[i], None if steps is None else steps[i])
    return ops._getitem(x, tuple(key))


def unique(x, sorted=1, axis=None):
    values, indices, inverse, counts = ops.unique_all(x)
    return values, indices, ops.reshape(inverse, -1), counts


def cross_entropy(logits, labels, weights=None, reduction="mean", ignore_index=None):
    if weights is None and ignore_index is None:
        loss = ops.cross_entropy(logits, labels, axis=1, reduction=reduction)
    else:
        counted = labels != ignore_index
        labels = ops.where(counted, labels, 0)
        scale = ops.astype(counted, logits.dtype) * (1 if weights is None else weights[labels])
        loss = ops.cross_entropy(logits, labels, axis=1, reduction="none") * scale
        if reduction != "none":
            loss = ops.sum(loss) / (ops.sum(scale) if reduction == "mean" else 1)
    return loss, ops.log_softmax(logits, axis=1)


def layer_norm(x, weight, bias=None, axis=-1, epsilon=1e-5):
    axes = tuple(range(axis % x.ndim, x.ndim))
    spread = ops.sqrt(ops.var(x, axis=axes, keepdims=True) + epsilon)
    normalised = ops.layer_norm(x, weight, bias, axis=axes, eps=epsilon)
    return normalised, ops.mean(x, axis=axes, keepdims=True), 1 / spread


def isinf(x, detect_negative=1, detect_positive=1):
    return ops.isinf(x) & ops.where(ops.less(x, 0), bool(detect_negative), bool(detect_positive))


def numpy_dtype(code):
    return onnx.helper.tensor_dtype_to_np_dtype(code)


SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor Greater
    Identity IsNaN Less Log Log1p MatMul Pow Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus
    Sqrt Tan Tanh Tile Where"""

ADAPTERS = {name: getattr(ops, name.lower()) for name in SAME_NAME.split()} | {
    "And": ops.logical_and,
    "ArgMax": arg_reduction(ops.argmax),
    "ArgMin": arg_reduction(ops.argmin),
    "AveragePool": windowed(average_pool, 0),
    "BitShift": lambda x, y, direction: getattr(ops, f"bitwise_{direction.lower()}_shift")(x, y),
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.bitwise_invert,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Cast": lambda x, to, **rounding: ops.astype(x, numpy_dtype(to)),
    "CastLike": lambda x, like, **rounding: ops.astype(x, like.dtype),
    "Clip": ops.clip,
    "Compress": lambda x, mask, axis=None: ops.take(x, *ops.nonzero(mask), axis=axis),
    "Concat": ops.concat,
    "ConstantOfShape": lambda shape, value: ops.full(shape, value.item(), dtype=value.dtype),
    "Conv": windowed(lambda *operands, size, **window: ops.conv2d(*operands, **window), 0),
    "CumProd": scan(ops.cumulative_prod),
    "CumSum": scan(ops.cumulative_sum),
    "Div": ops.divide,
    "Expand": lambda x, shape: ops.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "EyeLike": lambda x, k=0, dtype=0: ops.eye(
        *x.shape, k=k, dtype=numpy_dtype(dtype) if dtype else x.dtype
    ),
    "Flatten": lambda x, axis=1: ops.reshape(x, (math.prod(x.shape[:axis]), -1)),
    "Gather": lambda x, indices, axis=0: ops.take(x, indices, axis=axis),
    "GatherElements": ops.take_along_axis,
    "Gelu": lambda x, approximate="none": ops.gelu_tanh(x),
    "GlobalAveragePool": lambda x: ops.avg_pool2d(x, x.shape[2:]),
    "GlobalMaxPool": lambda x: ops.max_pool2d(x, x.shape[2:]),
    "GreaterOrEqual": ops.greater_equal,
    "IsInf": isinf,
    "LayerNormalization": layer_norm,
    "LessOrEqual": ops.less_equal,
    "LogSoftmax": ops.log_softmax,
    "Max": lambda *xs: functools.reduce(ops.maximum, xs, xs[0]),
    "MaxPool": windowed(max_pool, -math.inf),
    "Mean": lambda *xs: ops.mean(ops.stack(xs), axis=0),
    "Min": lambda *xs: functools.reduce(ops.minimum, xs, xs[0]),
    "Mod": lambda x, y, fmod=0: ops.remainder(x, y),
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "NonZero": lambda x: ops.stack(ops.nonzero(x)),
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "Pad": pad,
    "Range": lambda start, *rest: ops.arange(start, *rest, dtype=start.dtype),
    "ReduceLogSumExp": reduction(ops.logsumexp),
    "ReduceMax": reduction(ops.max),
    "ReduceMean": reduction(ops.mean),
    "ReduceMin": reduction(ops.min),
    "ReduceProd": reduction(ops.prod),
    "ReduceSum": reduction(ops.sum),
    "Reshape": reshape,
    "Slice": slice_,
    "Softmax": ops.softmax,
    "SoftmaxCrossEntropyLoss": cross_entropy,
    "Squeeze": ops.squeeze,
    "Sub": ops.subtract,
    "Sum": lambda *xs: ops.sum(ops.stack(xs), axis=0),
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: ops.top_k(
        x, k[0], axis=axis, largest=bool(largest)
    ),
    "Transpose": lambda x, perm=None: ops.permute_dims(x, perm or range(x.ndim)[::-1]),
    "Trilu": lambda x, k=0, upper=1: (ops.triu if upper else ops.tril)(x, k=k),
    "Unique": unique,
    "Unsqueeze": ops.expand_dims,
    "Xor": ops.logical_xor,
}


@pytest.fixture(scope="module")
def cases():
    """The cases of one node, by operator. ONNX can build them only once in a process."""
    by_operator = collections.defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for case in collect_testcases():
            if len(nodes := case.model.graph.node) == 1 and "_expanded" not in case.name:
                by_operator[nodes[0].op_type].append(case)
    return by_operator


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def check(case):
    (node,) = case.model.graph.node
    attributes = {a.name: plain(onnx.helper.get_attribute_value(a)) for a in node.attribute}
    for inputs, outputs in case.data_sets:
        given = map(plain, inputs)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            operands = [next(given) if name else None for name in node.input]
            results = ADAPTERS[node.op_type](*operands, **attributes)
        results = results if isinstance(results, tuple) else (results,)
        assert len(results) >= len(outputs)
        for got, wanted in zip(results, map(plain, outputs), strict=False):
            assert isinstance(wanted, np.ndarray | np.generic)
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(got, wanted)
            else:
                np.testing.assert_allclose(
                    got.astype(float), wanted.astype(float), case.rtol, case.atol
                )


def differs(case, patterns=DIFFERENT):
    return any(re.fullmatch(f"test_({pattern})", case.name) for pattern in patterns)


@pytest.mark.parametrize("operator", sorted(ADAPTERS))
def test_the_node_cases_pass(operator, cases):
    shared = [case for case in cases[operator] if not differs(case)]
    assert shared
    for case in shared:
        try:
            check(case)
        except Exception as error:
            error.add_note(case.name)
            raise


@pytest.mark.parametrize("pattern", DIFFERENT)
def test_each_case_that_is_listed_as_different_is_so(pattern, cases):
    listed = [case for name in ADAPTERS for case in cases[name] if differs(case, [pattern])]
    assert listed
    for case in listed:
        with pytest.raises((AssertionError, rt.OpError)):
            check(case)
