"""Filters

Linear filters along the last axis. Each gradient is written in operators that have gradients
themselves, so forward mode and higher derivatives need nothing more.
"""

from opdsl.dsl import Doc, Native, decl_opr, decl_raw_opr

FLOATS = ("float32", "float64")


def stable_filters(rng):
    yield [rng.normal(size=3), [1.5, -0.6, 0.2] + 0.1 * rng.normal(size=3), rng.normal(size=7)], {}
    yield [rng.normal(size=(2, 1, 2)), rng.uniform(1, 2, (3, 1)), rng.normal(size=5)], {}


decl_opr(
    "LFilter",
    pyname="lfilter",
    desc=r"""
    Filter series, as ``scipy.signal.lfilter`` does.

    .. math:: a_0 y_i = \sum_{j \ge 0} b_j x_{i-j} - \sum_{j \ge 1} a_j y_{i-j}
    """,
    inputs=[
        Doc("b", "The coefficients of the numerator."),
        Doc("a", "Those of the denominator. The first must not be zero."),
        Doc("x", "The series."),
    ],
    kernel=Native("lfilter", "filters.cpp"),
    shape="(..., m), (..., k), (..., n) -> (..., n)",
    dtypes=FLOATS,
    grad={
        "b": "_correlate(_backwards(_one(grad), a, grad), x, b)",
        "a": "-_correlate(_backwards(_one(grad), a, grad), result, a)",
        "x": Doc("_backwards(b, a, grad)", "The same filter, run backwards."),
    },
    samples=stable_filters,
    examples="""
    >>> lfilter([1.0], [1.0, -0.5], [1.0, 0.0, 0.0])
    array([1.  , 0.5 , 0.25])
    """,
)

decl_raw_opr(
    "_backwards",
    desc="Filter from the end to the start, which is the transpose of filtering.",
    inputs=["b", "a", "x"],
    body="output = flip(lfilter(b, a, flip(x, axis=-1)), axis=-1)",
    samples=stable_filters,
)

decl_opr(
    "Correlate",
    pyname="_correlate",
    desc="The product of ``u`` with ``x``, at as many delays of ``x`` as ``taps`` has elements.",
    inputs=["u", "x", "taps"],
    shape_only=["taps"],
    kernel=Native("correlate", "filters.cpp"),
    shape="(..., n), (..., n), (..., m) -> (..., m)",
    dtypes=FLOATS,
    grad={"u": "lfilter(grad, _one(grad), x)", "x": "_backwards(grad, _one(grad), u)"},
)

decl_raw_opr(
    "_one",
    desc="The coefficients ``[1]``, as an array of the kind and dtype of ``x``.",
    inputs=["x"],
    body="output = reshape(ones_like(sum(x)), (1,))",
)
