"""Products, factorisations and transforms, in double precision."""

import functools

import numpy as np


def matmul(x1, x2):
    left, right = "...ik" if x1.ndim > 1 else "k", "...kj" if x2.ndim > 1 else "k"
    return np.einsum(f"{left},{right}->...{'i' * (x1.ndim > 1)}{'j' * (x2.ndim > 1)}", x1, x2)


def vecdot(x1, x2, *, axis):
    return np.einsum("...k,...k", np.moveaxis(x1, axis, -1).conj(), np.moveaxis(x2, axis, -1))


def outer(x1, x2):
    return np.einsum("i,j", x1, x2)


def _in_double(function):
    """How far NaN and inf spread through these is unspecified, so only finite data is taken."""

    def reference(*arrays, **fields):
        given = [x for x in arrays if x is not None]
        if not all(np.isfinite(x).all() for x in given):
            raise NotImplementedError
        dtype = complex if any(x.dtype.kind == "c" for x in given) else float
        return function(*(x if x is None else x.astype(dtype) for x in arrays), **fields)

    return reference


def _each_matrix(name, signature, **options):
    """The function of this name in `scipy.linalg`, for a stack of matrices."""

    def reference(*arrays):
        import scipy.linalg

        function = functools.partial(getattr(scipy.linalg, name), **options)
        return np.vectorize(function, signature=signature)(*arrays)

    return _in_double(reference)


def _hermitian(x):
    return (x + x.mT.conj()) / 2


det = _each_matrix("det", "(n,n)->()")
inv = _each_matrix("inv", "(n,n)->(n,n)")
svdvals = _each_matrix("svdvals", "(m,n)->(k)")
matrix_power = _in_double(np.linalg.matrix_power)
matrix_norm = _in_double(np.linalg.matrix_norm)


def slogdet(x):
    determinant = det(x)
    return np.sign(determinant), np.log(abs(determinant))


@_in_double
def solve(x1, x2):
    return matmul(inv(x1), x2)


def eigvalsh(x):
    return _each_matrix("eigvalsh", "(n,n)->(n)")(_hermitian(x))


def eigvals(x):
    """Rounding may order a conjugate pair either way, so SciPy's pairs are made exact."""
    values = _each_matrix("eigvals", "(n,n)->(n)")(x)
    return np.take_along_axis(values, np.lexsort((values.imag, values.real.astype("f4"))), -1)


def cholesky(x, *, upper):
    return _each_matrix("cholesky", "(n,n)->(n,n)", lower=not upper)(_hermitian(x))


def _cutoff(x, rtol):
    if rtol is not None:
        return rtol
    return max(x.shape[-2:]) * np.finfo(x.dtype if x.dtype.kind in "fc" else float).eps


def pinv(x, rtol):
    return _in_double(lambda x, rtol: np.linalg.pinv(x, rtol.real))(x, np.asarray(_cutoff(x, rtol)))


def matrix_rank(x, rtol):
    values = svdvals(x)
    return np.sum(values > values[..., :1] * np.expand_dims(_cutoff(x, rtol), -1), -1)


def _transform(name):
    def reference(x, **fields):
        import scipy.fft

        if name == "irfftn" and (fields["s"] or [0])[-1] == -1:  # SciPy would give fewer points
            last = x.shape[(fields["axes"] or [-1])[-1]]
            fields["s"] = (*fields["s"][:-1], 2 * (last - 1))
        return getattr(scipy.fft, name)(x, **fields)

    return _in_double(reference)


fft, ifft, fftn, ifftn = map(_transform, ("fft", "ifft", "fftn", "ifftn"))
rfft, irfft, rfftn, irfftn = map(_transform, ("rfft", "irfft", "rfftn", "irfftn"))
hfft, ihfft = map(_transform, ("hfft", "ihfft"))

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
