"""Noise"""

from opdsl.dsl import Doc, Field, Native, decl_opr

decl_opr(
    "Dropout",
    desc="Set elements to zero at random, and scale the others so that the mean is kept.",
    inputs=["x"],
    params=[Field("p", float, 0.5, "The chance that an element is dropped.", min=0, max=1)],
    kernel=Native("dropout", "noise.cpp"),
    shape="elementwise",
    dtypes=("float32", "float64"),
    random=True,
    grad={"x": Doc("dropout(grad, p=p, rng=rng)", "The same elements are dropped.")},
    examples="""
    >>> set(dropout(np.ones(100), rng=0).tolist()) == {0.0, 2.0}
    True
    """,
)
