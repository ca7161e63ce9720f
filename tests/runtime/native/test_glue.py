"""The glue against NumPy's own broadcasting, on random signatures, shapes and layouts.

CI also runs this file under AddressSanitizer and UBSan, so it uses no other framework.
"""

import math
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opdsl import runtime as rt

C_TYPES = {
    "bool": "bool",
    "uint8": "uint8_t",
    "int16": "int16_t",
    "int64": "int64_t",
    "float16": "float",
    "float32": "float",
    "float64": "double",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}
OUTPUT_SIZES = ["{}", "{} + 1", "2 * {}", "({} - 7) % 3", "({} + 3) // 2", "2 ** {}", "3"]
OPERATORS = 24


class Operand(NamedTuple):
    dtype: str
    core: tuple
    leading: bool = True
    optional: bool = False


class Drawn(NamedTuple):
    """Element j of output i is `(i + 1) * total + j`, where `total` weighs every input element."""

    inputs: list
    outputs: list
    elementwise: bool

    @property
    def names(self):
        return list(dict.fromkeys(n for x in self.inputs for n in x.core if not n.isdigit()))


def draw(number):
    rng = np.random.default_rng(number)
    elementwise = number % 4 == 0
    inputs = []
    for position in range(rng.integers(1, 5)):
        core = () if elementwise else tuple(map(str, rng.choice([*"nmk2"], rng.integers(4))))
        optional = bool(position and (inputs[-1].optional or rng.random() < 0.25))
        leading = elementwise or not position or rng.random() < 0.8
        inputs.append(Operand(str(rng.choice(list(C_TYPES))), core, leading, optional))
    names = Drawn(inputs, [], elementwise).names
    outputs = []
    for _ in range(rng.integers(1, 4)):
        sizes = rng.choice(OUTPUT_SIZES, rng.integers(3) if names else 0)
        core = tuple(str(size).format(rng.choice(names)) for size in sizes)
        outputs.append(Operand(str(rng.choice(["float64", "int64", "complex128"])), core))
    return Drawn(inputs, outputs, elementwise)


def c_function(number, drawn):
    def c_size(text):
        if "**" in text:
            return f"(1 << {text[-1]})"
        return f"(({text[1]} + 2) % 3)" if "%" in text else f"({text.replace('//', '/')})"

    def count(operand):
        return " * ".join(["1", *map(c_size, operand.core)])

    parameters, lines = [f"int64_t {name}" for name in drawn.names], ["double total = 0;"]
    for i, x in enumerate(drawn.inputs):
        by_value = not (x.core or x.optional)
        parameters.append(
            f"{C_TYPES[x.dtype]} x{i}" if by_value else f"const {C_TYPES[x.dtype]} *x{i}"
        )
        value = f"x{i}" if by_value else f"x{i}[j]"
        loop = f"for (int64_t j = 0; j < {count(x)}; j++)"
        term = f"(j + {i + 1}) * (creal({value}) + cimag({value}))"
        lines.append(f"{f'if (x{i}) ' * x.optional}{loop} total += {term};")
    for i, y in enumerate(drawn.outputs):
        parameters.append(f"{C_TYPES[y.dtype]} *y{i}")
        lines.append(f"for (int64_t j = 0; j < {count(y)}; j++) y{i}[j] = {i + 1} * total + j;")
    return f"const char *op{number}({', '.join(parameters)}) {{ {' '.join(lines)} return 0; }}\n"


def declaration(number, drawn):
    def groups(operands):
        return ", ".join(f"({', '.join(['...'] * x.leading + list(x.core))})" for x in operands)

    shape = f"{groups(drawn.inputs)} -> {groups(drawn.outputs)}"
    inputs = [
        f"Doc('x{i}', 'Optional.', default='None')" if x.optional else f"'x{i}'"
        for i, x in enumerate(drawn.inputs)
    ]
    return f"""
decl_opr(
    "op{number}",
    inputs=[{", ".join(inputs)}],
    returns={[f"y{i}" for i in range(len(drawn.outputs))]},
    kernel=Native("op{number}", "drawn.c"),
    shape={"elementwise" if drawn.elementwise else shape!r},
    dtypes={ ({f"x{i}": x.dtype for i, x in enumerate(drawn.inputs)}) },
    out_dtype={[y.dtype for y in drawn.outputs]},
)
"""


SPEC = """
decl_opr("Same", inputs=["x"], kernel=Native("same", "drawn.c"), shape="elementwise",
         dtypes=("float16", "float32"))
decl_opr("Narrow", inputs=["x"], kernel=Native("narrow", "drawn.c"), shape="elementwise",
         dtypes="float32", out_dtype="float16")
decl_opr("Worker", inputs=["x"], kernel=Native("worker", "drawn.c"), shape="(..., n) -> (...)",
         dtypes="float64", out_dtype="uint64")
"""
SOURCE = """
#include <complex.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>
const char *same_float32(float x, float *y) { *y = x; return 0; }
const char *narrow(float x, float *y) { *y = x; return 0; }
const char *worker(int64_t n, const double *x, uint64_t *y) {
    usleep(2000);
    *y = (uint64_t)pthread_self();
    return x[n - 1] == 1 ? "first" : x[n - 1] == 2 ? "second" : 0;
}
"""


@pytest.fixture(scope="module")
def lib(build_package):
    drawn = list(enumerate(map(draw, range(OPERATORS))))
    spec = SPEC + "".join(declaration(*pair) for pair in drawn)
    source = SOURCE + "".join(c_function(*pair) for pair in drawn)
    return build_package({"spec.py": spec, "drawn.c": source})


def laid_out(rng, shape, dtype):
    """Small whole numbers, so that every sum is exact, in memory that is arranged at random."""
    kind = rng.integers(6)
    steps = rng.choice([1, 2, -1, -2], len(shape)) if kind == 0 else [1] * len(shape)
    order = rng.permutation(len(shape)) if kind <= 1 else np.arange(len(shape))
    stored = [
        1 if kind == 2 and rng.random() < 0.5 else n * abs(s)
        for n, s in zip(shape, steps, strict=True)
    ]
    data = rng.integers(0, 4, [stored[axis] for axis in order]) + 0j
    data = np.asarray(data * (1 + 2j) if "complex" in dtype else data.real).astype(dtype)
    if kind == 3:  # not aligned
        data = np.frombuffer(b"\0" + data.tobytes(), dtype, data.size, 1).reshape(data.shape)
    if kind == 4:
        data = data.astype(data.dtype.newbyteorder())
    data = data.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    return np.broadcast_to(data, shape)


def expected(drawn, arrays, sizes):
    total = 0.0
    for i, (x, array) in enumerate(zip(drawn.inputs, arrays, strict=True)):
        if array is not None:
            own = array.shape[array.ndim - len(x.core) :]
            weights = np.arange(math.prod(own)).reshape(own) + i + 1.0
            values = array.astype(complex)
            total = total + ((values.real + values.imag) * weights).sum(tuple(range(-len(own), 0)))
    for i, y in enumerate(drawn.outputs):
        own = tuple(eval(size, dict(sizes)) for size in y.core)
        spread = np.asarray(total)[(..., *[None] * len(own))]
        yield np.asarray((i + 1) * spread + np.arange(math.prod(own)).reshape(own)).astype(y.dtype)


@pytest.mark.parametrize("number", range(OPERATORS))
def test_the_glue_broadcasts_as_numpy_does(lib, monkeypatch, number):
    monkeypatch.setenv("OPDSL_THREADS", "3")
    drawn, rng = draw(number), np.random.default_rng([number, 1])
    function = getattr(lib, f"op{number}")
    for trial in range(30):
        batch = rng.choice(5, rng.integers(4), p=[0.05, 0.25, 0.3, 0.2, 0.2]).tolist()
        if trial == 0:  # more than a block, and enough for threads
            batch = [37, 3001] if drawn.elementwise else [41, 499]
        sizes = {name: int(rng.choice(4, p=[0.1, 0.3, 0.3, 0.3])) for name in drawn.names}
        arrays = []
        for x in drawn.inputs:
            own = [
                1 if rng.random() < 0.3 else n
                for n in batch[rng.integers(len(batch) + 1) * bool(trial) :]
            ]
            shape = (*own * x.leading, *(eval(size, dict(sizes)) for size in x.core))
            absent = x.optional and rng.random() < 0.5
            arrays.append(None if absent else laid_out(rng, shape, x.dtype))
        given = {
            n for x, a in zip(drawn.inputs, arrays, strict=True) if a is not None for n in x.core
        }
        sizes = {name: size * (name in given) for name, size in sizes.items()}
        found = function(*arrays)
        results = found if isinstance(found, tuple) else [found]
        for result, wanted in zip(results, expected(drawn, arrays, sizes), strict=True):
            assert_array_equal(result, wanted, strict=True)


def test_float16_is_converted_as_numpy_does(lib):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_array_equal(lib.same(every), every, strict=True)
    finite = np.sort(every[np.isfinite(every)]).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    near = [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
    x = np.concatenate([*near, [65519.9, 65520, -1e9, 1e-9, -0.0]], dtype=np.float32)
    with np.errstate(over="ignore"):
        assert lib.narrow(x).tobytes() == x.astype(np.float16).tobytes()


@pytest.mark.parametrize(("threads", "length", "used"), [(1, 70_000, 1), (3, 70_000, 3), (3, 8, 1)])
def test_only_large_batches_use_threads(lib, monkeypatch, threads, length, used):
    monkeypatch.setenv("OPDSL_THREADS", str(threads))
    x = np.zeros((60, length))
    # A busy machine may start a thread only after the work is done.
    assert max(len(set(lib.worker(x).tolist())) for _ in range(3)) == used


def test_the_first_item_that_fails_is_reported(lib, monkeypatch):
    monkeypatch.setenv("OPDSL_THREADS", "4")
    x = np.zeros((8, 70_000))
    x[1], x[2:] = 1, 2
    with pytest.raises(rt.OpError, match="^worker: first$"):
        lib.worker(x)
    monkeypatch.setenv("OPDSL_THREADS", "many")
    with pytest.raises(rt.OpError, match="worker: OPDSL_THREADS must be a positive integer"):
        lib.worker(x)
