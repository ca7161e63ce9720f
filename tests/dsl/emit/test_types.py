"""What mypy knows of a call, with the frameworks in its sight and without."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SPEC = """
from collections.abc import Callable
decl_opr("Apply", inputs=["x"], params=[Field("f", Callable | None, None)], kernel=lambda x, f: x)
decl_opr("Mix", inputs=["x", Doc("y", "", default="None")], kernel=lambda x, y: x,
         shape="elementwise", variants=["out", "inplace"])
decl_opr("Pair", inputs=["x"], returns=["a", "b"], kernel=lambda x: (x, x), variants=["out"])
decl_opr("Many", inputs=["*xs"], returns=["*ys"], kernel=lambda *xs: xs)
decl_opr("Make", inputs=[], kernel=lambda: 0)
decl_opr("Noise", inputs=["x"], kernel=lambda x, rng: x, shape="elementwise", random=True)
decl_opr("Old", inputs=["x"], params="Empty", kernel=lambda x: x)
def raw(name, inputs, body, **more): decl_raw_opr(name, inputs=inputs, body=body, **more)
raw("chain", ["x", Doc("k", "", "int", "2")], "y = exp(x) * k\\noutput = (y - x.ndim)[0]")
raw("outer", ["x", Doc("w", "", default="None")], "output = chain(x if w is None else x * w)")
raw("both", ["x"], "a, b = pair(x)\\noutput = a, b + 1", returns=["p", "q"])
raw("joined", ["*xs"], "output = concat(*xs)")
raw("free", ["x", "table"], "output = x * table['a']")
raw("maybe", ["x", "w"], "output = exp(x) if w is None else x * w")
raw("listed", ["xs"], "output = concat(xs)")
raw("sizes", ["x"], "output = exp(x).shape")
raw("tail", ["x"], "output = many(x, x)[1:]")
raw("labelled", ["x", "label"], "print('in ' + label)\\noutput = exp(x)[1:]")
raw("two", ["x"], "output = pair(x)")
"""
HEAD = """\
from typing import Any, assert_type
import array
import numpy as np
from numpy.typing import NDArray
from opdsl import ops, runtime as rt
from lib import *

class Own:
    def __array__(self) -> NDArray[np.float32]: raise NotImplementedError

N = NDArray[Any]
n: NDArray[np.float32]
anything: Any
"""
ON_NUMPY = """
result = mix([[1, 2.0], [3, 4]], 1)
assert_type(result, N)
assert_type(mix(n, np.float32(1)), N)
assert_type(mix(Own(), range(3)), N)
assert_type(mix(array.array("d"), (True, 1j)), N)
assert_type(mix([n, n], None), N)
assert_type(make(), N)
assert_type(chain(1.0), N)
assert_type(many([n, n]), tuple[N, ...])
assert_type(pair(n, out=(n, n)).a, NDArray[np.float32])
assert_type(mix_(n, 1), NDArray[np.float32])
assert_type(mix(anything), Any)
assert_type(ops.zeros((2,)), N)
free(n, {"a": 1}), maybe(n, None), sizes(n).index(1), two(n).a, old([1], name="x").anything
assert_type(tail(n), Any)
assert_type(labelled(n, "a"), N)
apply(n), apply(n, f=np.tanh), apply(n, f=lambda v: v)
apply(n, f="tanh")  # error
mix({"a": 1})  # error
mix(n, {1: 1})  # error
mix("text")  # error
mix(None)  # error
mix([object()])  # error
many(n, {1})  # error
chain({"a": 1})  # error
old({"a": 1})  # error
mix_([1.0])  # error
mix(n, out=[1.0])  # error
ops.exp({"a": 1})  # error
mix(n).no_such_method()  # error
"""
# For an array `x`, whose results have the type `R`.
ON_EACH_KIND = """
assert_type(mix(x), R)
assert_type(mix(n, x), R)
assert_type(mix(x, [1, 2.0]), R)
assert_type(mix(Own(), y=x), R)
assert_type(mix(mix(n), mix(x, 1)), R)
assert_type(noise(x, rng=1), R)
assert_type(pair(x).b, R)
assert_type(many(n, x, 1)[0], R)
assert_type(many([x, x])[0], R)
assert_type(outer(n, x), R)
assert_type(both(x)[1], R)
assert_type(joined(x, x), R)
assert_type(ops.linalg.svd(ops.linalg.matmul(x, n)).U, R)
many([x, n, 1.0]), listed([x, x]), mix_(x, n), mix(n, out=x), mix(x, x, out=x)
wrong: str = mix(x)  # error
"""
WRITTEN = """
assert_type(mix_(x, n), R)
assert_type(mix(n, out=x), R)
assert_type(mix(n, out=(x,)), R)
"""
# Only the modules that define the arrays are read. All of PyTorch and JAX take a minute.
CONFIG = """\
[mypy]
strict = True
mypy_path = path
disable_error_code = used-before-def
[mypy-opdsl.*]
follow_imports = silent
[mypy-torch.*,jax.*,dask.*,array_api_compat.*]
follow_imports = skip
follow_imports_for_stubs = True
"""
VISIBLE = """\
[mypy-torch,torch._C,torch._tensor,torch.nn,torch.nn.parameter,jax,jax._src.basearray]
follow_imports = silent
[mypy-dask.array,dask.array.core,dask.base]
follow_imports = silent
"""


def kind(given, result, lines=ON_EACH_KIND):
    code = re.sub(r"\bR\b", result, lines).replace("\n", "\n    ")
    return f"def on_{re.sub(r'[^a-z]', '_', given.lower())}(x: {given}) -> None:{code}\n"


OWN = ON_NUMPY + "".join(kind(x, x, ON_EACH_KIND + WRITTEN) for x in ("rt.Tensor", "rt.Var"))
FRAMEWORKS = "".join(
    [
        "import torch, jax, dask.array as da\n",
        kind("torch.Tensor", "torch.Tensor", ON_EACH_KIND + WRITTEN),
        kind("torch.nn.Parameter", "torch.Tensor"),
        kind("jax.Array", "jax.Array"),
        kind("da.Array", "da.Array | Any"),
        kind("torch.Tensor | jax.Array", "", "\nmix(mix(x), 1), mix(x).shape"),
    ]
)


@pytest.fixture(scope="module")
def folder(build_package, tmp_path_factory):
    path = tmp_path_factory.mktemp("typed") / "path"
    path.mkdir()
    (path / "opdsl").symlink_to(ROOT)
    (path / "lib").symlink_to(Path(build_package(SPEC).__file__).parent)
    return path.parent


@pytest.mark.parametrize(
    ("calls", "config"), [(OWN, ""), (FRAMEWORKS, VISIBLE)], ids=["no framework", "frameworks"]
)
def test_mypy_infers_each_result_and_refuses_only_the_wrong_calls(folder, calls, config):
    (folder / "caller.py").write_text(HEAD + calls)
    (folder / "mypy.ini").write_text(CONFIG + config)
    command = [sys.executable, "-m", "mypy", "caller.py"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    lines = enumerate((HEAD + calls).splitlines(), 1)
    expected = {f"caller.py:{number}" for number, line in lines if line.endswith("# error")}
    assert set(re.findall(r"(?m)^(.*): error", output)) == expected, output
