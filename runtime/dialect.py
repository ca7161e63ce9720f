"""What the function of a declaration in MegEngine's dialect runs on."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypedDict, TypeVar, cast

import numpy as np

from . import dispatch, frameworks
from .dialect_helper import Helper, as_arrays, reduce_like
from .dialect_kernels import ARGUMENTS, DTYPE, Adapted, put_back, take_arrays
from .dialect_mgb import Config, Mgb, Results, SharedScalar
from .dialect_structs import Struct, as_keywords, is_default
from .errors import OpError, ParamError
from .fields import Field
from .graph import Graph, labelled
from .operator import Composite, Operator

__all__ = ["Config", "Declaration", "Graph", "Options", "SharedScalar"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_CPU_NAMES = ("cpu0", "cpux", "xpux")
_NAME = Field("name", str | None)
_DTYPE = Field("dtype", np.dtype | None)


class Options(TypedDict, total=False):
    name: str | None
    comp_node: str | None
    config: Config | None
    comp_graph: Graph | None


class Declaration(Operator):
    """An operator that also takes options and structs. `keep` picks among the kernel's results."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[str] = (),
        *,
        fields: Sequence[Field] = (),
        params: Mapping[str, type[Struct]] | None = None,
        keep: Sequence[int] | None = None,
        has_out_dtype: bool = False,
        have_config: bool = True,
        **rules: Any,
    ) -> None:
        self.params = params or {}
        self.keep = keep
        self.has_out_dtype = has_out_dtype
        self.option_names = (*(Options.__annotations__ if have_config else ()), *self.params)
        self.struct_of = {
            field: struct
            for struct in reversed([*self.params.values()])
            for field in struct._converters
        }
        self._composite = Composite(name, fields=fields, deprecated=rules.get("deprecated"))
        # Formulas can name a struct's field, unless an input or another field hides it.
        hidden = {*(each.strip("*?") for each in inputs), *(field.name for field in fields)}
        every_field = [*fields, *(Field(f, object) for f in self.struct_of if f not in hidden)]
        # A body may pass on any arrays at all.
        super().__init__(name, inputs or ["*inputs"], fields=every_field, **rules)
        self._adapt()

    def register(self, *arguments: Any, **keywords: Any) -> None:
        super().register(*arguments, **keywords)
        self._adapt()

    def _adapt(self) -> None:
        self.implementation = Adapted(self.implementation, has_out_dtype=self.has_out_dtype)

    def convert(self, *values: Any) -> tuple[Any, ...]:
        return self._composite.convert(*values)

    def binds(self, function: _Function) -> _Function:
        """torch.compile cannot read a body, so it records the call whole."""

        @functools.wraps(function)
        def entry(*args: Any, **kwargs: Any) -> Any:
            if not frameworks.dynamo_is_tracing():
                return function(*args, **kwargs)
            # A struct goes by value, since it may have changed by the next call.
            pairs = [
                (type(value), as_keywords(value)) if isinstance(value, Struct) else (None, value)
                for value in (*args, *kwargs.values())
            ]
            return frameworks.call_in_dynamo(self, "_replay", (function, pairs, tuple(kwargs)))

        return super().binds(cast(_Function, entry))

    def _replay(self, function: Any, pairs: Sequence[Any], keywords: Sequence[str]) -> Any:
        values = [struct(**value) if struct else value for struct, value in pairs]
        count = len(values) - len(keywords)
        return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))

    def wraps(self, body: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        """Make a raw operator's function, which can be given a kernel all the same."""
        return self.binds(self._composite.wraps(body))

    @contextlib.contextmanager
    def begin(
        self,
        options: Mapping[str, Any],
        keywords: Mapping[str, Any] | None = None,
        *,
        dtype: Any = None,
    ) -> Iterator[Call]:
        """Start a call. `keywords` are the structs' fields, as the caller gave or left them."""
        try:
            call = Call(self, options, keywords or {}, dtype)
            with _labelled(call.config):
                yield call
        except OpError as error:
            error._within(self.name)
            raise


class Call:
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
        if not isinstance(self.comp_graph, Graph | None):
            raise ParamError(op.name, f"comp_graph must be a Graph, got {self.comp_graph!r}")

        self.cvt_result_kwargs: dict[str, Any] = {}
        self.kwargs: dict[str, Any] = {}
        self.params = {argument: options.get(argument) for argument in op.params}
        for name, value in keywords.items():
            if name in op.params:  # One keyword serves a struct and its only field.
                self.params[name] = value
            elif not is_default(op.struct_of[name], name, value):
                self.kwargs[name] = value
        for argument, value in self.params.items():
            self.params[argument] = copy.copy(value) if isinstance(value, Struct) else value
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
        comp_graph: Graph | None,
    ) -> Any:
        with _labelled(config):
            return reduce_like(impl, src, axis, keepdims, comp_graph)

    def arrays(self, inputs: Iterable[Any]) -> list[Any]:
        return as_arrays(self._op.name, inputs, self.comp_graph)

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
        self, utility: str | None, *arguments: Any, fields: Mapping[str, Any] | None = None
    ) -> Any:
        """The whole of a `decl_raw_opr` that has no body. It may be a utility operator."""
        merged = self.merged([fields or {}, *map(self.struct, self._op.params)])
        return self.invoke(utility or "", arguments, merged, self.config)

    def result(self, output: Any, *, explode_single: bool = True) -> Any:
        """What the function of a `decl_raw_opr` returns, given its body's `output`."""
        if isinstance(output, np.generic):
            output = np.asarray(output)
        if dispatch.is_array(output):
            output = Results([output])
        if not isinstance(output, Results):
            return output
        results = _cast(output, self.dtype)
        return results[0] if len(results) == 1 and explode_single else results

    def invoke(
        self, name: str, arguments: Sequence[Any], fields: dict[str, Any], config: Config | None
    ) -> Any:
        """`_mgb._Opr.NAME`: a utility operator, or else the declaring function's own kernel."""
        from .utility import BINDINGS

        op, arrays = self._op, list[Any]()
        replaced = name == op.name and op.implementation.kernels
        if name in BINDINGS and len(arguments) == len(BINDINGS[name][0]) and not replaced:
            first = take_arrays(arguments[0], arrays)
            first = put_back(first, iter(self.arrays(arrays) if self.comp_graph else arrays))
            with _labelled(config):
                return BINDINGS[name][1](first, *arguments[1:], **fields)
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
        with _labelled(config):
            if self.comp_graph is None:
                results = dispatch.apply(op, inputs, fields)
            elif op.bound:
                results = dispatch.apply(op, self.arrays(inputs), fields)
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
        dispatch.write(self._op, destinations, inputs, fields, inplace=inplace)
        return self._op.pack(destinations)


def _labelled(config: Config | None) -> contextlib.AbstractContextManager[None]:
    return labelled(config.name) if config and config.name else contextlib.nullcontext()


def _cast(results: Sequence[Any], dtype: Any) -> tuple[Any, ...]:
    """The results, with the first in the dtype that the caller asked for."""
    if dtype is None or not results or dispatch.type_of(results[0]).dtype == dtype:
        return tuple(results)
    return (dispatch.builtin("astype")(results[0], dtype), *results[1:])
