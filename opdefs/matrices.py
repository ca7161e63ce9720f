"""Diagonals and products

The functions of ``linalg`` that need no factorization. :func:`linalg.matmul`,
:func:`linalg.matrix_transpose`, :func:`linalg.tensordot` and :func:`linalg.vecdot` are the
top-level functions under a second name.
"""

from _cases import cases, on
from _matrices import decl_linalg, matrix_sizes, on_diagonal
from _portable import cut, fresh, surround
from _reducing import DTYPE
from _sizes import differ, replaced, size_along

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr
from opdsl.runtime.core.shapes import broadcast, known

MATRICES = Doc("x", "Matrices of shape ``(..., m, n)``.")
FACTORS = [Doc("x1", "The left factor."), Doc("x2", "The right factor.")]
OFFSET = Field("offset", int, 0, "Which diagonal: above the main one if positive, else below.")


def diagonal_shape(x, *, offset):
    """The leading sizes, then the length of the diagonal."""
    batch, m, n, _ = matrix_sizes(x)
    if not (known(m) and known(n)):
        return (*batch, None)
    return (*batch, max(min(m + min(offset, 0), n - max(offset, 0)), 0))


decl_linalg(
    "diagonal",
    lambda x, *, offset, xp: fresh(xp.linalg.diagonal(x, offset=offset), xp),
    desc="Copy one diagonal of each matrix. A diagonal that lies outside is empty.",
    inputs=[MATRICES],
    params=[OFFSET],
    shape=diagonal_shape,
    dtypes="any",
    out_dtype="x",
    grad={"x": Doc("_undiagonal(grad, x, offset=offset)", "Zero off that diagonal.")},
    reference="numpy.linalg:diagonal",
    samples=cases(
        on((3, 3)),
        on((2, 3, 4), offset=2),
        on((4, 2), offset=-1),
        on((2, 2), offset=-3),
        on((0, 2)),
    ),
    examples="""
    >>> linalg.diagonal(np.array([[1, 2, 3], [4, 5, 6]]), offset=1)
    array([2, 6])
    """,
    see_also=["linalg.trace", "eye", "tril"],
)


def undiagonal(x, like, *, offset, xp):
    rows = like.shape[-2]
    above = min(max(-offset, 0), rows)
    by_row = surround(x, -1, (above, rows - above - x.shape[-1]), 0, xp)
    return xp.where(on_diagonal(like, xp, offset), by_row[..., None], 0)


decl_linalg(
    "_undiagonal",
    undiagonal,
    desc="Matrices with the shape of ``like``, which are zero but for ``x`` on one diagonal.",
    inputs=["x", "like"],
    shape_only=["like"],
    params=[OFFSET],
    shape=lambda x, like, *, offset: (*x[:-1], *like[-2:]),
    dtypes={"x": "numeric"},
    out_dtype="x",
    grad={"x": "linalg.diagonal(grad, offset=offset)"},
    samples=cases(on((3,), (3, 3)), on((2, 2), (2, 3, 4), offset=2), on((2,), (4, 2), offset=-1)),
)

decl_linalg(
    "_on_diagonal",
    lambda x, *, xp: fresh(xp.broadcast_to(on_diagonal(x, xp), x.shape), xp),
    desc="A mask of the main diagonal of square matrices.",
    inputs=["x"],
    shape_only=["x"],
    shape="(..., n, n) -> (..., n, n)",
    dtypes="any",
    out_dtype="bool",
    grad={},
)

decl_raw_opr(
    "linalg_trace",
    pyname="linalg.trace",
    desc="Add up one diagonal of each matrix.",
    inputs=[MATRICES],
    params=[OFFSET, DTYPE],
    body=["output = sum(linalg.diagonal(x, offset=offset), axis=-1, dtype=dtype)"],
    reference="numpy.linalg:trace",
    samples=cases(on((3, 3)), on((2, 3, 4), offset=1), on((0, 0))),
    examples="""
    >>> linalg.trace(np.array([[1, 2], [3, 4]]))
    array(5)
    """,
    see_also=["linalg.diagonal", "sum"],
)

decl_opr(
    "LinalgOuter",
    pyname="linalg.outer",
    desc="Multiply each element of one vector by each of another. Neither is conjugated.",
    inputs=[Doc("x1", "A vector of ``m``."), Doc("x2", "A vector of ``n``.")],
    kernel=lambda x1, x2, *, xp: x1[:, None] * x2,
    shape="(m), (n) -> (m, n)",
    dtypes="numeric",
    grad={"x1": "matmul(grad, x2)", "x2": "matmul(x1, grad)"},
    complex_grad=True,
    reference="_references.algebra:outer",
    examples="""
    >>> linalg.outer(np.array([1, 2]), np.array([1, 10]))
    array([[ 1, 10],
           [ 2, 20]])
    """,
    see_also=["tensordot", "linalg.cross"],
)


def cross_shape(x1, x2, *, axis):
    """Both shapes, broadcast. Along ``axis`` each must have 3 elements."""
    if axis >= 0 and len(x1) != len(x2):
        raise ValueError(f"axis must be negative, since shapes {x1} and {x2} differ in length")
    if differ(size_along(x1, axis), 3) or differ(size_along(x2, axis), 3):
        raise ValueError(f"shapes {x1} and {x2} must both have 3 elements along axis {axis}")
    return broadcast(replaced(x1, axis, 3), replaced(x2, axis, 3))


def cross(x1, x2, *, axis, xp):
    a, b = ([cut(x, axis, i) for i in range(3)] for x in (x1, x2))
    return xp.stack([a[i] * b[j] - a[j] * b[i] for i, j in [(1, 2), (2, 0), (0, 1)]], axis=axis)


decl_opr(
    "LinalgCross",
    pyname="linalg.cross",
    desc="Take cross products of vectors of three elements. The other axes broadcast.",
    inputs=FACTORS,
    params=[Field("axis", int, -1, "The axis of the vectors; negative if the ranks differ.")],
    kernel=cross,
    shape=cross_shape,
    dtypes="numeric",
    grad={"x1": "linalg.cross(x2, grad, axis=axis)", "x2": "linalg.cross(grad, x1, axis=axis)"},
    complex_grad=True,
    reference="numpy.linalg:cross",
    samples=cases(on((3,), (3,)), on((2, 1, 3), (4, 3)), on((3, 2), (3, 1), axis=0)),
    examples="""
    >>> linalg.cross(np.array([1, 0, 0]), np.array([0, 1, 0]))
    array([0, 0, 1])
    """,
    see_also=["vecdot", "linalg.outer"],
)

decl_raw_opr(
    "linalg_matrix_power",
    pyname="linalg.matrix_power",
    desc="""Multiply square matrices by themselves, by repeated squaring.

    The power zero is the identity, also of a singular matrix. A negative power starts from
    :func:`linalg.inv`, whose page says what a singular matrix gives.
    """,
    inputs=[Doc("x", "Matrices of shape ``(..., m, m)``.")],
    params=[Field("n", int, doc="The exponent.", positional=True)],
    body=[
        "base = linalg.inv(x) if n < 0 else x",
        "output = where(n != 0, base, _on_diagonal(x))",
        "for digit in f'{n:+b}'[2:]:",
        "    output = matmul(output, output)",
        "    output = matmul(output, base) if digit == '1' else output",
    ],
    reference="_references.algebra:matrix_power",
    samples=cases(on((3, 3), n=3), on((2, 2, 2), n=-2), on((2, 2), n=0), on((2, 2), n=1)),
    examples="""
    >>> linalg.matrix_power(np.array([[1, 1], [1, 0]]), 10)
    array([[89, 55],
           [55, 34]])
    """,
    see_also=["matmul", "linalg.inv"],
)


def decl_alias(name, inputs, sample, example, *params):
    arguments = [each.name for each in inputs] + [f"{each.name}={each.name}" for each in params]
    decl_raw_opr(
        f"linalg_{name}",
        pyname=f"linalg.{name}",
        desc=f"The same as :func:`{name}`.",
        inputs=inputs,
        params=list(params),
        body=[f"output = {name}({', '.join(arguments)})"],
        samples=cases(sample),
        examples=f">>> linalg.{name}({example[0]})\n{example[1]}",
        see_also=[name],
    )


DOT = "np.array([1, 2]), np.array([1, 10])"
AXES = int | tuple[int | tuple[int, ...], int | tuple[int, ...]]

decl_alias("matmul", FACTORS, on((2, 3), (3, 4)), (DOT, "array(21)"))
decl_alias("matrix_transpose", [MATRICES], on((2, 3)), ("np.array([[1], [2]])", "array([[1, 2]])"))
decl_alias(
    "tensordot",
    FACTORS,
    on((2, 3, 4), (3, 4)),
    (f"{DOT}, axes=1", "array(21)"),
    Field("axes", AXES, 2, "How many axes are paired, or which of each factor."),
)
decl_alias(
    "vecdot",
    FACTORS,
    on((2, 3), (3,)),
    (DOT, "array(21)"),
    Field("axis", int, -1, "The axis of the vectors; negative if the ranks differ."),
)
