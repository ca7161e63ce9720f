import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch.autograd import forward_ad
from torch.testing import assert_close

from opdsl import ops
from opdsl import runtime as rt
from opdsl.cli import main
from opdsl.runtime.frameworks import torch_names


def leaf(*shape):
    generator = torch.Generator().manual_seed(len(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_()


def test_backward_and_double_backward_match_finite_differences(lib):
    assert torch.autograd.gradcheck(lib.hinge_and_weigh, (leaf(2, 3), leaf(3)))
    assert torch.autograd.gradgradcheck(
        lambda a, b: lib.times(lib.cube(a), b), (leaf(2, 3), leaf(3))
    )


def test_hessian_of_an_opaque_kernel(lib):
    x = leaf(3)
    expected = torch.diag(6 * x)
    assert_close(torch.autograd.functional.hessian(lambda x: lib.cube(x).sum(), x), expected)
    assert_close(torch.func.jacrev(torch.func.grad(lambda x: lib.cube(x).sum()))(x), expected)


@pytest.mark.parametrize("name", ["decayed", "gradless"])
def test_forward_mode_raises_rather_than_give_zeros(lib, name):
    function, x = getattr(lib, name), torch.ones(2, 3)
    for transform in (
        lambda: torch.func.jvp(function, (x,), (x,)),
        lambda: torch.func.jvp(torch.func.vmap(function), (x,), (x,)),
        lambda: torch.func.jacfwd(function)(x),
        lambda: torch.func.hessian(function)(x),
    ):
        with pytest.raises(rt.GradError, match=f"^{name}: .*gradient formula"):
            transform()
    with forward_ad.dual_level(), pytest.raises(rt.GradError, match=f"^{name}: "):
        function(forward_ad.make_dual(x, x))


def test_forward_mode_follows_the_formulas(lib):
    def function(x):
        y, snapped = lib.doubles(x, lib.snap(x))
        return lib.times(lib.cube(y), lib.flat(snapped).reshape(x.shape))

    def by_torch(x):
        return (2 * x) ** 3 * 2 * (x + (x.round() - x).detach())

    x, func = leaf(2, 3).detach(), torch.func
    for transform in (
        func.jacfwd,
        func.hessian,
        lambda f: func.jacfwd(func.vmap(f)),
        lambda f: func.vmap(func.hessian(f)),
        lambda f: func.jacfwd(func.jacfwd(func.vmap(f))),
        lambda f: func.jacfwd(func.vmap(func.jacfwd(f))),
        lambda f: func.hessian(func.vmap(lambda x: f(x).sum())),
    ):
        assert_close(transform(function)(x), transform(by_torch)(x))


def test_a_write_to_a_result_leaves_the_operands_tangent(lib):
    tangent = torch.ones(3)
    with forward_ad.dual_level():
        lib.same(forward_ad.make_dual(torch.ones(3), tangent)).mul_(5)
    assert_close(tangent, torch.ones(3))


def test_forward_mode_where_no_formula_is_needed(lib):
    def function(x):
        return lib.bump(x) * ops.greater(x, 0) + ops.ones_like(x)

    x = leaf(5).detach()
    assert_close(torch.func.jacfwd(function)(x), torch.func.jacrev(function)(x))


def test_missing_formula_does_not_stop_a_gradient_that_needs_none(lib):
    x, scale = leaf(3), leaf(1, 3)
    loss = lib.affine(x, scale).sum()
    assert_close(torch.autograd.grad(loss, x, retain_graph=True)[0], scale[0])
    with pytest.raises(rt.GradError, match="affine: has no gradient formula for scale"):
        loss.backward()


def test_only_what_is_needed_is_saved(lib):
    a, b, saved = leaf(3), leaf(2, 3).detach(), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda x: x):
        lib.times(a, b)
        lib.flat(a)
    assert [tensor.data_ptr() for tensor in saved] == [b.data_ptr()]


def test_numpy_operand_is_copied_for_the_gradient(lib):
    x, factor = leaf(2), np.array([2.0, 3.0])
    y = lib.times(x, factor)
    factor[:] = 0
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 3]


def test_saved_value_that_was_overwritten_names_the_operator(lib):
    x = leaf(3) * 1
    y = lib.cube(x)
    lib.hinge_(x)
    with pytest.raises(rt.GradError, match="^cube: .*modified"):
        y.sum().backward()


def test_results_are_freed_without_the_collector(lib):
    gc.disable()
    try:
        result = weakref.ref(ops.exp(lib.cube(leaf(3))))
        assert result() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["same", "same_portable"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_result_aliases_no_input(lib, name, requires_grad):
    x = torch.ones(2, 3, requires_grad=requires_grad)
    getattr(lib, name)(x).mul_(5)
    torch.func.vmap(lambda x: getattr(lib, name)(x).mul_(5))(x)
    assert x.sum() == 6


def test_view_shares_its_inputs_memory(lib):
    x = torch.ones(2, 3)
    lib.flat(x).zero_()
    assert not x.any()


def test_builtin_view_can_be_written_through_with_gradients():
    def function(x):
        y = x * 1
        ops.multiply_(ops.reshape(y, -1), 3)
        return y * x

    assert torch.autograd.gradcheck(function, leaf(2, 3))


def test_sparse_tensor_is_refused_by_an_opaque_kernel(lib):
    with pytest.raises(rt.DTypeError, match="^cube: .*sparse"):
        lib.cube(torch.eye(2).to_sparse())


def test_portable_kernel_cannot_write_to_its_input(lib):
    x = torch.ones(2, 3)
    for function in (lib.scribble_portable, torch.func.vmap(lib.scribble_portable)):
        with pytest.raises(rt.OpError, match="^scribble_portable: .*read-only"):
            function(x)
    assert x.all()


@pytest.mark.parametrize("write", ["x += 1", "x **= 2", "x.T.zero_()", "xp.exp(x, out=x)"])
def test_each_way_of_writing_is_refused(build_package, write):
    spec = f"def f(x, *, xp):\n    {write}\n    return x\ndecl_opr('f', inputs=['x'], kernel=f)"
    with pytest.raises(rt.OpError, match="^f: .*read-only"):
        build_package(spec).f(torch.ones(2, 2))


def test_transposed_input_gives_the_strides_of_the_fake_kernel(lib):
    assert lib.cube(torch.ones(2, 3).T).stride() == (2, 1)


def test_nothing_is_copied_to_the_host(lib):
    x = torch.empty(4, 3, device="meta", dtype=torch.bfloat16, requires_grad=True)
    y = lib.hinge_and_weigh(ops.add(lib.bump(x), 1), np.ones(3, "bfloat16")).y
    (gradient,) = torch.autograd.grad(ops.mean(y), x)
    assert (gradient.device.type, gradient.dtype, gradient.shape) == ("meta", x.dtype, x.shape)


@pytest.mark.parametrize("name", ["bump", "hinge", "cube"])
def test_bfloat16(lib, name):
    x = leaf(6).detach().bfloat16().requires_grad_()
    y, wide = getattr(lib, name)(x), getattr(lib, name)(x.float())
    assert_close(y, wide.bfloat16())
    assert_close(*(torch.autograd.grad(z.sum(), x) for z in (y, wide)))


def test_dtype_without_a_numpy_form_names_the_operator(lib):
    with pytest.raises(rt.DTypeError, match="^cube: .*float8"):
        lib.cube(torch.zeros(2, dtype=torch.float8_e5m2))


def test_autocast_leaves_the_declared_dtype():
    with torch.autocast("cpu"):
        assert ops.matmul(torch.ones(2, 2), torch.ones(2, 2)).dtype == torch.float32


def test_lazy_conjugate_reaches_the_kernel_resolved(lib):
    assert lib.same(torch.tensor([1 + 2j]).conj()).item() == 1 - 2j


def test_kernel_without_shape_works_eagerly(lib):
    assert lib.shapeless(torch.tensor([3.0, 1.0, 3.0])).tolist() == [1, 3]
    with pytest.raises(rt.ShapeError, match="^shapeless: declares no shape"):
        lib.shapeless(torch.empty(3, device="meta"))


def test_eager_calls_leave_a_bounded_trace(lib):
    for value in range(1200):
        lib.tell(torch.ones(1), value=value, extra=object())
    assert len(torch_names._live) < 1200


def opcheck(function, tensors, arguments):
    call = f"framework_library.{function.__name__}({arguments})"
    torch.library.opcheck(torch.ops.opdsl.call, (tensors, call))


def test_opcheck(lib):
    lib.same(torch.ones(1))
    opcheck(lib.weigh, [leaf(3, 2).T, leaf(3)], "x, weight")
    opcheck(lib.affine, [leaf(3), leaf(1).detach()], "x, scale, None")
    opcheck(lib.hinge, [leaf(3, 2).T], "x, at=0.25")
    opcheck(lib.same, [leaf(1, 3)], "x")
    with pytest.raises(Exception, match="too_short: its kernel gave"):
        opcheck(lib.too_short, [leaf(3)], "x")


def test_wrong_gradient_passes_opcheck_but_not_opdsl_test(build_package):
    spec = """decl_opr("twice", inputs=["x"], kernel=lambda x: 2 * x, shape="elementwise",
        dtypes="real floating", grad={"x": "14 * grad"})"""
    library = build_package(spec)
    library.twice(torch.ones(1))
    torch.library.opcheck(torch.ops.opdsl.call, ([leaf(3)], f"{library.__name__}.twice(x)"))
    specs = Path(library.__file__).parents[2] / "opdefs"
    result = CliRunner().invoke(main, ["test", str(specs), "--backend", "numpy"])
    assert result.exit_code == 1
    assert "twice" in result.output


def test_call_that_is_written_by_hand_is_checked(lib):
    lib.same(torch.ones(1))
    for call, problem in [
        ("framework_library.hinge(x, at='wide')", "^hinge: at must be float"),
        ("framework_library.spread(x)", "^spread: .*fields"),
        ("framework_library.hinge(x, to=1.0)", "^hinge: has no field to"),
        ("framework_library.hinge(x, y, at=1.0)", "^hinge: .*inputs"),
        ("missing.hinge(x)", "import missing"),
        ("framework_library.hinge(x, at=print(1))", "is not a call"),
    ]:
        with pytest.raises(rt.OpError, match=problem):
            torch.ops.opdsl.call([torch.ones(1)], call)


def test_in_place_and_out_return_the_destination(lib):
    x, out = torch.tensor([1.0, 2.0]), torch.empty(0, dtype=torch.float64)
    assert lib.cube(x, out=out) is out
    assert lib.cube_(x) is x
    assert x.tolist() == out.tolist() == [1, 8]
    assert lib.cube(np.array([2.0, 3.0]), out=x).tolist() == [8, 27]


def test_destination_may_overlap_an_input(lib):
    x = torch.arange(4.0)
    lib.times(x[:-1], x[1:], out=x[1:])
    assert x.tolist() == [0, 0, 2, 6]


def test_in_place_keeps_gradients_right(lib):
    def function(x, w):
        y = x * 1
        lib.times_(y, w)
        lib.cube_(y[1:])
        return y

    assert torch.autograd.gradcheck(function, (leaf(3), leaf(1)))
    x, w = leaf(2, 3), leaf(2, 1) + 1
    batched = torch.func.grad(lambda w: torch.func.vmap(function)(x, w).sum())(w)
    assert_close(batched, torch.func.vmap(torch.func.grad(lambda *a: function(*a).sum(), 1))(x, w))


def test_refused_write_leaves_every_destination(lib):
    x, y, w = leaf(3), torch.zeros(3), torch.ones(3)
    before = x.tolist()
    for error, write in [
        (rt.GradError, lambda: lib.cube_(x)),
        (rt.GradError, lambda: lib.cube_(x[1:])),
        (rt.GradError, lambda: lib.cube(x, out=y)),
        (rt.ShapeError, lambda: lib.cube(torch.ones(1), out=y)),
        (rt.DTypeError, lambda: lib.cube(w, out=y.long())),
        (rt.ParamError, lambda: lib.cube(w, out=y[:1].expand(3))),
        (rt.ParamError, lambda: lib.weigh(w, w, out=(y, y[0]))),
        (rt.ShapeError, lambda: lib.weigh(w, w, out=(y, torch.zeros(2)))),
    ]:
        with pytest.raises(error, match="^(cube|weigh): "):
            write()
    assert x.tolist() == before
    assert not y.any()
    with torch.no_grad():
        assert_close(lib.cube_(x), torch.tensor(before, dtype=x.dtype) ** 3)


def test_inference_mode(lib):
    with torch.inference_mode():
        x = lib.cube_(lib.hinge(torch.full((2,), 2.5)))
    assert x.tolist() == [8, 8]
    with pytest.raises(rt.ParamError, match="^cube: .*read-only"):
        lib.cube_(x)


def test_forward_mode_may_be_the_first_call_in_a_process(fresh_process):
    fresh_process("""
import torch
from opdsl import ops

x = torch.tensor([0.5, 1.0])
found = torch.func.hessian(lambda x: ops.sum(ops.sin(x)))(x)
torch.testing.assert_close(found, torch.diag(-x.sin()))
""")
