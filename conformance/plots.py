"""Samples operators for the reference's plots, as a process of its own.

Its argument is a request file inside a generated package. It answers each job with a line of
JSON, and ends itself when one takes too long, so that it never outlives a killed build.
"""

from __future__ import annotations

import faulthandler
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import runtime as rt

_POINTS = 241
_MOST_INTEGERS = 41
_PACKAGE = "_opdsl_plotted"


def main(request_file: Path) -> None:
    request = json.loads(request_file.read_text("utf-8"))
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a kernel prints is no answer
    np.seterr(all="ignore")
    package = _import_package(request_file.parent)
    reported: set[str] = set()
    for job in request["jobs"]:
        try:
            function = attrgetter(job["name"])(package)  # importing its group is not its own time
            faulthandler.dump_traceback_later(request["seconds"], exit=True)
            answer = _sample(partial(function, **job["fields"]), job)
        except BaseException as error:  # a kernel may call `sys.exit`
            answer = {"error": f"{type(error).__name__}: {error}"[:500]}
        faulthandler.cancel_dump_traceback_later()
        answer["files"] = dict(_new_modules(reported))
        print(json.dumps(answer), file=answers)
    os._exit(0)  # without waiting for threads that a kernel has left running


def _import_package(folder: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_PACKAGE, folder / "__init__.py")
    assert spec is not None and spec.loader is not None
    package = sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def _new_modules(reported: set[str]) -> Iterator[tuple[str, int]]:
    """The files of the modules imported since the last answer, with their times."""
    for name in sys.modules.keys() - reported:
        reported.add(name)
        path = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        outside = name.partition(".")[0] not in (_PACKAGE, *sys.stdlib_module_names)
        if outside and isinstance(path, str) and os.path.isfile(path):
            yield path, os.stat(path).st_mtime_ns


def _sample(function: Callable[[Any], Any], job: dict[str, Any]) -> dict[str, Any]:
    low, high = job["domain"]
    xs = _points(low, high, np.dtype(job["dtype"]))
    values = _outputs(function(xs.copy()))
    if len(xs) < 2 or not all(y.shape == xs.shape and y.dtype.kind in "biuf" for y in values):
        return {"outputs": []}
    if not job["declared"] and np.array_equal(values, [xs]):  # a conversion or a copy
        return {"outputs": []}
    # Random results would differ at each build. An undeclared operator must also give the
    # same for a few of the points, in another order and on two axes.
    picks = np.arange(len(xs))
    if not job["declared"]:
        picks = np.array([[5, 1, 8], [7, 3, 2]]) * len(xs) // 9
    for y, again in zip(values, _outputs(function(xs[picks])), strict=True):
        if again.shape != picks.shape or not np.allclose(again, y[picks], equal_nan=True):
            return {"outputs": []}
    outputs = [
        {
            "value": y.astype(float).tolist(),
            "derivative": _derivative(function, xs, y, index)
            if job["derivative"] and xs.dtype.kind == y.dtype.kind == "f"
            else None,
        }
        for index, y in enumerate(values)
    ]
    return {"xs": xs.tolist(), "outputs": outputs}


def _points(low: float, high: float, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "f":
        # Rounding puts points exactly on the round numbers, where kinks tend to be.
        digits = 10 - int(np.log10(max(high - low, 1e-290)))
        return np.unique(np.linspace(low, high, _POINTS).round(digits).astype(dtype))
    low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
    return np.unique(np.linspace(np.ceil(low), np.floor(high), _MOST_INTEGERS).astype(dtype))


def _outputs(result: Any) -> list[NDArray[Any]]:
    return [np.asarray(each) for each in (result if isinstance(result, tuple) else [result])]


def _derivative(
    function: Callable[[Any], Any], xs: NDArray[Any], values: NDArray[Any], index: int
) -> list[float] | None:
    """The slope at each point that has a value: a formula may give a number at the others."""
    x = rt.Tensor(xs, requires_grad=True)
    result = function(x)
    y = result[index] if isinstance(result, tuple) else result
    try:
        slope = rt.grad(y, x, dout=np.ones(y.shape, y.dtype))
    except rt.GradError:  # the operator has no gradient, which its page says
        return None
    return [float(each) for each in np.where(np.isnan(values), np.nan, slope.numpy())]


if __name__ == "__main__":
    main(Path(sys.argv[1]))
