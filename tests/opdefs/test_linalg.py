"""The linalg extension, against NumPy's values, PyTorch's gradients and finite differences."""

import functools

import array_api_strict
import dask.array as da
import jax
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt
from opdsl.ops import linalg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

BACKENDS = {
    "numpy": np.asarray,
    "tensor": rt.Tensor,
    "torch": torch.tensor,
    "jax": jax.numpy.asarray,
    "dask": lambda x: da.from_array(x, chunks=2),
}
backends = pytest.mark.parametrize("lift", BACKENDS.values(), ids=BACKENDS)
fields = pytest.mark.parametrize("field", [float, complex])


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64():
        yield


def draw(shape, field=float, seed=0):
    real, imag = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return real + 1j * imag if field is complex else real


def dagger(x):
    return ops.conj(ops.matrix_transpose(x))


def definite(x):
    return x @ dagger(x)


def parts(found):
    return list(found) if isinstance(found, tuple) else [found]


def close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(np.asarray(found), expected, tolerance, tolerance)


def gradient(loss, x, **options):
    x = x if isinstance(x, rt.Tensor) else rt.Tensor(x, requires_grad=True)
    return rt.grad(loss(x), x, **options)


def torch_gradient(loss, x):
    x = torch.tensor(x, requires_grad=True)
    return torch.autograd.grad(loss(x), x)[0].numpy(force=True)


def jax_gradient(loss, x):
    return np.conj(jax.jit(jax.grad(loss))(x))


engines = pytest.mark.parametrize("engine", [gradient, torch_gradient, jax_gradient])


def weighed(function):
    """A real loss that depends on every result, and on its phase."""

    def loss(x):
        found = enumerate(parts(function(x)))
        return sum(ops.sum(ops.real(ops.multiply(y, draw(y.shape, complex, i)))) for i, y in found)

    return loss


def difference(function, x, step, size=1e-6):
    return (
        (np.asarray(function(x + size * step)) - np.asarray(function(x - size * step))) / size / 2
    )


def check_derivatives(function, x, order=2):
    """Each order, along a random direction, against differences of the order below."""
    loss, step = weighed(function), draw(x.shape, complex if x.dtype.kind == "c" else float, 9)

    def derivative(x, order):
        if order == 0:
            return loss(x)
        found = gradient(lambda x: derivative(x, order - 1), x, create_graph=True)
        return ops.sum(ops.real(ops.conj(found) * step))

    def at(order):
        return lambda x: derivative(rt.Tensor(x, requires_grad=True), order).numpy()

    for each in range(order):
        close(at(each + 1)(x), difference(at(each), x, step), 2e-6)


def test_it_has_every_function_of_the_standard():
    assert set(linalg.__all__) >= set(array_api_strict.linalg.__all__)


# Each takes a module and one array, and has a result that is unique.
UNIQUE = {
    "cholesky": (lambda m, x: m.cholesky(definite(x)), (2, 3, 3)),
    "cholesky upper": (lambda m, x: m.cholesky(definite(x), upper=True), (3, 3)),
    "cross": (lambda m, x: m.cross(x[:2], x[2:]), (3, 3)),
    "det": (lambda m, x: m.det(x), (2, 4, 4)),
    "diagonal": (lambda m, x: m.diagonal(x, offset=-1), (2, 4, 2)),
    "eigvalsh": (lambda m, x: m.eigvalsh(x + dagger(x)), (2, 3, 3)),
    "inv": (lambda m, x: m.inv(x), (2, 3, 3)),
    "matmul": (lambda m, x: m.matmul(x, x), (3, 3)),
    "matrix_transpose": (lambda m, x: m.matrix_transpose(x), (2, 3)),
    "outer": (lambda m, x: m.outer(x[0], x[1, :2]), (2, 3)),
    "pinv tall": (lambda m, x: m.pinv(x), (2, 4, 2)),
    "pinv wide": (lambda m, x: m.pinv(x), (2, 4)),
    "pinv cut": (lambda m, x: m.pinv(x, rtol=0.6), (2, 5, 4)),
    "slogdet": (lambda m, x: m.slogdet(x), (2, 3, 3)),
    "solve": (lambda m, x: m.solve(x, x[0] * x[1]), (3, 3, 3)),
    "solve vector": (lambda m, x: m.solve(x, x[0, 0] * x[1, 1]), (2, 3, 3)),
    "svdvals": (lambda m, x: m.svdvals(x), (2, 3, 4)),
    "tensordot": (lambda m, x: m.tensordot(x, x, axes=1), (3, 3)),
    "trace": (lambda m, x: m.trace(x, offset=1), (2, 3, 3)),
    "vecdot": (lambda m, x: m.vecdot(x, x[0]), (2, 3)),
    **{f"power {n}": (lambda m, x, n=n: m.matrix_power(x, n), (2, 3, 3)) for n in (-3, 0, 1, 6)},
    **{
        f"matrix_norm {p}": (lambda m, x, p=p: m.matrix_norm(x, ord=p, keepdims=True), (2, 3, 4))
        for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    },
    **{
        f"vector_norm {p}": (lambda m, x, p=p: m.vector_norm(x, ord=p, axis=(0, 2)), (2, 3, 2))
        for p in (0, 0.5, 1, 2, 3, -1, -2.5, np.inf, -np.inf)
    },
}
FACTORS = {
    "eig": (lambda m, x: m.eig(x), (2, 4, 4)),
    "eigvals": (lambda m, x: m.eigvals(x), (4, 4)),
    "eigh": (lambda m, x: m.eigh(x), (2, 3, 3)),
    "qr tall": (lambda m, x: m.qr(x), (2, 4, 2)),
    "qr wide": (lambda m, x: m.qr(x), (2, 4)),
    "qr complete": (lambda m, x: m.qr(x, mode="complete"), (4, 3)),
    "svd square": (lambda m, x: m.svd(x), (2, 3, 3)),
    "svd tall": (lambda m, x: m.svd(x, full_matrices=False), (5, 2)),
    "svd wide": (lambda m, x: m.svd(x, full_matrices=False), (2, 5)),
    "svd full tall": (lambda m, x: m.svd(x), (4, 3)),
    "svd full wide": (lambda m, x: m.svd(x), (3, 4)),
}
ALL = UNIQUE | FACTORS


@fields
@pytest.mark.parametrize("name", ALL)
def test_every_backend_gives_numpys_values(name, field):
    function, shape = ALL[name]
    x = draw(shape, field)
    expected = parts(function(np.linalg if name in UNIQUE else linalg, x))
    run = functools.partial(function, linalg)
    for backend, lift in BACKENDS.items():
        results = (jax.jit(run) if backend == "jax" else run)(lift(x))
        for found, wanted in zip(parts(results), expected, strict=True):
            assert (np.asarray(found).dtype, found.shape) == (wanted.dtype, wanted.shape)
            close(found, wanted)


@fields
@pytest.mark.parametrize("name", ALL)
def test_two_derivatives_match_differences(name, field):
    function, shape = ALL[name]
    check_derivatives(lambda x: function(linalg, x), draw(shape, field))


@pytest.mark.parametrize("name", [*FACTORS, "det", "slogdet", "cholesky", "pinv cut", "solve"])
def test_frameworks_and_graphs_give_the_same_complex_gradient(name):
    function, shape = ALL[name]
    loss, x = weighed(lambda x: function(linalg, x)), draw(shape, complex)
    expected = gradient(loss, x).numpy()
    close(torch_gradient(loss, x), expected)
    close(jax_gradient(loss, x), expected)
    close(rt.jit(rt.GradOperation(loss))(x), expected)


@pytest.mark.parametrize("name", ["eig", "eigh", "svd"])
def test_values_beside_vectors_have_a_second_derivative_on_pytorch(name):
    loss, x, step = weighed(getattr(linalg, name)), draw((3, 3)), draw((3, 3), seed=1)
    _, found = torch.autograd.functional.vhp(loss, torch.tensor(x), torch.tensor(step))
    close(found, difference(lambda x: gradient(loss, x).numpy(), x, step), 2e-6)


@pytest.mark.parametrize("name", ["cholesky", "det", "eigvalsh", "inv", "pinv", "svdvals"])
def test_gradients_are_pytorchs(name, matches_torch):
    x = definite(draw((2, 3, 3)))
    matches_torch(getattr(linalg, name), getattr(torch.linalg, name), x, order=1)


@fields
@pytest.mark.parametrize("shape", [(2, 3, 3), (5, 2), (2, 5)])
def test_factors_multiply_back(shape, field):
    x = draw(shape, field)
    k = min(shape[-2:])
    for full in False, True:
        q, r = linalg.qr(x, mode="complete" if full else "reduced")
        close(q @ r, x)
        assert not np.tril(r, -1).any() and (linalg.diagonal(r).real > 0).all()
        u, s, vh = linalg.svd(x, full_matrices=full)
        close(u[..., :k] * s[..., None, :] @ vh[..., :k, :], x)
        for basis in q, u, dagger(vh):
            close(dagger(basis) @ basis - np.eye(basis.shape[-1]), 0)
    square = x[..., :k, :k]
    for function, matrix in (linalg.eig, square), (linalg.eigh, definite(square)):
        found = function(matrix)
        close(matrix @ found.eigenvectors, found.eigenvectors * found.eigenvalues[..., None, :])
        close(np.linalg.vector_norm(found.eigenvectors, axis=-2), 1)
        close(found.eigenvalues, np.sort(np.linalg.eigvals(matrix)))


SINGULAR = {
    "one short": np.array([[1.0, 2, 3], [4, 5, 6], [7, 8, 9]]),
    "two short": np.outer([1.0, 2, 3], [1, -1, 2]),
    "zero row": np.array([[1.0, 2, 3], [0, 0, 0], [1, 0, 2]]),
    "complex": np.array([[1, 1j, 2], [1j, -1, 2j], [1, 0, 3]]),
    "zero": np.zeros((2, 2)),
    "one zero": np.zeros((1, 1)),
    "identity": np.eye(3),
}


@pytest.mark.parametrize("x", SINGULAR.values(), ids=SINGULAR)
def test_det_has_two_derivatives_everywhere(x):
    check_derivatives(linalg.det, x)


@fields
def test_det_has_higher_derivatives(field):
    check_derivatives(linalg.det, draw((4, 4), field), order=4)


@engines
def test_the_gradient_of_det_survives_bad_scaling(engine):
    x = draw((3, 3)) * [[1e-30], [1], [1e30]] * [1e20, 1e-20, 1]
    cofactors = np.cross(np.roll(x, -1, 0), np.roll(x, -2, 0))
    np.testing.assert_allclose(engine(linalg.det, x), cofactors, 1e-9)


@engines
@pytest.mark.parametrize(
    "values",
    [
        linalg.eigvalsh,
        linalg.svdvals,
        lambda x: ops.real(linalg.eigvals(x)),
        lambda x: ops.real(linalg.eig(x).eigenvalues),
        lambda x: linalg.eigh(x).eigenvalues,
        lambda x: linalg.svd(x).S,
    ],
)
def test_repeated_values_have_the_gradient_of_a_symmetric_function(values, engine):
    x = np.diag([2.0, 2, 5])
    close(engine(lambda x: ops.sum(values(x) ** 2), x), 2 * x)


def logarithm(x):
    w, v = linalg.eigh(x)
    return ops.sum(v * ops.log(w) @ v.mT)


def rounded(*values):
    q = np.linalg.qr(draw((len(values),) * 2)).Q
    return q * values @ q.T


@engines
@pytest.mark.parametrize(
    ("loss", "x"),
    [
        (logarithm, np.eye(3)),  # whose vectors get a gradient of zero
        (logarithm, rounded(2, 2, 5)),
        (weighed(lambda x: linalg.svd(x).U), rounded(2, 2, 5)),
        (weighed(lambda x: linalg.eig(x).eigenvectors), np.eye(2)),
        (weighed(linalg.eigvals), np.array([[1.0, 1], [0, 1]])),
        (weighed(lambda x: linalg.svd(x).U), draw((4, 2))),
        (weighed(lambda x: linalg.svd(x, full_matrices=False).U), np.ones((3, 2))),
        (weighed(lambda x: linalg.qr(x, mode="complete").Q), draw((4, 2))),
        (weighed(linalg.qr), SINGULAR["one short"]),
        (weighed(lambda x: linalg.slogdet(x).logabsdet), SINGULAR["zero row"]),
    ],
)
def test_a_gradient_that_does_not_exist_is_nan(loss, x, engine):
    assert np.isnan(np.asarray(engine(loss, x))).any()


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: linalg.eigh(x).eigenvectors[:, -1], rounded(0, 0, 0, 5)),
        (lambda x: linalg.svd(x).U[:, :2], draw((5, 2))),
        (lambda x: linalg.svd(x).Vh[-1], draw((5, 2)) @ draw((2, 3))),
        (lambda x: linalg.qr(x, mode="complete").Q[:, :2], draw((5, 2))),
        (linalg.qr, np.eye(3)),
        (linalg.pinv, np.eye(3)),
        (lambda x: linalg.pinv(x, rtol=1e-3), np.diag([1.0, 1, 0])),
    ],
)
def test_what_is_unique_beside_what_is_not_has_a_gradient(function, x):
    check_derivatives(function, x, order=1)


@backends
@pytest.mark.parametrize("name", ["eig", "eigh", "eigvalsh", "svd", "svdvals", "pinv"])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_the_others(name, lift):
    x = np.array([np.diag([np.nan, 1]), np.diag([np.inf, 1]), np.diag([2, 1])])
    for found in map(np.asarray, parts(getattr(linalg, name)(lift(x)))):
        assert np.isnan(found[:2]).all() and np.isfinite(found[2]).all()


@backends
def test_rank(lift):
    x = np.array([SINGULAR["one short"], np.zeros((3, 3)), np.diag([1, 0.1, 0.01])])
    close(linalg.matrix_rank(lift(x)), [2, 0, 3])
    close(linalg.matrix_rank(lift(x), rtol=lift(np.array([0.5, 0, 0.05]))), [1, 0, 2])
    close(linalg.matrix_rank(lift(np.diag([1, np.nan]))), -1)


@pytest.mark.parametrize("name", ["inv", "solve", "cholesky"])
def test_a_singular_matrix_is_refused_by_name(name):
    def run(lift):
        return getattr(linalg, name)(*[lift(np.ones((2, 2)))] * (1 + (name == "solve")))

    for lift, error in (
        (np.asarray, np.linalg.LinAlgError),
        (torch.tensor, torch.linalg.LinAlgError),
    ):
        with pytest.raises(error, match=f"^linalg.{name}: "):
            run(lift)
    assert not np.isfinite(run(jax.numpy.asarray)).all()


@backends
def test_both_triangles_are_read(lift):
    x = np.array([[4.0, 0], [2, 3]])
    for name in "cholesky", "eigvalsh":
        close(getattr(linalg, name)(lift(x)), getattr(np.linalg, name)((x + x.T) / 2))


@backends
@pytest.mark.parametrize("ord", [2, 3, 100, -2])
@pytest.mark.parametrize("scale", [1e-30, 1e30, 5e37])
def test_norms_neither_overflow_nor_vanish(scale, ord, lift):
    found = linalg.vector_norm(lift(np.float32([3 * scale, 4 * scale])), ord=ord)
    close(np.asarray(found) / scale, np.linalg.vector_norm([3, 4], ord=ord), 1e-6)


@backends
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.max(x, axis=1),
        lambda xp, x: xp.min(x, axis=0),
        lambda xp, x: xp.linalg.vector_norm(x, axis=1, ord=np.inf),
        lambda xp, x: xp.linalg.matrix_norm(x, ord=-np.inf),
    ],
)
@pytest.mark.parametrize("shape", [(2, 4096), (4096, 2)])
def test_the_extremes_of_a_large_array_keep_a_nan(function, shape, lift):
    x = np.ones(shape, "float32")
    x[1, 1] = np.nan
    lifted = da.from_array(x) if lift is BACKENDS["dask"] else lift(x)
    close(function(ops, lifted), function(np, x))


def test_many_ties_share_the_gradient_of_a_16_bit_norm():
    x = np.ones(2**17, "float16")
    close(gradient(lambda x: 1024 * linalg.vector_norm(x, ord=np.inf), x), 2**-7)


@backends
@pytest.mark.parametrize("name", ["vecdot", "matmul", "tensordot"])
def test_a_16_bit_product_is_rounded_once(name, lift):
    x1, x2 = np.float16([300, 0, 300]), np.float16([300, 0, -299])
    fields = {"axes": 1} if name == "tensordot" else {}
    found = np.asarray(getattr(linalg, name)(lift(x1), lift(x2), **fields))
    assert (found.dtype, found) == (x1.dtype, 300)


@backends
def test_a_singular_value_may_lie_beyond_the_dtype(lift):
    x = np.float32([[1, 1], [1, -1]]) * 3e38
    assert np.asarray(linalg.matrix_rank(lift(x))) == 2
    if lift is not BACKENDS["jax"]:  # which has no subnormal numbers
        np.testing.assert_allclose(linalg.pinv(lift(x)), np.linalg.inv(x.astype(float)), 1e-5)


@backends
def test_det_neither_cancels_nor_vanishes_on_the_way(lift):
    for x in np.float32(draw((3, 3)) + 1000), np.diag(np.float32([1e-30, 1e-30, 1e30, 1e30])):
        np.testing.assert_allclose(linalg.det(lift(x)), np.linalg.det(x.astype(float)), 1e-3)


@engines
def test_the_gradient_of_det_survives_rows_from_both_ends_of_the_range(engine):
    x = np.diag(np.float32([1e-30, 1e30, 1e-30]))
    close(engine(linalg.det, x), np.diag([1, 0, 1]), 1e-4)


def test_norms_at_zeros():
    for ord in 1, 2, 3, -1, np.inf:
        close(gradient(lambda x, ord=ord: linalg.vector_norm(x, ord=ord), np.zeros(2)), 0)
    check_derivatives(linalg.vector_norm, np.array([0.0, 2.0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.matrix_power(np.ones((2, 3)), 1), "linalg.matrix_power: "),
        (lambda: linalg.matrix_norm(np.eye(2), ord=3), "linalg.matrix_norm: ord must be"),
        (lambda: linalg.cross(np.ones(2), np.ones(2)), "linalg.cross: .* 3 elements"),
        (lambda: linalg.solve(np.eye(2), np.ones(3)), "linalg.solve: .* as many rows"),
        (lambda: linalg.svd(np.ones(3)), "linalg.svd: .* at least 2 dimensions"),
        (lambda: linalg.det(np.eye(2, dtype="float16")), "linalg.det: .*float16"),
    ],
)
def test_bad_arguments_are_refused_by_name(call, message):
    with pytest.raises(rt.OpError, match=message):
        call()


@pytest.mark.parametrize("name", [*FACTORS, "cholesky", "det", "pinv cut", "solve", "solve vector"])
def test_forward_mode_matches_differences(name):
    function, shape = ALL[name]
    loss = weighed(lambda x: function(linalg, x))
    x, step = draw(shape, complex), draw(shape, complex, 1)
    _, found = torch.func.jvp(loss, (torch.tensor(x),), (torch.tensor(step),))
    close(found, difference(loss, x, step), 2e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_gradient_of_pinv_is_as_accurate_as_that_of_inv(seed):
    rng = np.random.default_rng(seed)
    u, v = (np.linalg.qr(rng.normal(size=(4, 4))).Q for _ in range(2))
    x = (u * np.logspace(0, -4, 4) @ v).astype(np.float32)
    inverse, weights = np.linalg.inv(x.astype(float)), rng.normal(size=(4, 4)).astype(np.float32)
    expected = -inverse.T @ weights @ inverse.T
    found = rt.GradOperation(lambda a: ops.sum(linalg.pinv(a) * weights))(x)
    assert np.abs(found - expected).max() < 1e-5 * np.abs(expected).max()
