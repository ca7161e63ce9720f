"""The check of ``torch.onnx.export``. It may raise, but a model that it gives must be right."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import logging
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..runtime.core.dtypes import NDArray
from ..runtime.errors import NotExportableError
from .case import Case
from .on_torch import Model, TorchChecks
from .subject import Subject
from .verdicts import Skip, expect_same

_SINGLE = {"float64": "float32", "complex128": "complex64"}


class OnnxChecks(TorchChecks):
    """An export takes about a second, so one model serves for every batch size."""

    def __init__(self, subject: Subject, case: Case) -> None:
        # onnxruntime lacks many operations in double precision.
        single = case.with_arrays(
            array.astype(_SINGLE.get(array.dtype.name, array.dtype)) for array in case.arrays
        )
        super().__init__(subject, single if _works(subject, single) else case)

    def excuse(self, name: str, error: Exception) -> str | None:
        return None

    def onnx(self) -> None:
        if not importlib.util.find_spec("onnxscript"):
            raise Skip("exporting to ONNX needs onnxscript, which is not installed")
        larger = self.with_larger_batch()
        model = self.convert(larger)
        if not importlib.util.find_spec("onnxruntime"):
            raise Skip("the model is not run, since onnxruntime is not installed")
        session = _session(model)
        self.expect_from(session, "the ONNX model", self.case)
        if larger is self.case:
            return
        triples = zip(session.get_inputs(), self.case.arrays, larger.arrays, strict=True)
        if any(a.shape != b.shape and isinstance(x.shape[0], int) for x, a, b in triples):
            raise Skip("its ONNX model has a fixed batch size", partial=True)
        self.expect_from(session, "the ONNX model on a larger batch", larger)
        pairs = zip(self.case.arrays, larger.arrays, strict=True)
        lone = self.case.with_arrays(a if a.shape == b.shape else a[:1] for a, b in pairs)
        if _works(self.subject, lone):
            self.expect_from(session, "the ONNX model on a batch of one", lone)

    def with_larger_batch(self) -> Case:
        """The case with a longer first axis, on as many inputs as allow it; else the case."""
        arrays = self.case.arrays
        batched = [i for i, array in enumerate(arrays) if array.ndim and len(array) > 1]
        alike = [i for i in batched if len(arrays[i]) == len(arrays[batched[0]])]
        for grown in (alike[:count] for count in range(len(alike), 0, -1)):
            larger = self.case.with_arrays(
                _longer(array) if i in grown else array for i, array in enumerate(arrays)
            )
            if _works(self.subject, larger):
                return larger
        return self.case

    def convert(self, larger: Case) -> bytes:
        inputs, shapes = self.inputs(), torch.export.ShapesCollection()
        batch = torch.export.Dim("batch")
        for tensor, array in zip(inputs, larger.arrays, strict=True):
            if tensor.shape != array.shape:
                shapes[tensor] = {0: batch}
        module, args = Model(self).eval(), tuple(inputs)
        dynamic = shapes.dynamic_shapes(module, args)
        try:
            with _without_logging():
                program: Any = torch.onnx.export(
                    module, args, dynamo=True, dynamic_shapes=dynamic, verbose=False
                )
        except torch.onnx.OnnxExporterError as error:
            raise Skip(_why_not(error)) from error
        return program.model_proto.SerializeToString()  # type: ignore[no-any-return]

    def expect_from(self, session: Any, what: str, case: Case) -> None:
        names = [each.name for each in session.get_inputs()]
        found = session.run(None, dict(zip(names, map(_as_real, case.copy().arrays), strict=True)))
        expected = [_as_real(result) for result in self.subject.reference(case)]
        expect_same(f"{what} against NumPy", found, expected, case.arrays, dtypes=self.is_ruled)


def _works(subject: Subject, case: Case) -> bool:
    try:
        subject.call(case)
    except Exception:
        return False
    return True


def _longer(array: NDArray) -> NDArray:
    """With 2n + 1 rows in place of n. Sorted data stays sorted."""
    return np.concatenate([array[:1], array.repeat(2, 0)])


def _as_real(array: NDArray) -> NDArray:
    """The exporter gives a complex array a last axis of two real numbers."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def _session(model: bytes) -> Any:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise Skip(f"onnxruntime cannot load its ONNX model: {_first_line(error)}") from error


def _why_not(error: BaseException) -> str:
    """The first cause, without the operator's name, so that the report can group the skips."""
    while error.__cause__ and not isinstance(error, NotExportableError):
        error = error.__cause__
    if isinstance(error, NotExportableError):
        return f"it {error.args[-1]}"
    return f"PyTorch cannot export its kernel to ONNX: {_first_line(error)}"


def _first_line(error: BaseException) -> str:
    return re.split(r"\n|\. ", str(error).strip())[0] or type(error).__name__


@contextlib.contextmanager
def _without_logging() -> Iterator[None]:
    """The exporter logs warnings on every run, and prints the graph when it fails."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


CHECKS = OnnxChecks
