from opdsl.dsl import Field, Native, decl_opr

decl_opr(
    "OnePole",
    inputs=["x", "a"],
    kernel=Native("one_pole", "filters.cpp"),
    shape="(..., n), (...) -> (..., n)",
    dtypes=("float32", "float64"),
)

decl_opr(
    "Saturate",
    inputs=["x"],
    params=[Field("limit", float, 1.0)],
    kernel=Native("saturate", "filters.cpp"),
    shape="elementwise",
    dtypes=("float32", "float64"),
)
