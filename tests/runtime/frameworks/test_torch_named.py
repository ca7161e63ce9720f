"""Operators under their own names in `torch.ops`, and programs that are saved with them."""

import importlib
import io
import itertools
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from opdsl import ops
from opdsl import runtime as rt
from opdsl.dsl import registry_json
from opdsl.dsl.diff import compare
from opdsl.runtime.frameworks import torch_backend, torch_eager
from opdsl.runtime.frameworks.torch_names import spelt

_numbers = itertools.count()


def exported(function, *examples, **options):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})
    return torch.export.export(module(), examples, **options)


def reloaded(program):
    saved = io.BytesIO()
    torch.export.save(program, saved)
    return torch.export.load(io.BytesIO(saved.getvalue())).module()


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def targets(program):
    return [str(node.target) for node in program.graph.nodes if node.op == "call_function"]


def test_graphs_and_profiles_show_the_name(lib):
    x = torch.ones(3)
    program = exported(lambda x: ops.tanh(lib.cube(x)), x.clone().requires_grad_())
    assert targets(program) == ["framework_library.cube.default", "opdsl__ops.tanh.default"]
    lib.cube(x), lib.cube(x)
    with torch.profiler.profile() as profile:
        lib.cube(x)
    assert "framework_library::cube" in [event.name for event in profile.events()]


def test_schemas_are_real(lib):
    rt.register_with_torch(lib)
    known = torch.ops.framework_library
    for overload, text in [
        (known.affine, "(Tensor x, Tensor scale, Tensor? bias=None, *, "),
        (known.hinge, "(Tensor x, *, float at=0.5, "),
        (known.convert, "ScalarType dtype"),
        (known.spread, "SymInt[] shape"),
        (known.peak, "-> (Tensor, Tensor, Tensor)"),
        (known.doubles, "-> Tensor[]"),
    ]:
        assert text in str(overload.default._schema)
    x = torch.randn(2, 3, requires_grad=True)
    torch.library.opcheck(known.weigh.default, (x, x[0].detach()))
    torch.library.opcheck(known.doubles.default, ([x, torch.ones(2, requires_grad=True)],))
    assert torch.Tag.cudagraph_unsafe in known.cube.default.tags
    assert torch.Tag.cudagraph_unsafe in known.log_call.default.tags
    assert torch.Tag.cudagraph_unsafe not in known.hinge.default.tags


def test_registering_defines_only_what_is_asked_for(build_package):
    library = build_package('decl_opr("up", inputs=["x"], kernel=lambda x: x + 1)')
    rt.register_with_torch(library)
    assert not torch._C._jit_get_schemas_for_operator(f"{library.__name__}::up")
    assert getattr(torch.ops, library.__name__).up(torch.ones(())) == 2


def test_no_two_names_are_spelt_alike():
    parts = ["a", "_", ".", "é", "xe9", "x0", "if"]
    names = {"".join(p) for n in range(1, 5) for p in itertools.product(parts, repeat=n)}
    names = {name for name in names if all(map(str.isidentifier, name.split(".")))}
    assert len(set(map(spelt, names))) == len(names)


AWKWARD = """
from typing import Literal
import numpy as np

def told(x, **fields):
    return np.frombuffer(repr(fields).encode().ljust(400), np.uint8)

decl_opr("name", inputs=["Tensor"], kernel=lambda x, **fields: x + sum(fields.values()),
         params=[Field(n, int, 1) for n in ("keyset", "func", "op", "größe", "NoneType", "info")],
         shape="elementwise", grad={"Tensor": "grad"})
decl_opr("told", inputs=["x"], kernel=told, shape="(n) -> (400)", out_dtype="uint8", params=[
    Field("zero", float, 0.0), Field("seed", int, 0), Field("number", int | float | complex, 1),
    Field("dtype", np.dtype | None, None), Field("axis", int | tuple[int, ...] | None, None),
    Field("sizes", tuple[int, ...], ()), Field("steps", tuple[float, ...], (0.0,)),
    Field("any", object, "py:1"), Field("far", float, float("inf")),
])
decl_opr("halves", inputs=["x"], kernel=lambda x, *, xp: (x[:1] * 1, x[1:] * 1),
         grad={"x": "2 * concat(grads)"})
"""


@pytest.fixture(scope="module")
def awkward(build_package):
    return build_package(AWKWARD, package="prims")


def test_names_that_a_schema_refuses(awkward):
    def function(x):
        return awkward.name(x, keyset=2, func=2, op=2, größe=2, NoneType=2, info=2)

    x = torch.zeros(1, 1, requires_grad=True)
    for each in (reloaded(exported(function, x)), compiled(function), torch.vmap(function)):
        assert each(x).item() == 12
        assert torch.autograd.grad(each(x), x)[0].item() == 1


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"zero": -0.0, "number": 1.0, "steps": (-0.0,), "far": -np.inf, "any": (1, slice(2))},
        {"number": 2j, "dtype": "int8", "axis": (0, 1), "sizes": (2, 3), "any": "1"},
        {"seed": 2**64 - 1, "axis": 1},
        {"dtype": "U3", "any": [1]},
    ],
)
def test_fields_reach_the_kernel_of_a_saved_program_unchanged(awkward, fields):
    module = reloaded(exported(lambda x: awkward.told(x, **fields), torch.ones(1)))
    assert bytes(module(torch.ones(1))) == bytes(awkward.told(np.ones(1), **fields))


def test_several_results_without_names(awkward):
    x = torch.ones(3, requires_grad=True)
    first, rest = reloaded(exported(awkward.halves, x))(x)
    assert torch.autograd.grad(first.sum() + 3 * rest.sum(), x)[0].tolist() == [2, 6, 6]


def test_compiled_code_keeps_its_kernel_and_a_saved_program_takes_the_new_one(build_package):
    spec = 'decl_opr("step", inputs=["x"], kernel=lambda x: x + 1, shape="elementwise")'
    library, x = build_package(spec), torch.zeros(())
    before, program = compiled(lambda x: library.step(x)), exported(library.step, x)
    assert before(x) == 1
    rt.register_kernel(library.step, lambda x: x + 2)
    assert compiled(lambda x: library.step(x) + 0)(x) == program.module()(x) == 2
    assert before(x) == 1
    assert targets(exported(library.step, x)) == [f"{library.__name__}.step.default"]


def forget(package):
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
    importlib.invalidate_caches()


@pytest.mark.parametrize("params", ["[]", "[Field('k', int, 0)]"])
def test_package_that_is_imported_twice(build_package, params):
    spec = (
        'decl_opr("add", inputs=["x"], params={}, kernel=lambda x, **_: x + {}, shape="() -> ()")'
    )
    name, x = f"twice_{next(_numbers)}", torch.zeros(())
    old = build_package(spec.format("[]", 1), package=name).add
    assert exported(old, x).module()(x) == 1
    forget(name)
    new = build_package(spec.format(params, 2), package=name).add
    assert [exported(each, x).module()(x) for each in (new, old, new)] == [2, 1, 2]


def test_a_mode_sees_each_eager_call_and_nothing_else(lib, monkeypatch):
    class Listener(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            heard.append(str(func))
            return func(*args, **(kwargs or {}))

    heard, x, leaf = [], torch.full((7,), 2.0), torch.full((7,), 2.0, requires_grad=True)
    for _ in range(3):
        lib.cube(x)
    torch_eager._only_call.cache_clear()
    with Listener():
        for _ in range(3):
            lib.cube(x), ops.add(x, x)
    assert heard == ["framework_library.cube.default", "aten.add.Tensor"] * 3
    for _ in range(3):
        ops.tanh(leaf)
    monkeypatch.setattr(torch_backend.TORCH, "run_call", None)
    assert ops.add(x, x)[0] == 4
    assert ops.tanh(leaf).grad_fn.name() == "_OrdinaryNodeBackward"


# For each operator: its declaration before and after, and the fields that the saved call gives.
CHANGES = {
    "new_fields": ("", "params=[Field('k', float, 0.0), Field('t', int | str, 'a')]", {}),
    "new_dtype": ("", "params=[Field('d', np.dtype, 'int8'), Field('z', complex, 1j)]", {}),
    "new_optional": ("", "inputs=['x', Doc('b', 'B.', default='None')]", {}),
    "new_scalar": ("", "inputs=['x', Doc('b', 'B.', default='0.5')]", {}),
    "new_variadic": ("", "inputs=['x', '*rest']", {}),
    "now_optional": ("params=[Field('k', int)]", "params=[Field('k', int, 1)]", {"k": 3}),
    "named_output": ("", "returns=['y']", {}),
    "wider_dtypes": ("dtypes='real floating'", "dtypes='numeric'", {}),
    "new_effect": ("", "side_effect=True", {}),
    "leading": ("shape='(n) -> (n)'", "shape='(..., n) -> (..., n)'", {}),
    "new_variants": ("", "variants=['out'], version=2", {}),
}
for number, (before, after, value) in enumerate(
    [
        ("int", "float", 3),
        ("float", "complex", 1.5),
        ("int", "int | None", 3),
        ("int", "int | tuple[int, ...]", 3),
        ("bool", "bool | str", True),
        ("str", "str | int", "3"),
        ("Literal['a']", "str", "a"),
        ("Literal['int8']", "np.dtype", "int8"),
        ("np.dtype", "object", np.dtype("int8")),
        ("tuple[int, int]", "tuple[float, ...]", (1, 2)),
        ("tuple[int, ...]", "object", ()),
        ("tuple[int] | tuple[int, float]", "tuple[float, ...]", (1,)),
    ]
):
    declared = (f"params=[Field('k', {each})]" for each in (before, after))
    CHANGES[f"wider_{number}"] = (*declared, {"k": value})


def spec_of(side):
    head = """
import zlib
from typing import Literal
import numpy as np

def kernel(x, *others, **fields):
    return x * (1 + zlib.crc32(repr((others, fields)).encode()) % 1000)

USUAL = dict(inputs=["x"], kernel=kernel, shape="elementwise", grad={"x": "7 * grad"})
"""
    lines = (f"decl_opr({name!r}, **USUAL | dict({each[side]}))" for name, each in CHANGES.items())
    return head + "\n".join(lines)


def test_saved_programs_survive_compatible_changes(build_package, fresh_process, tmp_path):
    old, x = build_package(spec_of(0), package="evolving"), torch.ones(2)

    def function(x):
        return [getattr(old, name)(x, **fields) for name, (*_, fields) in CHANGES.items()]

    def as_text(x):
        written = [[f"{k}={v!r}" for k, v in fields.items()] for *_, fields in CHANGES.values()]
        calls = [
            f"evolving.{n}({', '.join(['x', *w])})" for n, w in zip(CHANGES, written, strict=True)
        ]
        return [torch.ops.opdsl.call([x], call)[0] for call in calls]

    for each in (function, as_text):
        torch.export.save(exported(each, x), tmp_path / f"{each.__name__}.pt2")
    assert "opdsl.call.default" in targets(torch.export.load(tmp_path / "as_text.pt2"))
    forget("evolving")
    new = build_package(spec_of(1), package="evolving")
    folders = [each.__build__.folder.parent for each in (old, new)]
    changes = compare(*(registry_json.loads((x / "registry.json").read_text()) for x in folders))
    assert {change.operator for change in changes if not change.breaking} == CHANGES.keys()
    assert not any(change.breaking for change in changes)
    fresh_process(f"""
import sys, torch
from numpy import dtype
sys.path.insert(0, {str(folders[1])!r})
import evolving
from opdsl import runtime as rt

rt.register_with_torch(evolving)
x = torch.ones(2, requires_grad=True)
for form in ("function", "as_text"):
    results = torch.export.load({str(tmp_path)!r} + f"/{{form}}.pt2").module()(x)
    for (name, (*_, fields)), y in zip({CHANGES!r}.items(), results, strict=True):
        assert y.tolist() == getattr(evolving, name)(x.detach().numpy(), **fields).tolist(), name
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [7, 7], name
""")


def test_operator_in_the_dialect(build_package):
    spec = """
pdef("Step").add_fields("float32", "by", 2.0)
decl_opr("Step", inputs=["src"], params="Step", has_out_dtype=True)
"""
    library, x = build_package(spec, filename="spec.oprdecl"), torch.ones(2)
    rt.register_kernel(library.step, lambda src, *, by: src + by, shape=lambda src, **_: src)

    def function(x):
        return library.step(x, by=3), library.step(x, dtype="float64")

    for each in (reloaded(exported(function, x)), compiled(function)):
        assert_close(each(x), (x + 3, x.double() + 2))
