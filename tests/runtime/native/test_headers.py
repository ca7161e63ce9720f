"""What our C declares of NumPy, XLA and PyTorch agrees with the headers that they ship."""

import subprocess
import sysconfig
from pathlib import Path

import jax
import numpy as np
import pytest
import torch

import opdsl.common.native
from opdsl.runtime.core.native import DTYPES

OURS = Path(opdsl.common.native.__file__).with_name("c")

# For each of our structures: XLA's, and the pairs of members.
XLA = {
    "xla_extension": ("XLA_FFI_Extension_Base", "bytes:struct_size kind:type next:next"),
    "struct xla_extension": ("XLA_FFI_Metadata_Extension", "metadata:metadata"),
    "xla_version": ("XLA_FFI_Api_Version", "major:major_version minor:minor_version"),
    "xla_metadata": ("XLA_FFI_Metadata", "version:api_version traits:traits"),
    "xla_buffer": ("XLA_FFI_Buffer", "dtype:dtype data:data rank:rank shape:dims"),
    "xla_buffers": ("XLA_FFI_Args", "count:size buffers:args"),
    "xla_buffers ": ("XLA_FFI_Rets", "count:size buffers:rets"),
    "xla_string": ("XLA_FFI_ByteSpan", "start:ptr length:len"),
    "xla_scalar": ("XLA_FFI_Scalar", "dtype:dtype value:value"),
    "xla_attributes": ("XLA_FFI_Attrs", "count:size kinds:types values:attrs"),
    "xla_new_error": ("XLA_FFI_Error_Create_Args", "message:message code:errc"),
    "xla_old_error": ("XLA_FFI_Error_Destroy_Args", "error:error"),
    "xla_task": ("XLA_FFI_ThreadPool_Schedule_Args", "context:ctx task:task argument:data"),
    "xla_pool_size": ("XLA_FFI_ThreadPool_NumThreads_Args", "context:ctx count:num_threads"),
    "xla_api": (
        "XLA_FFI_Api",
        "create_error:XLA_FFI_Error_Create destroy_error:XLA_FFI_Error_Destroy "
        "schedule:XLA_FFI_ThreadPool_Schedule count_threads:XLA_FFI_ThreadPool_NumThreads",
    ),
    "xla_frame": (
        "XLA_FFI_CallFrame",
        "head.extension:extension_start api:api context:ctx inputs:args outputs:rets "
        "attributes:attrs",
    ),
}
XLA_DTYPES = "PRED S8 S16 S32 S64 U8 U16 U32 U64 F16 BF16 F32 F64 C64 C128"


def same_members(ours, theirs, pairs):
    return [
        f"offsetof({ours}, {a}) == offsetof({theirs}, {b}) && "
        f"sizeof((({ours} *)0)->{a}) == sizeof((({theirs} *)0)->{b})"
        for a, b in (pair.split(":") for pair in pairs.split())
    ]


@pytest.fixture
def holds(tmp_path):
    """Compiles some text with a static assertion of each claim."""

    def compile(text, claims, *folders, name="check.c"):
        assertions = [f'static_assert({claim}, "");' for claim in claims]
        (tmp_path / name).write_text("\n".join(["#include <assert.h>", text, *assertions]))
        include = [f"-I{folder}" for folder in (OURS, *folders)]
        done = subprocess.run(
            ["cc", "-fsyntax-only", *include, name], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    return compile


def test_a_false_claim_fails(holds):
    with pytest.raises(AssertionError, match="static assertion"):
        holds('#include "xla.h"', same_members("xla_buffer", "xla_buffer", "rank:shape"))


def test_the_dtypes_are_in_one_order(holds):
    holds('#include "opdsl.h"', [f"OD_{name.upper()} == {i}" for i, name in enumerate(DTYPES)])


def test_xla(holds):
    claims = [claim for ours, theirs in XLA.items() for claim in same_members(ours, *theirs)]
    claims += [
        "(int)XLA_METADATA == (int)XLA_FFI_Extension_Metadata",
        "(int)XLA_INVALID_ARGUMENT == (int)XLA_FFI_Error_Code_INVALID_ARGUMENT",
        "(int)XLA_SCALAR == (int)XLA_FFI_AttrType_SCALAR",
        "(int)XLA_STRING == (int)XLA_FFI_AttrType_STRING",
    ]
    for ours, theirs in zip(DTYPES, XLA_DTYPES.split(), strict=True):
        claims.append(f"NUMBER_OD_{ours.upper()} == (int)XLA_FFI_DataType_{theirs}")
    text = """
#include "xla/ffi/api/c_api.h"
#include "xla.h"
#define NUMBER(number, dtype) NUMBER_##dtype = number,
enum { XLA_DTYPES(NUMBER) };
"""
    holds(text, claims, jax.ffi.include_dir())


def test_torch(holds):
    text = """
#include <torch/csrc/stable/c/shim.h>
#include <type_traits>
#define TORCH_HANDLES
typedef AtenTensorHandle torch_tensor;
typedef StringHandle torch_string;
#include "torch.h"
#define SAME(result, name, ...) std::is_same_v<decltype(name), result(__VA_ARGS__)> &&
"""
    include = Path(torch.__file__).with_name("include")
    holds(text, ["TORCH_FUNCTIONS(SAME) true"], include, name="check.cpp")


def test_numpy_and_python(holds):
    text = '#include <Python.h>\n#include <numpy/ndarraytypes.h>\n#include "numpy.c"\n'
    text += "typedef struct { PyObject head; od_ndarray array; } ours;"
    pairs = "array.data:data array.rank:nd array.shape:dimensions array.strides:strides"
    claims = same_members("ours", "PyArrayObject_fields", pairs)
    claims += same_members(
        "__typeof__(od_method)", "PyMethodDef", "function:ml_meth flags:ml_flags"
    )
    claims += [
        "METH_FASTCALL == 0x80",
        "offsetof(PyObject, ob_type) + sizeof(void *) == sizeof(PyObject)",
    ]
    holds(text, claims, np.get_include(), sysconfig.get_path("include"))
