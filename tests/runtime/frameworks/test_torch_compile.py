import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from opdsl import ops
from opdsl import runtime as rt


@pytest.fixture(autouse=True)
def forget_graphs():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager"} | options)


def counting(graphs):
    """A backend that notes each graph."""
    return lambda graph, inputs: graphs.append(graph) or graph


def exported(function, *examples, **options):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})
    return torch.export.export(module(), examples, **options)


def test_very_first_call_is_inside_inductor(fresh_process):
    fresh_process("""
import torch
import framework_library as lib
from opdsl import ops

def function(x, weight):
    y = lib.cube_(lib.snap(x))
    lib.log_call(y)
    result = lib.hinge_and_weigh(y.T, weight, at=0.25)
    return ops.sum(lib.weigh(result.y, weight).energy)

x, weight = torch.randn(3, 4, requires_grad=True), torch.randn(3, requires_grad=True)
calls = []
lib.seen(into=calls)
found = [f(x, weight) for f in (torch.compile(function, fullgraph=True), function)]
assert len(calls) == 2 * 4, calls
torch.testing.assert_close(*found)
torch.testing.assert_close(*(torch.autograd.grad(loss, (x, weight)) for loss in found))
""")


def test_compiles_before_and_after_numpy_calls(build_package):
    spec = 'decl_opr("mix", inputs=["a", "b"], kernel=lambda a, b: a + b, shape="elementwise")'
    mix, x = build_package(spec).mix, torch.ones(2)
    for _ in range(2):
        assert compiled(lambda x: mix(2.0, mix(x, x)))(x).tolist() == [4, 4]
        assert compiled(lambda x: mix(mix(np.ones(2), np.ones(2)), x))(x).tolist() == [3, 3]
        mix(np.ones(2), 2.0)
        mix(np.ones(2), np.ones(2))
        torch.compiler.reset()


def test_eager_calls_make_nothing_compile_again(build_package):
    spec = 'decl_opr("mix", inputs=["a", "b"], kernel=lambda a, b: a + b, shape="elementwise")'
    mix, x, graphs = build_package(spec).mix, torch.ones(2), []
    function = compiled(lambda x: mix(x, x), backend=counting(graphs))
    for other in (x, 1.0, 1, np.ones(2, "float32"), np.float32(1)):
        assert function(x).tolist() == mix(x, other).tolist() == mix(x, other).tolist() == [2, 2]
    assert len(graphs) == 1


def test_each_raw_operator_has_graphs_of_its_own(build_package):
    lines = [f'decl_raw_opr("by{n}", inputs=["x"], body=["output = x * {n}"])' for n in range(10)]
    library = build_package("\n".join(lines))
    functions = [getattr(library, f"by{n}") for n in range(10)]
    assert [compiled(f)(torch.ones(())) for f in functions] == list(range(10))
    apply = compiled(lambda f, x: f(x))
    assert [apply(f, torch.ones(())) for f in functions[:3]] == [0, 1, 2]


def test_named_tuples_variadics_and_variants(lib):
    def function(x, out):
        first, second = lib.doubles([x, lib.weigh(x, x[0]).energy])
        lib.hinge(first, out=out)
        return lib.times_(x, second[:, None]), lib.peak(lib.affine(x, 2.0)).place

    ours, eager = ([torch.arange(6.0).reshape(2, 3), torch.zeros(2, 3)] for _ in range(2))
    assert_close(compiled(function)(*ours), function(*eager))
    assert_close(ours, eager)


def test_fields_of_every_kind(lib, seen):
    token = type("Token", (), {})()

    def function(x):
        x = lib.tell(x, value=-float("inf"), sizes=[x.shape[0], 2], mode="a'b", extra=token)
        for dtype in (torch.float64, np.float16, np.dtype("float64"), "int32"):
            x = lib.convert(x, dtype=dtype)
        return x

    assert_close(compiled(function)(torch.zeros(3)), torch.full((3,), -1, dtype=torch.int32))
    assert seen[-1] == ({"value": -np.inf, "sizes": (3, 2), "mode": "a'b", "extra": token},)


def test_creation_and_numpy_operands():
    offsets = np.arange(3.0)

    def function(x):
        return ops.add(ops.add(x, offsets), ops.exp(ops.zeros(3))), ops.ones(2)

    ops.exp(offsets)
    result, made = compiled(function)(torch.ones(3))
    assert result.tolist() == [2, 3, 4]
    assert type(made) is np.ndarray


def test_dynamic_shapes_need_one_graph(lib):
    def function(x):
        rows = ops.reshape(lib.weigh(x, x[0]).y, (x.shape[0], -1, 1))
        return ops.divide(ops.mean(lib.hinge(lib.flat(rows), at=0.25)), x.shape[0])

    graphs = []
    counted = compiled(function, dynamic=True, backend=counting(graphs))
    differentiated = compiled(lambda x: function(x), dynamic=True)
    for size in (2, 5, 7):
        x = torch.randn(size, 3, requires_grad=True)
        assert_close(counted(x), function(x))
        with torch.compiler.set_stance("default" if size == 2 else "fail_on_recompile"):
            result = differentiated(x)
        assert_close(*(torch.autograd.grad(y, x) for y in (result, function(x))))
    assert len(graphs) == 1


def test_changing_scalar_operand_and_field(lib):
    function = compiled(lambda x, factor: ops.multiply(x, factor))
    assert [function(torch.ones(()), n / 4).item() for n in range(12)] == [n / 4 for n in range(12)]
    function = compiled(lambda x, at: lib.hinge(x, at=at))
    assert [function(torch.ones(()), n / 4).item() for n in range(4)] == [1, 0.75, 0.5, 0.25]


def test_traced_numbers_reach_bodies_and_kernels_as_python_numbers(build_package):
    library = build_package("""
decl_raw_opr("typed", inputs=["x", "n"], body=["output = x * isinstance(n, int)"])
decl_opr("kind", inputs=["x"], params=[Field("n", int)],
         kernel=lambda x, *, n, xp: x * isinstance(n, int))
""")
    function = compiled(lambda x, n: library.kind(library.typed(x, n), n=n), dynamic=True)
    assert function(torch.ones(()), 5) == 1


def test_empty_destination_is_not_resized(lib):
    with pytest.raises(Exception, match="ShapeError.*hinge"):
        compiled(lambda x, out: lib.hinge(x, out=out))(torch.ones(2, 2), torch.empty(0))


def test_size_that_depends_on_the_data(lib):
    function = compiled(lambda x: lib.positives(x) * 2)
    assert function(torch.tensor([1.0, -1.0, 3.0])).tolist() == [2, 6]
    assert function(torch.tensor([-1.0, -1.0, 4.0])).tolist() == [8]


@pytest.mark.parametrize("fullgraph", [True, False])
def test_sizes_that_depend_on_the_data_in_any_kernel(lib, fullgraph):
    def function(x, counts):
        return ops.repeat(x, counts), ops.unique_values(x), lib.positives(x.detach())

    traced = torch.compile(function, fullgraph=fullgraph, backend="aot_eager")
    x = torch.tensor([3.0, -1.0, 3.0], requires_grad=True)
    repeated, distinct, positive = traced(x, torch.tensor([1, 2, 0]))
    assert [y.tolist() for y in (repeated, distinct, positive)] == [[3, -1, -1], [-1, 3], [3, 3]]
    assert torch.autograd.grad(repeated.sum() + 10 * distinct.sum(), x)[0].tolist() == [11, 12, 0]


@pytest.mark.parametrize("raw", [False, True])
def test_numpy_scalar_as_a_field_breaks_the_graph(lib, raw):
    def function(x, at):
        return lib.hinge_and_weigh(x, x, at=at).y if raw else lib.hinge(x, at=at)

    x, traced = torch.ones(2), torch.compile(function, backend="aot_eager")
    for at in (0.25, 0.75):
        assert_close(traced(x, np.float64(at)), function(x, at))
    torch.compiler.reset()
    with pytest.raises(Exception, match="NumPy scalar; give it as a Python number"):
        compiled(function)(x, np.float64(0.25))


def test_kernel_without_shape_is_refused(lib):
    with pytest.raises(Exception, match="ShapeError.*shapeless.*declares no shape"):
        compiled(lib.shapeless)(torch.ones(3))
    with pytest.raises(rt.ShapeError, match="^shapeless: declares no shape"):
        exported(lib.shapeless, torch.ones(3))


def test_compiled_result_aliases_no_input(lib):
    x = torch.ones(3)
    compiled(lib.same_portable)(x).zero_()
    assert x.all()


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_declared_gradients(lib, strict):
    def function(x):
        y = lib.weigh(lib.hinge(lib.snap(x), at=1.0), x[0]).y
        return ops.mean(
            lib.spread(ops.reshape(lib.bump(y), (x.shape[0], 1, -1)), (2, x.shape[0], 2, 3))
        )

    shapes = [{0: torch.export.Dim("rows")}]
    program = exported(function, torch.ones(4, 3), strict=strict, dynamic_shapes=shapes)
    x = torch.linspace(-3, 3, 15).reshape(5, 3).requires_grad_()
    for module in (program.module(), program.run_decompositions().module()):
        assert_close(module(x), function(x))
        assert_close(*(torch.autograd.grad(f(x), x) for f in (module, function)))


def test_forward_mode_on_an_exported_module(lib):
    x = torch.tensor([1.0, 2.0, 3.0])
    module = exported(lib.cube, x).module()
    with pytest.raises(rt.GradError, match=r"^cube: .*forward mode"):
        torch.func.jacfwd(module)(x)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(module(forward_ad.make_dual(x, x))).tangent, 3 * x**3)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("duals", [False, True])
def test_forward_mode_can_be_compiled(lib, duals, backend):
    def function(x):
        return ops.sin(lib.cube(x))

    def slope(x):
        if not duals:
            return torch.func.jvp(function, (x,), (x,))[1]
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x))).tangent

    x = torch.tensor([0.5, 1.0, -1.5])
    compiled = torch.compile(slope, fullgraph=True, backend=backend)
    assert_close(compiled(x), torch.cos(x**3) * 3 * x**3)


def test_exported_module_keeps_views_and_side_effects(lib, seen):
    def function(x):
        y = x + 1
        lib.log_call(x)
        lib.hinge_(ops.reshape(y, -1))
        return y

    module = exported(function, torch.ones(1, 2)).module()
    assert not seen
    assert module(torch.ones(1, 2)).tolist() == [[1.5, 1.5]]
    assert len(seen) == 1


def test_side_effect_without_a_tensor_is_refused(lib):
    with pytest.raises(Exception, match="log_call.*has a side effect"):
        compiled(lambda x: x + torch.as_tensor(lib.log_call(1.0)))(torch.ones(1))


def test_exported_program_loads_in_another_process(lib, fresh_process, tmp_path):
    def function(x):
        return lib.affine(lib.tell(ops.astype(x, "float64"), value=-0.0), 3.0)

    torch.export.save(exported(function, torch.ones(2)), tmp_path / "program.pt2")
    output = fresh_process(f"""
import torch
import framework_library
from opdsl import runtime as rt

rt.register_with_torch(framework_library)
print(torch.export.load({str(tmp_path / "program.pt2")!r}).module()(torch.full((2,), 3.0)).tolist())
""")
    assert output == "[6.0, 6.0]\n"
