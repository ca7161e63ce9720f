"""Boxes"""

from opdsl.dsl import Doc, Field, Native, decl_opr

decl_opr(
    "NMS",
    desc="The indices of the boxes that no better box overlaps, from the best score down.",
    inputs=[Doc("boxes", "Corners, as ``x1, y1, x2, y2``."), Doc("scores", "One for each box.")],
    params=[
        Field(
            "threshold", float, 0.5, "The largest intersection over union to allow.", min=0, max=1
        )
    ],
    kernel=Native("nms", "boxes.cpp"),
    shape="(n, 4), (n) -> (k <= n)",
    dtypes=("float32", "float64"),
    out_dtype="int64",
    examples="""
    >>> nms([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], [0.8, 0.9, 0.7])
    array([1, 2])
    """,
)
