"""One call of a function in the dialect: its options, and the steps around its body."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import utility
from ..arrays.graph import GraphBuilder
from ..core import backends, dispatch
from ..core.builtins import builtin
from ..core.fields import Field
from ..core.state import changed
from ..core.structs import Struct, as_keywords, is_default
from ..errors import OpError, ParamError
from .helper import Helper, as_arrays, flattened
from .kernels import ARGUMENTS, DTYPE, put_back, take_arrays
from .mgb import Config, Mgb, Results

if TYPE_CHECKING:
    from .declaration import Declaration

_CPU_NAMES = ("cpu0", "cpux", "xpux")
_NAME = Field("name", str | None)
_DTYPE = Field("dtype", np.dtype | None)


class Invocation:
    """One call. Each name that a body may use, less its underscore, is an attribute."""

    def __init__(
        self, op: Declaration, options: Mapping[str, Any], keywords: Mapping[str, Any], dtype: Any
    ) -> None:
        for option in options:
            if option not in op.option_names:
                raise ParamError(op.name, f"got an unexpected keyword argument {option!r}")
        self._op = op
        common = {key: value for key, value in options.items() if key not in op.params}
        self.name = _NAME.convert(op.name, common.get("name"))
        self.comp_node = common.get("comp_node")
        self.comp_graph = common.get("comp_graph")
        self.dtype = _DTYPE.convert(op.name, dtype)
        self.config = self._configured(common.get("config"))
        if not isinstance(self.comp_graph, GraphBuilder | None):
            raise ParamError(op.name, f"comp_graph must be a Graph, got {self.comp_graph!r}")

        self.cvt_result_kwargs: dict[str, Any] = {}
        self.kwargs: dict[str, Any] = {}
        self.params = {argument: options.get(argument) for argument in op.params}
        for name, value in keywords.items():
            if name in op.params:  # One keyword serves a struct and its only field.
                self.params[name] = value
            elif not is_default(op.struct_of[name], name, value):
                self.kwargs[name] = value
        self.helper = Helper(op.name, self.comp_graph)

    @property
    def mgb(self) -> Mgb:
        return Mgb(self)

    def reduce_like(
        self,
        impl: Callable[..., Any],
        src: Any,
        axis: Any,
        keepdims: bool,
        name: object,
        comp_node: object,
        config: Config | None,
        comp_graph: GraphBuilder | None,
    ) -> Any:
        """Reduce with `impl`, which keeps the axis."""
        with labelled_by(config):
            (src,) = as_arrays("_reduce_like", [src], comp_graph)
            if axis is None:
                src, axis = flattened(src), 0
            result = impl(src, axis=axis)
            return result if keepdims else builtin("squeeze")(result, axis=axis)

    def arrays(self, inputs: Iterable[Any]) -> list[Any]:
        op, inputs = self._op, list(inputs)
        if op.elementwise or op.dtypes:  # A Python scalar is weak only until it is converted.
            inputs = dispatch.cast_inputs(op, inputs)
        return as_arrays(op.name, inputs, self.comp_graph)

    def converted(self, value: Any, function: Callable[[Any], Any]) -> Any:
        """One entry of `inputs_cvt`. Type checkers would refuse a direct call of untyped code."""
        return function(value)

    def struct(self, argument: str) -> Any:
        struct = self._op.params[argument]
        return self.helper.cvt_to_opr_param_def(self.params[argument], struct, self.kwargs)

    def apply(
        self,
        inputs: Iterable[Any],
        *structs: Any,
        fields: Mapping[str, Any] | None = None,
        explode_single: bool = True,
        out: Any = None,
        inplace: bool = False,
    ) -> Any:
        """Apply the operator of a `decl_opr`, once its body has run."""
        op, inputs = self._op, list(inputs)
        op.warn_if_deprecated()
        merged = self.merged([fields or {}, *structs])
        if inplace or out is not None:
            return self._write(inputs[0] if inplace else out, inputs, merged, inplace=inplace)
        results = self.run(inputs, merged, self.config, keep=op.keep)
        return op.pack(results) if explode_single else results

    def forward(
        self, name: str | None, *arguments: Any, fields: Mapping[str, Any] | None = None
    ) -> Any:
        """The whole of a `decl_raw_opr` that has no body. It may be a utility operator."""
        merged = self.merged([fields or {}, *map(self.struct, self._op.params)])
        return self.invoke(name or "", arguments, merged, self.config)

    def result(self, output: Any, *, explode_single: bool = True) -> Any:
        """What the function of a `decl_raw_opr` returns, given its body's `output`."""
        if isinstance(output, np.generic):
            output = np.asarray(output)
        if backends.is_array(output):
            output = Results([output])
        if not isinstance(output, Results):
            return output
        results = _cast(output, self.dtype)
        return results[0] if len(results) == 1 and explode_single else results

    def invoke(
        self, name: str, arguments: Sequence[Any], fields: dict[str, Any], config: Config | None
    ) -> Any:
        """`_mgb._Opr.NAME`: a utility operator, or else the declaring function's own kernel."""
        op, arrays = self._op, list[Any]()
        replaced = name == op.name and op.implementation.kernels
        inputs = utility.inputs_of(name)
        if inputs and len(arguments) == len(inputs) and not replaced:
            first = take_arrays(arguments[0], arrays)
            first = put_back(first, iter(self.arrays(arrays) if self.comp_graph else arrays))
            with labelled_by(config):
                return utility.FUNCTIONS[name](first, *arguments[1:], **fields)
        marked = take_arrays(tuple(arguments), arrays)
        return op.pack(self.run(arrays, {**fields, ARGUMENTS: marked}, config))

    def run(
        self,
        inputs: Sequence[Any],
        fields: dict[str, Any],
        config: Config | None,
        keep: Sequence[int] | None = None,
    ) -> tuple[Any, ...]:
        op, dtype = self._op, config.dtype if config else None
        if dtype is not None and not op.bound:
            fields = {**fields, DTYPE: dtype}
        with labelled_by(config):
            if self.comp_graph is None:
                results = op.apply(inputs, fields)
            elif op.bound:
                results = op.apply(self.arrays(inputs), fields)
            else:
                results = self.comp_graph._apply(op, inputs, fields)
            if keep is not None:
                if not all(-len(results) <= index < len(results) for index in keep):
                    problem = (
                        f"returns the results {list(keep)}, but its kernel gave {len(results)}"
                    )
                    raise OpError(op.name, problem)
                results = tuple(results[index] for index in keep)
            return _cast(results, dtype)

    def merged(self, parts: Iterable[Any]) -> dict[str, Any]:
        """The fields of several structs, serialized or not, as one kernel's keywords."""
        fields: dict[str, Any] = {}
        for part in parts:
            if not isinstance(part, Struct | Mapping):
                raise ParamError(self._op.name, f"a param must be a struct, got {part!r}")
            for name, value in (as_keywords(part) if isinstance(part, Struct) else part).items():
                if repr(fields.setdefault(name, value)) != repr(value):
                    problem = f"its structs give {name} two values: {fields[name]!r} and {value!r}"
                    raise ParamError(self._op.name, problem)
        return fields

    def _configured(self, config: Any) -> Config:
        owner = self._op.name
        if config is None:
            config = Config(self.name, self.comp_node)
        elif self.name is not None or self.comp_node is not None:
            raise ParamError(owner, "config cannot be given together with name or comp_node")
        elif not isinstance(config, Config):
            raise ParamError(owner, f"config must be a Config, got {config!r}")
        if config.comp_node not in (None, *_CPU_NAMES):
            problem = f"the only comp_node is the CPU ({', '.join(_CPU_NAMES)})"
            raise ParamError(owner, f"{problem}, got {config.comp_node!r}")
        dtype = _DTYPE.convert(owner, config.dtype) if self.dtype is None else self.dtype
        return Config(config.name, config.comp_node, dtype)

    def _write(self, out: Any, inputs: list[Any], fields: dict[str, Any], *, inplace: bool) -> Any:
        if self.config.dtype is not None:
            raise ParamError(self._op.name, "dtype cannot be given together with a destination")
        destinations = tuple(out) if isinstance(out, tuple) and not inplace else (out,)
        self._op.write_to(destinations, inputs, fields, inplace=inplace)
        return self._op.pack(destinations)


def labelled_by(config: Config | None) -> contextlib.AbstractContextManager[None]:
    """Label the nodes that are made inside."""
    return changed(label=config.name) if config and config.name else contextlib.nullcontext()


def _cast(results: Sequence[Any], dtype: np.dtype[Any] | None) -> tuple[Any, ...]:
    """The results, with the first in the dtype that the caller asked for."""
    if dtype is None or not results or backends.type_of(results[0]).dtype == dtype:
        return tuple(results)
    return (builtin("astype")(results[0], dtype), *results[1:])
